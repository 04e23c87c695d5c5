"""Boxes, masks, keypoints and captions: a table beside a source, which is read when a stream first needs it.

While a source is indexed, `discovery` only notes from the names of its files that it has annotations, and `layouts`
tells its pictures from its masks. Later, `store` has the `readers` fill a `builder`, keeps the result in the cache
folder, and maps it as a `table`.
"""
