"""The reference decoders, from a record to pixels. `formats.py` recognises the image formats.

Every faster decoder must give the same pixels as these, and refuse the same records.
"""

from queuesvc._decoders.base import DecodeOptions, Patch, Picture, Pixels, whole
from queuesvc._decoders.reference import decode, open_picture, pixel_version

__all__ = ["DecodeOptions", "Patch", "Picture", "Pixels", "decode", "open_picture", "pixel_version", "whole"]
