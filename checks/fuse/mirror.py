"""`python mirror.py FOLDER MOUNT GATE`: a read-only FUSE mirror that holds back its replies while the file GATE exists.

The kernel cannot withdraw a request that the server has taken, so a reader then outlives even SIGKILL.
"""

import os
import sys
import time

import fuse


class Mirror(fuse.Operations):
    def __init__(self, folder, gate):
        self._folder, self._gate = folder, gate

    def __call__(self, operation, path, *arguments):
        while os.path.exists(self._gate):
            time.sleep(0.05)
        return super().__call__(operation, self._folder + path, *arguments)

    def getattr(self, path, handle=None):
        info = os.stat(path)
        return {name: getattr(info, name) for name in ("st_mode", "st_size", "st_nlink", "st_mtime", "st_ctime")}

    def readdir(self, path, handle):
        return os.listdir(path)

    def read(self, path, size, offset, handle):
        with open(path, "rb") as file:
            return os.pread(file.fileno(), size, offset)


if __name__ == "__main__":
    folder, mount, gate = sys.argv[1:]
    # With attributes cached for long, a mapped file is waited for in page faults, and not in `stat`.
    fuse.FUSE(Mirror(folder, gate), mount, foreground=True, ro=True, attr_timeout=600, entry_timeout=600)
