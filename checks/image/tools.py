"""The programs that the check needs, installed on first use from the machine's own package sources."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
DEPLOY = REPO / "deploy"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "queuesvc-image"
_COMPOSE_FILE = ("--file", DEPLOY / "compose.yaml", "--profile", "metrics")


def run(*command, env=None):
    """What a command prints. If it fails, so does the check, with all of its output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env={**os.environ, **(env or {})})
    assert done.returncode == 0, f"{' '.join(words)} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def works(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def from_debian(**packages):
    """Install the package of each program that is missing."""
    missing = [package for program, package in packages.items() if not shutil.which(program)]
    if missing:
        assert shutil.which("apt-get"), f"install these packages first: {', '.join(missing)}"
        run("apt-get", "update")
        run(
            "apt-get",
            "install",
            "--yes",
            "--no-install-recommends",
            *missing,
            env={"DEBIAN_FRONTEND": "noninteractive"},
        )


def from_conda_forge(name):
    prefix = CACHE / name
    if not (prefix / "bin" / name).exists():
        assert shutil.which("micromamba"), f"install micromamba, which fetches {name} from conda-forge"
        run("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", name)
    return prefix / "bin" / name


def from_pypi(name):
    environment = CACHE / name
    if not (environment / "bin" / name).exists():
        run(sys.executable, "-m", "venv", environment)
        run(environment / "bin" / "pip", "install", name)
    return environment / "bin" / name


@cache
def compose():
    """The command line of Compose, up to its own arguments."""
    program = ["docker", "compose"] if works("docker", "compose", "version") else [from_conda_forge("docker-compose")]
    return [*program, *_COMPOSE_FILE]


@cache
def compose_1():
    """The same for Compose 1.29, which Debian 12 packages as `docker-compose`."""
    program = Path("/usr/bin/docker-compose")
    from_debian(**{str(program): "docker-compose"})
    assert run(program, "version", "--short").startswith("1."), f"{program} is not Compose 1, as Debian 12's is"
    return [program, *_COMPOSE_FILE]


def compose_environment(**variables):
    """The compose file's variables: these, and none of the caller's own."""
    return {"DATA": "", "PUBLISH": "", "QUEUESVC_TOKEN": "", "RUN_AS": "", **variables}
