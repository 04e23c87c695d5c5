"""Real daemons for tests, and small datasets to give them."""

import hashlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from support import wait_for

COMMAND = [sys.executable, "-m", "queuesvc"]


def picture(number, height=40, width=48):
    """Noise that is the same for the same number."""
    return np.random.RandomState(number).randint(0, 256, (height, width, 3), np.uint8)


def write_folder(root, classes=3, per_class=7, suffix=".png", height=40, width=48):
    """Class folders in which record i, in class i // per_class, is `picture(i)`."""
    for number in range(classes * per_class):
        path = Path(root) / f"class{number // per_class:03}" / f"{number:05}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(number, height, width)).save(path)
    return Path(root)


def digest(batches):
    """Of the samples and labels in order, however they were cut into batches."""
    total = hashlib.sha256()
    for batch in batches:
        for image, label in zip(*batch, strict=True):
            total.update(image.tobytes() + label.tobytes())
    return total.hexdigest()


def cli(*arguments, env=None, timeout_s=120):
    """Run a command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=timeout_s)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Served:
    """`queuesvc serve ...` as a user runs it, on a free port unless `--bind` is given. A context manager."""

    def __init__(self, *arguments, env=None):
        self._arguments = [*map(str, arguments)]
        self._env = os.environ | (env or {})
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.address = None if "--bind" in self._arguments else "tcp://127.0.0.1:0"
        self._rebind = self.address is not None
        self.start()

    def start(self, *more):
        """Start it, or start it again on the same address."""
        command = [*COMMAND, "serve", *self._arguments, *more, *(["--bind", self.address] if self._rebind else [])]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._log, text=True, env=self._env)
        with self.process.stdout:
            line = self.process.stdout.readline()
        assert line.startswith("ready "), f"exit {self.process.wait()}: {self.log}"
        self.address = line.split()[1]

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def stop(self, number=signal.SIGTERM):
        """Signal the daemon, and wait until it and all its children are gone. Returns its exit status."""
        if self.process.poll() is None:
            children = psutil.Process(self.process.pid).children(recursive=True)
            self.process.send_signal(number)
            self.process.send_signal(signal.SIGCONT)
            self.process.wait(30)
            wait_for(lambda: all(map(is_gone, children)))
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        self._log.close()
