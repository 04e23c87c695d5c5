"""From a record to pixels: the fast decoders and the decoded cache."""
