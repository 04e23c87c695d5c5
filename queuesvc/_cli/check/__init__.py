"""`queuesvc check`: decodes every record in child processes, and reports what a training run would meet."""
