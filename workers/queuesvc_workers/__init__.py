"""The programs that the daemon starts, with their kernels and caches."""
