"""Clean environments, which see neither the checkout nor the user's settings."""

import os
import re
import subprocess
import sys
import venv


def pip(*arguments):
    done = subprocess.run([sys.executable, "-m", "pip", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Environment:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        kept = {
            name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "QUEUESVC_", "NUMBA_"))
        }
        self._options = {"cwd": folder, "text": True, "env": kept | {"XDG_CACHE_HOME": str(folder / "cache")}}
        venv.create(folder / "venv", symlinks=True)

    def install(self, *arguments):
        pip("--python", self.bin / "python", "install", "--no-compile", *arguments)

    def start(self, program, *arguments):
        return subprocess.Popen([self.bin / program, *arguments], stdout=subprocess.PIPE, **self._options)

    def run(self, program, *arguments):
        """The standard output of a program that must succeed."""
        done = subprocess.run([self.bin / program, *arguments], capture_output=True, **self._options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def assert_the_demo_learns(self):
        script = "import queuesvc, queuesvc_workers; print(queuesvc.__file__, queuesvc_workers.__file__, sep='\\n')"
        assert all(path.startswith(str(self.folder)) for path in self.run("python", "-c", script).splitlines())
        output = self.run("queuesvc", "demo")
        assert float(re.search(r"held-out accuracy ([\d.]+)%", output)[1]) > 80, output
