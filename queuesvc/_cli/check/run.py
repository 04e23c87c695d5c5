"""A whole check, from a configuration to a report."""

import os
import sys

from tqdm import tqdm

from queuesvc._base.types import JsonDict
from queuesvc._cli.check import report
from queuesvc._cli.check.annotations import check_annotations
from queuesvc._config.catalog import open_all
from queuesvc._config.config import Config
from queuesvc._daemon.record_scan import Scan
from queuesvc._sources import attach, ignored_files


def check(config: Config) -> JsonDict:
    handles = open_all(config)
    try:
        sources = [attach(handle.params, config.limits) for handle in handles.values()]
        total = sum(source.size for source in sources)
        with tqdm(desc="decoding", total=total, unit=" records", leave=False, disable=not sys.stderr.isatty()) as bar:
            findings = Scan(config, list(handles.values()), sources, bar.update).run()
        datasets = dict(zip(handles, map(report.Checked, sources, findings), strict=True))
        warnings = dict.fromkeys(warning for handle in handles.values() for warning in handle.warnings)
        annotations = {
            name: check_annotations(source, found.sides, config.limits, config.workers)
            for name, (source, found) in datasets.items()
        }
        return report.build(datasets, _ignored(config), list(warnings), annotations)
    finally:
        for handle in handles.values():
            for fd in handle.fds:
                os.close(fd)


def _ignored(config: Config) -> list[JsonDict]:
    """Several datasets may be splits of one source, whose files are then listed once."""
    found: dict[tuple[str, str], str] = {}
    for entry in config.datasets:
        reasons = ignored_files(entry.table, base=config.base, cache=config.cache_folder, limits=config.limits)
        found |= {(str(entry.table["path"]), path): reason for path, reason in reasons.items()}
    return [{"source": source, "path": path, "reason": reason} for (source, path), reason in found.items()]
