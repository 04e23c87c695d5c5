import contextlib
import io
import itertools
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image

import queuesvc
from queuesvc._cli import status_screen
from queuesvc._daemon.monitoring.http import metrics
from queuesvc._wire import messages as wire
from support import wait_for
from support.daemons import Served, cli, digest, write_folder
from support.record_files import tar

TOKEN = "a token for reloads"
START = 'workers = 1\ncache = "8MB"\n[datasets.fixed]\npath = "fixed"\nrecipe = "raw"\n'


def write(root, values):
    """Pictures that are each filled with a value, and named after it."""
    for value in values:
        path = root / "ab"[value % 2] / f"{value:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (value,) * 3).save(path)


def table(name, recipe="raw"):
    return f'[datasets.{name}]\npath = "{name}"\nrecipe = "{recipe}"\n'


def values_of(batches):
    return [int(value) for batch in batches for value in batch.images[:, 0, 0, 0]]


def in_order(client, name, **options):
    return client.stream(name, batch_size=2, shuffle=False, dtype="uint8", prefetch=1, **options)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("reload")
    write_folder(root / "fixed", per_class=1, height=8, width=8)
    (root / "lab.toml").write_text(START)
    with Served(root / "lab.toml", "--cache-dir", root / "cache", env={"QUEUESVC_TOKEN": TOKEN}) as daemon:
        yield root, daemon


@pytest.fixture
def lab(served):
    root, daemon = served
    with queuesvc.connect(daemon.address, token=TOKEN) as client:

        def configure(text, start=START):
            (root / "lab.toml").write_text(start + text)

        def reload(text):
            configure(text)
            return {key: names for key, names in client.reload().items() if names}

        yield SimpleNamespace(root=root, daemon=daemon, client=client, configure=configure, reload=reload)


def replace_children(client):
    status = client.status()
    pids = {child["pid"] for child in [status["producer"], *status["workers"]]}
    for pid in pids:
        psutil.Process(pid).kill()
    wait_for(lambda: client.status()["restarts"] >= status["restarts"] + len(pids))


def indexes_held(daemon):
    """How many indexes each process has open or mapped."""
    parent = psutil.Process(daemon.process.pid)
    counts = []
    for process in [parent, *parent.children()]:
        with open(f"/proc/{process.pid}/maps") as maps:
            inodes = {int(line.split()[4]) for line in maps if "memfd:" in line and "index" in line}
        for link in list(Path(f"/proc/{process.pid}/fd").iterdir()):
            with contextlib.suppress(FileNotFoundError):
                inodes |= {link.stat().st_ino} if re.search("memfd:.*index", str(link.readlink())) else set()
        counts.append(len(inodes))
    return counts


def test_open_stream_keeps_its_data_through_a_reload_and_new_workers_until_it_is_released(lab):
    client, old_values, new_values = lab.client, list(range(100, 140, 2)), list(range(0, 140, 2))
    write(lab.root / "growing", old_values)
    assert lab.reload(table("growing"))["datasets_added"] == ["growing"]
    old = in_order(client, "growing")
    queue = client.input_queue("growing", dtype="uint8")
    assert values_of(itertools.islice(old, 10)) == old_values
    restarts = client.status()["restarts"]

    # The new files sort first, so every record of the warm cache gets another index.
    write(lab.root / "growing", range(0, 100, 2))
    assert lab.reload(table("growing")) == {"data_changed": ["growing"]}
    assert client.describe("growing").size == 70
    with in_order(client, "growing", epochs=1) as new:
        assert values_of(new) == new_values
        queue.enqueue_many(["a/100.png", "a/138.png"])
        assert values_of([queue.dequeue_many(2)]) == [100, 138]
    assert values_of(itertools.islice(old, 10)) == old_values
    assert client.status()["restarts"] == restarts

    assert lab.reload("") == {"datasets_removed": ["growing"]}
    with pytest.raises(queuesvc.ConfigError, match="growing"):
        client.describe("growing")
    replace_children(client)
    assert values_of(itertools.islice(old, 100)) == old_values * 10
    assert client.status()["reloads"]["retired_datasets"] >= 1
    assert min(indexes_held(lab.daemon)) >= 2

    old.close()
    queue.close()
    wait_for(lambda: client.status()["reloads"]["retired_datasets"] == 0)
    wait_for(lambda: indexes_held(lab.daemon) == [1, 1, 1])
    assert client.status()["cache"]["cache_bytes"] == 0
    for _ in range(2):
        with client.stream("fixed", batch_size=3, epochs=2) as stream:
            list(stream)
    assert client.status()["cache"]["cache_bytes"] > 0


def test_find_without_a_stream_number_is_answered_from_the_peers_stream(lab):
    write(lab.root / "found", [10, 12])
    lab.reload(table("found"))
    with lab.client.input_queue("found"):
        write(lab.root / "found", [2])
        lab.reload(table("found"))
        reply = lab.client._network.call(lambda number: wire.Find(number, ["a/012.png", "a/002.png"], "found"))
        assert reply.values.tolist() == [1, -1]


def test_changed_recipe_is_for_new_streams_and_keeps_the_cache(lab):
    client = lab.client
    write(lab.root / "stepped", [10, 20])
    (lab.root / "reload_steps.py").write_text("def add(image, rng, amount):\n    return image + amount\n")
    recipe = '[recipes.own]\nsteps = [{{ op = "python", call = "reload_steps:add", args = {{ amount = {} }} }}]\n'
    lab.reload(table("stepped", "own") + recipe.format(1))
    old = in_order(client, "stepped")
    assert values_of([next(old)]) == [11, 21]
    changes = lab.reload(table("stepped", "own") + recipe.format(2))
    assert changes == {"recipe_changed": ["stepped"], "named_recipes": ["own"]}
    misses = client.status()["cache"]["cache_misses"]
    assert values_of(in_order(client, "stepped", epochs=1)) == [12, 22]
    assert client.status()["cache"]["cache_misses"] == misses
    lab.reload("")
    replace_children(client)
    assert values_of(itertools.islice(old, 50)) == [11, 21] * 50


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[datasets.broken", "not valid TOML"),
        (table("fixed2", "imagenett"), "imagenett"),
        ('[datasets.again]\npath = "fixed"\n' + table("nowhere"), "nowhere"),
        ('[datasets.again]\npath = "fixed"\nrecipe = [{ op = "python", call = "no_such_module:step" }]', "no_such_mod"),
        ('[datasets.crash]\npython = "os:abort"', "SIGABRT"),
    ],
)
def test_wrong_file_is_reported_and_changes_nothing(lab, text, message):
    before = lab.client.status()
    expected = digest(lab.client.stream("fixed", batch_size=1, epochs=1))
    with pytest.raises(queuesvc.ConfigError, match=message):
        lab.reload(text)
    after = lab.client.status()
    assert after["datasets"] == before["datasets"]
    assert after["reloads"]["failed"] == before["reloads"]["failed"] + 1
    assert message in after["reloads"]["last"]["error"]
    assert digest(lab.client.stream("fixed", batch_size=1, epochs=1)) == expected
    most = len(after["datasets"]) + after["reloads"]["retired_datasets"]
    wait_for(lambda: max(indexes_held(lab.daemon)) <= most)


def test_daemon_serves_while_a_reload_indexes_and_a_signal_meanwhile_is_not_lost(lab):
    client, gate = lab.client, lab.root / "gate"
    (lab.root / "reload_slow.py").write_text(
        "import os, time, numpy\n"
        "def make(gate):\n"
        "    open(gate + '.reached', 'w').close()\n"
        "    while not os.path.exists(gate):\n"
        "        time.sleep(0.01)\n"
        "    return [(numpy.full((4, 4, 3), 7, numpy.uint8), 0)] * 2\n"
    )
    slow = f'[datasets.slow]\npython = "reload_slow:make"\nargs = {{ gate = "{gate}" }}\n'
    lab.configure(slow)
    with ThreadPoolExecutor() as pool, queuesvc.connect(lab.daemon.address, token=TOKEN) as other:
        try:
            asked = pool.submit(other.reload)
            wait_for(gate.with_suffix(".reached").exists)
            assert client.status()["reloads"]["running"]
            assert len(list(client.stream("fixed", batch_size=3, epochs=5, seed=5))) == 5
            lab.configure(slow + '[datasets.later]\npath = "fixed"\nrecipe = "raw"\n')
            lab.daemon.process.send_signal(signal.SIGHUP)
        finally:
            gate.touch()
        assert asked.result()["datasets_added"] == ["slow"]
    wait_for(lambda: "later" in client.status()["datasets"])
    assert values_of(in_order(client, "slow", epochs=1)) == [7, 7]


def test_command_needs_the_token_and_names_options_that_need_a_restart(lab):
    address, env = lab.daemon.address, {"QUEUESVC_TOKEN": TOKEN}
    count = lab.client.status()["reloads"]["succeeded"]
    refused = cli("reload", address)
    assert (refused.returncode, lab.client.status()["reloads"]["succeeded"]) == (1, count)
    assert "token" in refused.stderr

    lab.configure('[datasets.twin]\npath = "fixed"\nrecipe = "raw"\n', "max_streams = 9\n" + START.replace("1", "3"))
    result = cli("reload", address, env=env)
    assert result.returncode == 0
    assert "datasets added: 'twin'" in result.stdout
    assert "until the daemon restarts: workers, max_streams" in result.stdout
    status = lab.client.status()
    assert len(status["workers"]) == 1
    assert "a restart is needed for workers, max_streams" in "\n".join(status_screen.render(address, status))
    assert f"queuesvc_reloads_total {count + 1}.0" in metrics.render(status).decode()

    lab.configure("[")
    result = cli("reload", address, env=env)
    assert result.returncode == 2
    assert "keeps its configuration" in result.stderr


def test_annotations_are_read_again_only_when_they_have_changed(lab):
    client, folder = lab.client, lab.root / "boxed"
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    Image.new("RGB", (32, 32)).save(folder / "images" / "0.png")
    (folder / "labels" / "0.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    text = table("boxed") + '[datasets.also_boxed]\npath = "boxed"\nrecipe = "raw"\n'

    def boxes(stream, count):
        return {tuple(np.ravel(batch.objects[0]["boxes"])) for batch in itertools.islice(stream, count)}

    lab.reload(text)
    mixture = {"boxed": 1, "also_boxed": 1}
    old = client.stream(mixture, batch_size=1, targets=["boxes"], prefetch=1)
    assert boxes(old, 2) == {(8, 8, 24, 24)}
    assert lab.reload(text) == {}
    (folder / "labels" / "0.txt").write_text("0 0.5 0.5 0.25 0.25\n")
    assert lab.reload(text) == {"data_changed": ["boxed", "also_boxed"]}
    with client.stream(mixture, batch_size=1, targets=["boxes"]) as new:
        assert boxes(new, 4) == {(12, 12, 20, 20)}
    assert boxes(old, 50) == {(8, 8, 24, 24)}
    old.close()
    wait_for(lambda: client.status()["reloads"]["retired_datasets"] == 0)
    wait_for(lambda: len(set(indexes_held(lab.daemon))) == 1)


def test_damaged_fields_are_unavailable_and_a_reload_indexes_them_again(lab):
    picture = io.BytesIO()
    Image.new("RGB", (8, 8)).save(picture, "PNG")
    (lab.root / "shards").mkdir()
    (lab.root / "shards" / "0.tar").write_bytes(tar({"0.png": picture.getvalue(), "0.txt": b"a rare caption"}))
    lab.reload(table("shards"))
    stores = (lab.root / "cache" / "queuesvc-shards").iterdir()
    (store,) = [path for path in stores if b"a rare caption" in path.read_bytes()]
    with store.open("r+b") as file:
        file.seek(file.read().rindex(b"a rare caption"))
        file.write(b"A")
    with pytest.raises(queuesvc.Unavailable, match="damaged"), lab.client.stream("shards", batch_size=1) as stream:
        next(stream)
    assert lab.reload(table("shards")) == {"data_changed": ["shards"]}
    assert next(lab.client.stream("shards", batch_size=1)).fields["txt"] == ["a rare caption"]
