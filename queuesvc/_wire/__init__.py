"""Versioned messages: a msgpack header, then raw array frames. Nothing is ever unpickled."""
