"""A daemon with awkward names and slow parts, and the means to watch it."""

import contextlib
import http.client
import os
import re
import threading
import time

import numpy as np
from PIL import Image

import queuesvc
from support import wait_for
from support.daemons import Served, picture, write_folder

TOKEN = "sésame: ouvre-toi"
HOSTILE_DATASET = '<img src=x onerror="window.hacked=1">\\\n\x1b[31m'
CLASSES = ["<script>window.hacked=1<\\script>", "Ärger & Ωμέγα кошка", "猫と犬 🐈", "esc\x1b[2J\n\u202egnp"]
BAD_KEY = f"{CLASSES[0]}/<b onmouseover=window.hacked=1>broken.png"

_CONFIG = r"""
workers = 1
[datasets.train]
path = "plain"
recipe = "imagenet"
size = 32
[datasets."<img src=x onerror=\"window.hacked=1\">\\\n\u001b[31m"]
path = "hostile"
recipe = "raw"
[datasets.slow]
path = "plain"
recipe = "slow"
[datasets.far]
path = "far"
recipe = "raw"
[recipes.slow]
steps = [{ op = "python", call = "steps:doze", args = { seconds = 0.05 } }]
[recipes.stuck]
steps = [{ op = "python", call = "steps:hold" }]
[recipes.spoilt]
steps = [{ op = "python", call = "steps:spoil" }]
"""
_STEPS = """
import pathlib, time

def doze(image, rng, seconds):
    time.sleep(seconds)
    return image

def hold(image, rng):
    while pathlib.Path(__file__).with_name("hold").exists():
        time.sleep(0.02)
    return image

def spoil(image, rng):
    image = image.astype("float32") / 255
    image[:4, :4] = float("nan")
    return image
"""
# Python runs this in every process of the daemon. It stands in for a disk that serves one slow read at a time.
# SIGUSR1 makes every call of the main thread slow, until the next SIGUSR1.
_HOOKS = """
import signal, sys, threading, time

arm = threading.Lock()

def seek(event, arguments):
    if event == "open" and "far-away" in str(arguments[0]):
        with arm:
            time.sleep(0.05)

sys.addaudithook(seek)

def toggle_slowness(*ignored):
    sys.setprofile(None if sys.getprofile() else lambda *ignored: sum(range(1000)))

signal.signal(signal.SIGUSR1, toggle_slowness)
"""


def write_site(root, more=""):
    """Returns the path of the TOML file."""
    write_folder(root / "plain")
    for path in list(write_folder(root / "far").glob("*/*")):
        path.rename(path.with_stem(f"far-away-{path.stem}"))
    for number, name in enumerate(CLASSES):
        (root / "hostile" / name).mkdir(parents=True)
        names = [f"{name}.png", "long-" * 30 + ".png", os.fsdecode(b"latin-\xe9.png")]
        for row, file in enumerate(names):
            colours = np.kron(picture(3 * number + row, 4 + row, 6 - row), np.ones((8, 8, 1), np.uint8))
            Image.fromarray(colours).save(root / "hostile" / name / file)
    (root / "hostile" / BAD_KEY).write_bytes(b"not a picture")
    (root / "steps.py").write_text(_STEPS)
    (root / "hooks").mkdir()
    (root / "hooks" / "sitecustomize.py").write_text(_HOOKS)
    (root / "site.toml").write_text(_CONFIG + more)
    return root / "site.toml"


def hooks_in(folder):
    """Variables under which every process runs the folder's `sitecustomize.py`."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def serve_site(root, *arguments, token=None, more=""):
    env = hooks_in(root / "hooks") | {"QUEUESVC_TOKEN": token or ""}
    return Served(write_site(root, more), *arguments, env=env)


def http_port(log):
    return int(re.findall(r"are at http://.*:(\d+)/", log)[-1])


def get(port, path, headers=None, method="GET"):
    """The response, with its `body` read."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        response.body = response.read()
        return response


@contextlib.contextmanager
def training(address, dataset, step_s=0.0, token=None, batch_size=4, **options):
    """A trainer on a thread, which takes `step_s` over each batch."""
    client = queuesvc.connect(address, token=token)

    def train():
        with contextlib.suppress(queuesvc.Cancelled):
            for _ in client.stream(dataset, batch_size=batch_size, **options):
                time.sleep(step_s)

    thread = threading.Thread(target=train)
    thread.start()
    try:
        yield
    finally:
        client.close()
        thread.join()


def settled(client, bottleneck, for_s=1.5):
    """The status, once the verdict has named `bottleneck` for a while without a break."""
    since, verdicts = time.monotonic(), []

    def holds():
        nonlocal since
        time.sleep(0.1)
        status = client.status()
        verdicts.append(status["verdict"]["text"])
        if status["verdict"]["bottleneck"] != bottleneck:
            since = time.monotonic()
        return time.monotonic() - since > for_s and status

    try:
        return wait_for(holds, 45)
    except AssertionError as error:
        raise AssertionError(f"the verdict is not {bottleneck!r} but: {verdicts[-1]}") from error
