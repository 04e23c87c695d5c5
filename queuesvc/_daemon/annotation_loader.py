"""Has each dataset's annotations read when they are first needed, off the collector's loop."""

import logging
import threading
from concurrent.futures import Future

from queuesvc._base.errors import ConfigError
from queuesvc._base.futures import complete, when_all_done
from queuesvc._base.limits import Limits
from queuesvc._base.text import printable
from queuesvc._config.catalog import Dataset
from queuesvc._config.mixtures import Mixture
from queuesvc._daemon.reloading.dataset_futures import DatasetFutures
from queuesvc._sources.annotations import store
from queuesvc._sources.annotations.base import ANNOTATED_TARGETS, CAPTION, Summary
from queuesvc._sources.annotations.child import read_in_child

log = logging.getLogger("queuesvc")


class AnnotationLoader:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._futures: DatasetFutures[Summary] = DatasetFutures()

    def load(self, dataset: Dataset) -> Future[Summary]:
        """Once it is done, `Source.annotations` is quick in every process. A failure is tried again."""
        if isinstance(dataset, Mixture):
            return self._load_mixture(dataset)
        return self._futures.get(dataset, self._start)

    def _start(self, dataset: Dataset, future: Future[Summary]) -> None:
        if store.FD in dataset.handle.params:
            # An executor's thread would hold up the daemon's exit.
            threading.Thread(
                target=self._read, args=(dataset, future), name="queuesvc-annotations", daemon=True
            ).start()
        else:
            future.set_result(Summary())

    def _load_mixture(self, mixture: Mixture) -> Future[Summary]:
        future: Future[Summary] = Future()
        members = [self.load(member) for member in mixture.members]

        def joined() -> Summary:
            for member in members:
                member.result()  # Raises its failure.
            annotations = mixture.source.annotations()
            return annotations.summary if annotations else Summary()

        when_all_done(members, lambda: complete(future, joined))
        return future

    def _read(self, dataset: Dataset, future: Future[Summary]) -> None:
        try:
            read_in_child(dataset.handle, self._limits)
            annotations = dataset.source.annotations()
        except Exception as error:
            message = printable(f"cannot read the annotations of dataset {dataset.name!r}: {error}")
            log.warning("%s", message)
            future.set_exception(ConfigError(message))
            return
        for warning in annotations.warnings if annotations else ():
            log.warning("dataset %r: %s", dataset.name, printable(warning))
        future.set_result(annotations.summary if annotations else Summary())


def fingerprint_for(dataset: Dataset, targets: list[str]) -> str | None:
    """Only a stream with targets from the annotations depends on them. They have been loaded before it opens."""
    annotations = dataset.source.annotations() if set(targets) & set(ANNOTATED_TARGETS) else None
    return annotations.summary.fingerprint if annotations else None


def require_targets(dataset: str, summary: Summary, wanted: list[str]) -> None:
    if missing := [target for target in wanted if target not in summary.targets]:
        offered = f"only {', '.join(summary.targets)}" if summary.targets else "no annotations"
        option = "set the option caption to the column that holds them, " if missing[0] == CAPTION else ""
        raise ConfigError(
            f"dataset {dataset!r} has no {missing[0]!r}: it has {offered}. Choose other targets or another recipe, "
            f"{option}or see docs/annotations.md for the layouts that are read"
        )
