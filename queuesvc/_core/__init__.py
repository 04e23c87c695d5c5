"""Order, draws, queueing, joining and restart rules. Nothing here does I/O or reads a clock."""
