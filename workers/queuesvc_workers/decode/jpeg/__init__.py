"""A JPEG decoder that gives libjpeg-turbo's bytes inside a box, and does as little as it can for the rest.

`decoder` runs the kernels in this order: `header`, `tables`, `stream`, `scan` (unless entry points are stored),
`blocks` with `idct`, and `colour`. Read `layout` first.
"""

from queuesvc_workers.decode.jpeg.pictures import JpegPictures

__all__ = ["JpegPictures"]
