"""The client. It needs only NumPy, pyzmq and msgpack."""
