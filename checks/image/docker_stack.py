"""The same stack as namespace_stack.py gives, from `docker compose up` itself."""

import contextlib
import os
import subprocess

from checks.image.tools import compose, run


class _Container:
    def __init__(self, identity):
        self._identity = identity

    def execute(self, *words):
        return run("docker", "exec", self._identity, *words)

    def logs(self):
        command = ["docker", "logs", self._identity]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    def wait(self):
        return int(run("docker", "wait", self._identity))

    def stop(self):
        run("docker", "stop", self._identity)
        return self.wait()

    def changed_files(self):
        """An engine really makes the root read-only."""
        assert run("docker", "inspect", "--format", "{{.HostConfig.ReadonlyRootfs}}", self._identity).strip() == "true"
        return []


@contextlib.contextmanager
def up(variables, replicas):
    # A project of its own, so that the user's containers and volumes are left alone.
    project = [*compose(), "--project-name", f"queuesvc-check-{os.getpid()}"]
    try:
        scales = [f"--scale={name}={count}" for name, count in replicas.items()]
        run(*project, "up", "--detach", "--build", *scales, env=variables)
        yield {
            name: list(map(_Container, run(*project, "ps", "--all", "--quiet", name, env=variables).split()))
            for name in run(*project, "config", "--services", env=variables).split()
        }
    finally:
        run(*project, "down", "--volumes", env=variables)
