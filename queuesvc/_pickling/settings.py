"""The settings of a process that datasets commonly rely on, which a worker takes over with each snapshot."""

import contextlib
import functools
import multiprocessing
import os
import sys
from dataclasses import dataclass
from typing import Any

from queuesvc._wire.transport import TOKEN_VARIABLE

_ATTRIBUTES = {
    "PIL.Image": "MAX_IMAGE_PIXELS",
    "PIL.ImageFile": "LOAD_TRUNCATED_IMAGES",
    "PIL.PngImagePlugin": "MAX_TEXT_CHUNK",
}


@dataclass(frozen=True)
class Settings:
    path: list[str]
    argv: list[str]
    directory: str
    environment: dict[str, str]
    authkey: bytes
    """What the proxies of a `multiprocessing.Manager` log in with."""
    attributes: dict[str, object]
    torch_dtype: str | None

    @classmethod
    def current(cls) -> "Settings":
        torch = sys.modules.get("torch")
        return cls(
            [os.path.abspath(entry) for entry in sys.path],
            list(sys.argv),
            os.getcwd(),
            {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE},
            bytes(multiprocessing.current_process().authkey),
            {
                module: getattr(sys.modules[module], name)
                for module, name in _ATTRIBUTES.items()
                if module in sys.modules
            },
            str(torch.get_default_dtype()).removeprefix("torch.") if torch else None,
        )

    def apply(self) -> None:
        """Call it before anything is unpickled."""
        sys.path[:] = dict.fromkeys([*self.path, *sys.path])
        sys.argv[:] = self.argv
        os.chdir(self.directory)
        # A worker's own limits on threads stay.
        os.environ.update({name: value for name, value in self.environment.items() if "NUM_THREADS" not in name})
        multiprocessing.current_process().authkey = self.authkey
        for module, value in self.attributes.items():
            __import__(module)
            setattr(sys.modules[module], _ATTRIBUTES[module], value)

    def apply_to_libraries(self) -> None:
        """Call it afterwards. It leaves alone the libraries that nothing has imported."""
        if (torch := sys.modules.get("torch")) and self.torch_dtype:
            torch.set_default_dtype(getattr(torch, self.torch_dtype))
            torch.set_num_threads(1)
            _leave_modes(torch)
        if cv2 := sys.modules.get("cv2"):
            cv2.setNumThreads(0)


@functools.cache
def _leave_modes(torch: Any) -> contextlib.ExitStack:
    """For good. A worker that was forked during validation goes on to make training batches."""
    modes = contextlib.ExitStack()
    for mode in (torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False)):
        modes.enter_context(mode)
    return modes
