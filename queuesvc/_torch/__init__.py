"""What `queuesvc.torch` is made of."""
