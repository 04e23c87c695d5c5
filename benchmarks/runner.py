"""Takes one measurement: of a peer in its own environment, or of a new daemon and a trainer."""

import contextlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import queuesvc
from benchmarks import layout, meter, trainer
from benchmarks.environments import Environments
from benchmarks.peers import PEERS
from benchmarks.processes import WITHOUT_NETWORK, Daemon, Program, daemon
from benchmarks.rows import OURS, Run
from benchmarks.workloads import WORKLOADS

_SHARED_SAMPLES_PER_S = 400


@dataclass(frozen=True)
class Runner:
    files: layout.Layout
    environments: Environments
    seconds: float

    def prepare(self, run: Run) -> dict[str, str]:
        """Do whatever is not timed, and return the versions of the peer's packages."""
        if run.loader == OURS:
            return {}
        versions = self.environments.prepare(PEERS[run.loader].environment)
        self._peer_input(run)
        return versions

    def measure(self, run: Run) -> meter.Figures:
        if run.loader != OURS:
            return self._peer(run)
        setups = {
            "no-cache": self._no_cache,
            "entry-points": self._entry_points,
            "decoded": self._decoded,
            "four-trainers": self._four_trainers,
        }
        return setups[run.setup](run)

    def folder(self, run: Run) -> Path:
        return self.files.folder(WORKLOADS[run.workload].folder)

    def _peer_input(self, run: Run) -> Path:
        peer, folder = PEERS[run.loader], self.folder(run)
        if peer.environment != "ffcv":
            return folder
        converted = folder.with_suffix(f".{peer.variant}-resized.beton")
        if not converted.exists():
            python = self.environments.python(peer.environment)
            with Program(python, "-m", f"benchmarks.peers.{peer.module}", folder, peer.variant, converted) as program:
                program.expect("converted")
        return converted

    def _peer(self, run: Run) -> meter.Figures:
        python, source = self.environments.python(PEERS[run.loader].environment), self._peer_input(run)
        command = [python, "-m", "benchmarks.peers", run.loader, run.workload, source, self.seconds]
        with Program(*(WITHOUT_NETWORK if PEERS[run.loader].calls_home else ()), *command) as program:
            return json.loads(program.expect("figures"))

    def _daemon(self, run: Run, **options: object) -> contextlib.AbstractContextManager[Daemon]:
        job = WORKLOADS[run.workload]
        return daemon(
            self.folder(run), env=None, ipc=not job.over_tcp, recipe=job.preset, workers=run.workers, **options
        )

    def _ours(self, run: Run, mode: str, **options: object) -> meter.Figures:
        with (
            self._daemon(run, **options) as served,
            trainer.start(mode, served.address, run.workload, self.seconds) as program,
        ):
            figures = json.loads(program.expect("figures"))
            with queuesvc.connect(served.address) as client:
                cached_bytes = client.status()["cache"].get("cache_bytes", 0)
        daemon_pss_mb = figures["pss_mb"] - figures["trainer_pss_mb"]
        return figures | {"ready_s": served.ready_s, "daemon_pss_mb": daemon_pss_mb, "cached_mb": cached_bytes / 1e6}

    def _no_cache(self, run: Run) -> meter.Figures:
        return self._ours(run, "measure", cache=0)

    def _entry_points(self, run: Run) -> meter.Figures:
        # A decoded cache of one byte holds nothing, and leaves the entry points in the cache folder switched on.
        with tempfile.TemporaryDirectory(prefix="queuesvc-bench-") as folder:
            figures = self._ours(run, "measure-warm", cache=1, cache_dir=folder)
            kept = sum(path.stat().st_blocks * 512 for path in Path(folder).rglob("*") if path.is_file())
        stored = sum(path.stat().st_size for path in layout.pictures(self.folder(run)))
        return figures | {"kept_bytes": kept, "jpeg_bytes": stored, "kept_ratio": kept / stored}

    def _decoded(self, run: Run) -> meter.Figures:
        return self._ours(run, "measure-warm", cache=layout.decoded_bytes(self.folder(run)) * 3 // 2)

    def _four_trainers(self, run: Run) -> meter.Figures:
        one, four = self._sweep(run, 1), self._sweep(run, 4)
        return {
            **{f"{name}_ratio": four[name] / one[name] for name in one},
            **{f"one_{name}": value for name, value in one.items()},
            **{f"four_{name}": value for name, value in four.items()},
        }

    def _sweep(self, run: Run, trainers: int) -> meter.Figures:
        """What a new daemon spends on trainers that all read the end of the first epoch, where no record repeats."""
        with contextlib.ExitStack() as stack:
            address = stack.enter_context(self._daemon(run)).address
            client = stack.enter_context(queuesvc.connect(address))
            start = max(client.describe().size - round(self.seconds * _SHARED_SAMPLES_PER_S), 0)
            programs = [
                stack.enter_context(trainer.start("drain", address, run.workload, epochs=1, start=start))
                for _ in range(trainers)
            ]
            for program in programs:
                program.expect("ready")
            workers = trainer.roles(client)["workers"]
            before = meter.cpu_s(workers)
            for program in programs:
                program.release()
            for program in programs:
                program.expect("took")
            return {
                "worker_cpu": meter.cpu_s(workers) - before,
                "samples_computed": client.status()["samples_computed"],
            }
