"""Decides which rows are made next, by which worker and in which memory. No I/O and no clock: start at `scheduler`."""
