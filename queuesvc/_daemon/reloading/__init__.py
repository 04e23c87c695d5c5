"""Reading the configuration again while the daemon serves.

A dataset whose data has changed becomes a new *version*, with a number that no other has had. Jobs and caches go by
that number, so old and new never mix, and the old version lasts until nothing in the daemon refers to its source.
"""
