"""WebDataset shards: tar files in which the members that share a stem make one record."""
