"""The daemon's options, its TOML file, and the catalog of datasets that they describe."""
