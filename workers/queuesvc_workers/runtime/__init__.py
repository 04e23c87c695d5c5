"""The child processes' main loop, and how a worker makes a chunk."""
