"""`docker compose up` where there is no engine: each service runs from the image, in a network namespace of its own.

Commands, variables, volumes, health checks and the order of starting are all read from the compose file.
"""

import contextlib
import graphlib
import json
import os
import re
import subprocess
import time
from pathlib import Path

import psutil

from checks.image.building import IMAGE, buildah
from checks.image.network import NAME_SERVER, network
from checks.image.tools import compose, from_conda_forge, run

_FINISH_TIMEOUT_S = 1200
# Prometheus's own image runs as this user.
_NOBODY = 65534


def _seconds(duration):
    units = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
    return sum(float(count) * units[unit] for count, unit in re.findall(r"([\d.]+)(ms|[hms])", duration))


class _Container:
    def __init__(self, stack, service, namespace, image_config, scratch):
        self._service, self._namespace, self._scratch = service, namespace, scratch
        self._log = scratch / f"{namespace}.log"
        self._name = run(*buildah(), "from", "--pull-never", "--dns", NAME_SERVER, IMAGE).strip()
        stack.callback(run, *buildah(), "rm", self._name)
        stack.callback(self._kill)
        self._process = None
        self._root = Path(run(*buildah(), "mount", self._name).strip())
        self._created = time.time()
        self._mounts = {volume["target"]: self._volume(volume) for volume in service["volumes"]}
        self._mounts |= {target: str(self._folder(f"{namespace}-tmpfs", target)) for target in service["tmpfs"]}
        self._user, self._entrypoint = service.get("user", image_config["User"]), image_config["Entrypoint"]
        if service["image"] != IMAGE:
            # The only other image is Prometheus's. With no registry to pull from, its program runs in ours.
            self._mounts["/usr/bin/prometheus"] = str(from_conda_forge("prometheus"))
            self._user, self._entrypoint = f"{_NOBODY}:{service['group_add'][0]}", ["/usr/bin/prometheus"]

    def _folder(self, name, target):
        """As in Docker, a new volume takes the owner and mode of the image's folder."""
        folder, model = self._scratch / name, self._root / target.lstrip("/")
        if not folder.exists():
            folder.mkdir()
            status = (model if model.exists() else self._root / "tmp").stat()
            os.chown(folder, status.st_uid, status.st_gid)
            folder.chmod(status.st_mode)
        return folder

    def _volume(self, volume):
        return volume["source"] if volume["type"] == "bind" else str(self._folder(volume["source"], volume["target"]))

    def _command(self, words):
        read_only = {volume["target"] for volume in self._service["volumes"] if volume.get("read_only")}
        volumes = [f"--volume={source}:{to}:{'ro' if to in read_only else 'rw'}" for to, source in self._mounts.items()]
        variables = [f"--env={k}={v}" for k, v in self._service.get("environment", {}).items() if v is not None]
        dropped = [f"--cap-drop={name}" for name in self._service["cap_drop"]]
        options = [f"--user={self._user}", *volumes, *variables, *dropped]
        return ["ip", "netns", "exec", self._namespace, *buildah(), "run", *options, self._name, "--", *words]

    def start(self):
        # `compose config` prints a literal dollar sign doubled, as the file has it.
        words = [word.replace("$$", "$") for word in self._service["command"]]
        with self._log.open("w") as log:
            command = self._command([*self._entrypoint, *words])
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def execute(self, *words):
        return run(*self._command(words))

    def logs(self):
        return self._log.read_text()

    def wait(self):
        return self._process.wait(_FINISH_TIMEOUT_S)

    def wait_until(self, condition):
        if condition == "service_completed_successfully":
            assert self.wait() == 0, self.logs()
            return
        health = self._service["healthcheck"]
        deadline = time.monotonic() + _seconds(health["start_period"])
        while subprocess.run(self._command(health["test"][1:]), capture_output=True).returncode:
            assert self._process.poll() is None and time.monotonic() < deadline, f"not healthy:\n{self.logs()}"
            time.sleep(_seconds(health["interval"]))

    def stop(self):
        """SIGTERM to the container's first process alone, as an engine does. Returns its exit code."""
        self._inside()[0].terminate()
        code = self._process.wait(_seconds(self._service["stop_grace_period"]))
        assert not run("ip", "netns", "pids", self._namespace).split(), "processes outlived the container's first"
        return code

    def changed_files(self):
        """What was written outside the volumes. buildah cannot make the root read-only, so it is inspected instead."""
        placeholders = {*self._mounts, "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/run/.containerenv"}
        found = run("find", self._root, "-type", "f", "-newerct", f"@{self._created}", "-printf", r"/%P\n")
        return sorted(set(found.splitlines()) - placeholders)

    def _inside(self):
        """The container's processes, from the first down, without buildah's own."""
        processes = psutil.Process(self._process.pid).children(recursive=True)
        return [process for process in processes if "buildah" not in Path(process.exe()).name]

    def _kill(self):
        if self._process is not None and self._process.poll() is None:
            for process in self._inside():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()


@contextlib.contextmanager
def up(image_config, scratch, variables, replicas):
    """Start every service, `replicas[name]` times, and give each one's containers by its name."""
    services = json.loads(run(*compose(), "config", "--format", "json", env=variables))["services"]
    needs = {name: service.get("depends_on", {}) for name, service in services.items()}
    names = [name for name in graphlib.TopologicalSorter(needs).static_order() for _ in range(replicas.get(name, 1))]
    containers = {name: [] for name in services}
    with contextlib.ExitStack() as stack:
        for name, namespace in zip(names, stack.enter_context(network(names)), strict=True):
            for needed, how in needs[name].items():
                for container in containers[needed]:
                    container.wait_until(how["condition"])
            containers[name].append(_Container(stack, services[name], namespace, image_config, scratch))
            containers[name][-1].start()
        yield containers
