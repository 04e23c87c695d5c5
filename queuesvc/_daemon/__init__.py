"""The daemon: the thin loops that own sockets, clocks and processes."""
