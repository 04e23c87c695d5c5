"""Hands a program's own objects to the workers of its private daemon, and takes their results back.

No pickle ever crosses a socket. Pickles lie in files that the program made and that only its user can open.
"""
