"""One byte parser for each record format, shared by the toolbox and the daemon. `_sources/formats` makes datasets.

A parser trusts no length or count that it reads: memory is spent only on bytes that have really arrived, and only up
to a limit. Damage is a `DataLoss` that names the file and the offset.
"""
