"""One module for each kind of dataset. `registry.py`, one folder up, lists them."""
