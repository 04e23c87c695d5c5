"""Parquet and Arrow files with a column of encoded images, as Hugging Face datasets store them.

These files can be entered only at a page or a batch, which often holds hundreds of images. So the index notes where
each image's own bytes lie: in the file itself if the column is not compressed, and otherwise in a copy that is unpacked
once. A read is then one range of one file, and only the scan needs pyarrow.
"""
