"""The program that `shard_scan` starts for each core. It scans the shards that it is sent until its channel closes."""

from queuesvc._sources.index.shard_scan import serve_scans

if __name__ == "__main__":
    serve_scans()
