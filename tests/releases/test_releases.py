"""Today's code against each release: both directions of the wire, stored files, and the public surface."""

import gzip
import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import queuesvc
from queuesvc._sources.index import index_file
from queuesvc._storage.cache_folder import CacheFolder
from support.daemons import Served, cli, picture, write_folder
from support.record_files import png, tar
from support.releases import RELEASES, TODAY, unpack

pytestmark = pytest.mark.timeout(600)  # A release's kernels are compiled on the first run.

PHOTOS = 12
PRESETS = ("imagenet", "imagenet-eval", "facenet", "arcface", "cifar", "cifar-eval", "cifar32", "mnist", "raw")
# One recipe with kernels, since each is compiled for each release.
CONFIG = """
workers = 1
recipe = "imagenet"
size = 32
cache = 1  # JPEG entry points only
keys = "keys"

[datasets]
train = { path = "photos" }
table = { path = "table.csv", root = "photos" }
shard = { path = "shard.tar.gz" }

[recipes.halved]
steps = [{ op = "center_crop", size = 8 }, { op = "python", call = "own_steps:halve" }]
"""


def write_data(root):
    photos = root / "photos"
    for size in range(4):  # Four sizes in each class, all large enough to get entry points.
        batch = write_folder(root / f"size{size}", 3, 1, ".jpg", height=160 + 8 * size, width=200 - 8 * size)
        for path in batch.glob("*/*.jpg"):
            os.renames(path, photos / path.parent.name / f"{size}.jpg")
    names = sorted(str(path.relative_to(photos)) for path in photos.glob("*/*.jpg"))
    names[2] = "class000/absent.jpg"
    rows = [f"{name},{number % 3},{number + 0.5},café {number}\n" for number, name in enumerate(names)]
    (root / "table.csv").write_text("path,label,weight,note\n" + "".join(rows), encoding="utf-8")
    members = {}
    for number in range(6):
        members |= {f"{number}.png": png(picture(number)), f"{number}.cls": b"%d" % (number % 2)}
    (root / "shard.tar.gz").write_bytes(gzip.compress(tar(members)))
    (root / "own_steps.py").write_text("def halve(image, rng):\n    return image.astype('float32') / 2\n")
    (root / "queuesvc.toml").write_text(CONFIG)
    for path in root.rglob("*"):
        os.utime(path, (1e9, 1e9))  # Nothing is cached of a file that may still be changing.


def cached_files(root):
    paths = [path for path in (root / "cache").glob("*/*") if path.name != "CACHEDIR.TAG"]
    return {path.relative_to(root / "cache"): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def is_unpacked(path):
    return path.parent == Path("queuesvc-inflated")


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if isinstance(value, dict):
        return {path} | {found for key, item in value.items() for found in key_paths(item, f"{path}.{key}")}
    return {path}


def observe(daemon_tree, release, root, states=None):
    """Run one daemon on the data and the cache folder in `root`, with both clients against it."""
    seen = SimpleNamespace()
    env = daemon_tree.env | {"QUEUESVC_TOKEN": "secret", "QUEUESVC_CACHE_DIR": str(root / "cache")}
    with (
        Served(root / "queuesvc.toml", env=env) as daemon,
        queuesvc.connect(daemon.address, keys=root / "keys", token="secret") as client,
    ):
        with client.stream("train", batch_size=PHOTOS, epochs=1) as stream:
            next(stream)
            seen.status = client.status()
        seen.presets = {}
        for preset in PRESETS:
            for evaluation in (False, True):
                with client.stream("train", batch_size=1, recipe=preset, evaluation=evaluation) as stream:
                    opened = stream._reader.opened  # What a client compares when it reconnects.
                    seen.presets[preset, evaluation] = opened.recipe, opened.pixel_version, opened.fingerprint
        arguments = "trainer.py", daemon.address, root / "keys"
        seen.old_client = release.run(*arguments, json.dumps(states or {}))
        seen.new_client = TODAY.run(*arguments, json.dumps(seen.old_client["states"]))
    seen.cached_files = cached_files(root)
    return seen


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return unpack(RELEASES[request.param])


@pytest.fixture(scope="module")
def root(release, tmp_path_factory):
    root = tmp_path_factory.mktemp("release")
    write_data(root)
    assert cli("keygen", root / "keys", env=release.env).returncode == 0
    return root


@pytest.fixture(scope="module")
def old_daemon(release, root):
    seen = observe(release, release, root)
    assert any(release.root.rglob("*.nbi")), "the daemon did not run the release's kernels"
    return seen


@pytest.fixture(scope="module")
def new_daemon(release, root, old_daemon):
    """It starts on the release's cache folder, and the release's client resumes from today's states."""
    return observe(TODAY, release, root, old_daemon.new_client["states"])


@pytest.fixture(scope="module")
def surfaces(release):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda tree: tree.run("surface.py"), (release, TODAY)))


def test_the_trainer_meets_what_it_is_meant_to(old_daemon):
    got = old_daemon.old_client
    assert {name: kind for name, (kind, _) in got["errors"].items()} == {
        "bad record": "SampleError",
        "dataset": "ConfigError",
        "recipe": "ConfigError",
        "token": "AuthError",
        "keys": "AuthError",
    }
    assert {"weight", "note"} <= got["streams"]["fields, masked"][0].keys()
    assert len({batch["images"] for batch in got["streams"]["default"] + got["resumed"]["default"]}) == 5


def test_todays_client_gets_the_same_from_the_releases_daemon(old_daemon):
    assert old_daemon.new_client == old_daemon.old_client


def test_releases_client_gets_the_same_from_todays_daemon(old_daemon, new_daemon):
    assert new_daemon.old_client == old_daemon.old_client


def test_todays_client_and_daemon_give_what_the_release_gave(old_daemon, new_daemon):
    assert new_daemon.new_client == old_daemon.old_client


def test_presets_resolve_alike_so_that_a_stream_outlives_an_upgrade(old_daemon, new_daemon):
    assert new_daemon.presets == old_daemon.presets


def test_cache_folder_is_left_whole(old_daemon, new_daemon):
    kinds = {path.parent.name for path in old_daemon.cached_files}
    assert kinds == {"queuesvc-index", "queuesvc-inflated", "queuesvc-jpeg"}
    kept = {path: digest for path, digest in old_daemon.cached_files.items() if not is_unpacked(path)}
    assert kept.items() <= new_daemon.cached_files.items()


def test_index_files_open(old_daemon, root):
    names = [path.name for path in old_daemon.cached_files if path.parent == Path("queuesvc-index")]
    assert len(names) >= 2
    for name in names:
        fd = index_file.load(CacheFolder(root / "cache", 1 << 30), name)
        assert index_file.unpack(fd)
        os.close(fd)


def test_unpacked_copy_is_replaced_by_one_with_a_checksum(old_daemon, new_daemon):
    (old_path, old_bytes), (new_path, new_bytes) = (
        item for daemon in (old_daemon, new_daemon) for item in daemon.cached_files.items() if is_unpacked(item[0])
    )
    assert new_path != old_path and new_bytes == old_bytes


def test_jpeg_entry_points_are_used_from_the_first_read(old_daemon, new_daemon):
    def hits_and_misses(daemon):
        return daemon.status["cache"]["entry_hits"], daemon.status["cache"]["entry_misses"]

    assert (hits_and_misses(old_daemon), hits_and_misses(new_daemon)) == ((0, PHOTOS), (PHOTOS, 0))


def test_status_keeps_its_keys(old_daemon, new_daemon):
    assert ".streams[].rows_sent" in key_paths(old_daemon.status)
    assert not key_paths(old_daemon.status) - key_paths(new_daemon.status)


def test_flags_and_options_are_kept(surfaces):
    """Each option of the daemon or of a format is a flag of `serve`, a key of the TOML file and a keyword."""
    old, new = surfaces
    assert {"serve --cache-dir", "serve --image", "preview -o"} <= set(old["flags"])
    assert not set(old["flags"]) - set(new["flags"])


def test_public_names_and_constants_are_kept(surfaces):
    old, new = (surface["names"] for surface in surfaces)
    assert {"queuesvc.Stream.next_batch", "queuesvc.toolbox.queues.batch_join", "queuesvc.torch.Loader()"} <= old.keys()
    assert not old.keys() - new.keys()
    assert not [name for name in old if old[name].get("value") != new[name].get("value")]


def breaks(old, new):
    """The ways in which a call that fits the old parameters could fail, or change its meaning, with the new."""
    positional = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
    variadic = ("VAR_POSITIONAL", "VAR_KEYWORD")
    old_names, new_defaults = [name for name, _, _ in old], {name: default for name, _, default in new}
    for place, (name, kind, default) in enumerate(old):
        if kind in variadic:
            if kind not in [kind for _, kind, _ in new]:
                yield f"{name} is gone"
        elif name not in new_defaults:
            yield f"{name} is gone"
        elif kind in positional and [each[:2] for each in new[place : place + 1]] != [[name, kind]]:
            yield f"{name} has moved"
        elif default not in (None, new_defaults[name]):
            yield f"{name} has another default"
    for name, kind, default in new:
        if name not in old_names and kind not in variadic and default is None:
            yield f"{name} is new and required"


def test_signatures_take_every_old_call(surfaces):
    old, new = (surface["names"] for surface in surfaces)
    found = [
        f"{name}: {problem}"
        for name, entry in old.items()
        if "parameters" in entry
        for problem in breaks(entry["parameters"], new.get(name, {}).get("parameters", []))
    ]
    assert not found
