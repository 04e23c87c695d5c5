"""The inside of `queuesvc.toolbox.queues`."""
