"""`queuesvc index SOURCE`: build the index ahead, so that daemons start at once, also from a read-only volume."""

import argparse
import logging

from queuesvc._base.errors import ConfigError
from queuesvc._base.logs import start_logging
from queuesvc._base.text import format_bytes, printable
from queuesvc._cli.options import add_source_arguments, config_from
from queuesvc._config.catalog import open_all
from queuesvc._sources import attach, saved_files

log = logging.getLogger("queuesvc")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, ("cache_dir", "cache_dir_size", "max_image_bytes"))
    parser.epilog = "A daemon finds the index if it has the same --cache-dir, the same path and the same options."


def run(args: argparse.Namespace) -> int:
    start_logging()
    config = config_from(args)
    handles = open_all(config)
    files = set()
    try:
        for name, handle in handles.items():
            for warning in handle.warnings:
                log.warning("dataset %r: %s", name, warning)
            needed = saved_files(handle, config.cache_folder)
            if needed is None:
                raise ConfigError(
                    f"the index of {name!r} could not be kept in {str(config.cache_folder.path)!r}; "
                    "give --cache-dir a writable folder with room, and a larger --cache-dir-size"
                )
            files.update(needed)
            source = attach(handle.params, config.limits)
            print(printable(f"{name}: {source.size} records, fingerprint {source.fingerprint}"))
    finally:
        for handle in handles.values():
            handle.close()
    size = format_bytes(sum(path.stat().st_size for path in files))
    print(printable(f"the index takes {size} in {config.cache_folder.path}"))
    return 0
