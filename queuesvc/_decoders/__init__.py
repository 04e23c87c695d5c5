"""The plain path from a record to pixels. Every faster path must give the same bytes and the same verdict."""

from queuesvc._decoders.base import DecodeOptions, Patch, Picture, Pixels, whole
from queuesvc._decoders.plain import decode, open_picture, pixel_version

__all__ = ["DecodeOptions", "Patch", "Picture", "Pixels", "decode", "open_picture", "pixel_version", "whole"]
