"""The Python source through which a `DataLoader` has its private daemon do tasks."""

TASKS_FACTORY = "queuesvc._torch.dataloader.worker:Tasks"
TASK_NUMBERS = 1 << 20
"""A task's number is a record of that source. Numbers are used round-robin."""
