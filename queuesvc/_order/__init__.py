"""Which record stands at each position, and its random numbers. Frozen: results never change between releases."""
