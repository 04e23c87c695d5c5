"""Boxes, masks, keypoints and captions: a table beside a source, which is read when a stream first needs it."""
