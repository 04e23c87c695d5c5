import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

import queuesvc
from queuesvc._cli.main import main
from queuesvc._order.schedule import TAILS, Schedule
from queuesvc._order.sharding import Sharding
from queuesvc._preview import captions
from queuesvc._preview.pixels import picture_of, value_range
from queuesvc._preview.steps import position_of_step
from queuesvc._wire.transport import write_keys
from support.daemons import picture, write_folder
from support.monitoring import BAD_KEY, CLASSES, HOSTILE_DATASET, http_port, serve_site


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with serve_site(tmp_path_factory.mktemp("site"), "--http", "0") as daemon:
        yield daemon


@pytest.fixture(scope="module")
def client(daemon):
    with queuesvc.connect(daemon.address) as client:
        yield client


@pytest.fixture
def preview(daemon, tmp_path, capsys, monkeypatch):
    """Runs the command, and gives its rows and its picture, or else its complaint."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, target=daemon.address):
        status = main(["preview", str(target), "-o", "grid.png", "--json", *map(str, arguments)])
        printed = capsys.readouterr()
        if status:
            assert status == 2
            return printed.err
        return json.loads(printed.out)["rows"], np.array(Image.open("grid.png"))

    return run


def places_of(sample, grid):
    """Where a small sample stands in the grid, enlarged and with every pixel as it is."""
    times = round(160 / max(sample.shape[:2]) + 0.1)
    large = sample.repeat(times, 0).repeat(times, 1)
    corners = np.argwhere((grid == large[0, 0]).all(-1))
    return [(y, x) for y, x in corners if np.array_equal(grid[y : y + len(large), x : x + large.shape[1]], large)]


def test_the_grid_holds_the_trainers_pixels_in_order(client, preview):
    rows, grid = preview("--seed", 7, "--position", 1000, "--batch-size", 10)
    batch = next(client.stream(batch_size=10, seed=7, start=1000, dtype="uint8"))
    places = [place for image in batch.images for place in places_of(image, grid)]
    assert len(places) == 10
    assert places == sorted(places)
    assert [row["key"] for row in rows] == client.keys("train", batch.indices)
    assert [row["caption"] for row in rows] == [f"class{label:03}" for label in batch.labels]


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"seed": 3}, []),
        ({"shuffle": False, "tail": "drop"}, ["--tail", "drop"]),
        ({"rank": 1, "world_size": 2, "tail": "even"}, ["--rank", 1, "--world-size", 2, "--tail", "even"]),
        ({"sampler": {"kind": "people", "people": 2, "images": 2}}, []),
        ({"indices": [9, 2, 17, 5, 11], "size": 24}, ["--indices", "fold.txt", "--size", 24]),
        (
            {"recipe": [{"op": "flip", "when": 32}], "control": 32},
            ["--recipe", '[{"op":"flip","when":32}]', "--control", 32],
        ),
    ],
)
def test_a_state_finds_the_batches_around_it(client, preview, tmp_path, options, flags):
    with client.stream(batch_size=4, dtype="uint8", **options) as stream:
        batches = [next(stream) for _ in range(14)]
        (tmp_path / "state.json").write_text(json.dumps(stream.state_dict(after=batches[6])), "utf-16")
    (tmp_path / "fold.txt").write_text("9\r\n2\r\n17\r\n5\r\n11\r\n", "utf-8-sig")
    for step in (-7, -1, 0, 6):
        rows, grid = preview("--state", "state.json", "--batch-size", 4, "--step", step, *flags)
        batch = batches[7 + step]
        assert [row["position"] for row in rows] == batch.positions.tolist()
        assert [row["index"] for row in rows] == batch.indices.tolist()
        assert places_of(batch.images[0], grid)


@given(st.integers(1, 30), st.integers(1, 5), st.integers(1, 3), st.sampled_from(TAILS), st.integers(0, 99))
def test_steps_are_counted_as_a_stream_takes_them(size, rows, ranks, tail, taken):
    schedule = Schedule(size, 3, tail, 0, Sharding(ranks))
    assume(schedule.steps_per_epoch(rows))
    steps, positions = [], [0]
    while step := schedule.batch_at(positions[-1], rows):
        steps.append(step)
        positions.append(step.next_position)
    taken %= len(positions)
    for number, step in enumerate(steps):
        assert schedule.batch_at(position_of_step(schedule, rows, positions[taken], number - taken), rows) == step


def test_awkward_names_bad_records_and_padding(preview):
    rows, grid = preview("--dataset", HOSTILE_DATASET, "--batch-size", 16, "--tail", "pad")
    assert [row["key"] for row in rows if row["problem"] == "bad record"] == [BAD_KEY]
    assert [row["problem"] for row in rows[13:]] == ["padding"] * 3
    assert CLASSES[2] in {row["caption"] for row in rows}
    assert places_of(np.kron(picture(0, 4, 6), np.ones((8, 8, 1), np.uint8)), grid)


def test_floats_are_mapped_and_nan_is_marked(preview):
    rows, grid = preview("--recipe", "spoilt", "--no-shuffle", "--batch-size", 1)
    expected = picture(0)
    expected[:4, :4] = 255, 0, 255
    assert rows[0]["problem"] == "NaN or infinity"
    assert places_of(expected, grid)


def test_a_source_is_previewed_beside_the_daemon_that_serves_it(daemon, preview, tmp_path):
    write_folder(tmp_path / "data", 2, 2)
    write_keys(tmp_path / "keys")
    (tmp_path / "keys" / "client.key_secret").unlink()
    settings = f'bind = "{daemon.address}"\nhttp = {http_port(daemon.log)}\nkeys = "keys"\n'
    (tmp_path / "site.toml").write_text(settings + '[datasets.train]\npath = "data"\n')
    rows, grid = preview("--recipe", "raw", "--batch-size", 4, "--workers", 1, target="site.toml")
    assert len(rows) == 4
    assert all(places_of(picture(number), grid) for number in range(4))


@pytest.mark.parametrize(
    ("flags", "change", "words"),
    [
        (["--step", 3], None, "--step needs the trainer's --batch-size"),
        (["--step", -1, "--batch-size", 4], None, "before the start"),
        (["--position", 21, "--epochs", 1], None, "there is no such batch"),
        (["--position", 3, "--sampler", '{"kind":"people","people":2,"images":2}'], None, "--position 3 is not"),
        (["--sampler", "{balanced"], None, "--sampler must be a name or JSON"),
        (["--format", "csv"], None, "--format is for a data path"),
        (["-o", "none/grid.png"], None, "there is no folder"),
        (["-o", "site.toml"], None, "must end in .png"),
        (["--state", "none.json"], None, "cannot read 'none.json'"),
        (["--state", __file__], None, "is not JSON"),
        (["--indices", __file__], None, "a list of integers"),
        (["--seed", 1], {}, "the state's seed is 0"),
        ([], {"fingerprint": "other"}, "restore the data"),
        ([], {"indices": {"count": 1, "digest": ""}}, "give the subset with --indices"),
    ],
)
def test_a_wrong_call_is_explained(client, preview, tmp_path, flags, change, words):
    if change is not None:
        with client.stream(batch_size=1) as stream:
            (tmp_path / "state.json").write_text(json.dumps(stream.state_dict() | change))
        flags = [*flags, "--state", "state.json"]
    assert words in preview(*flags)
    assert not (tmp_path / "grid.png").exists()


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        *[((784,), (28, 28)), ((192,), (8, 8)), ((10,), (4, 3)), ((5, 7), (7, 5)), ((3, 9, 7), (7, 9))],
        *[((5, 7, channels), (7, 5)) for channels in (1, 2, 3, 4, 9)],
        ((1, 2000, 3), (256, 1)),
    ],
)
def test_any_shape_becomes_a_picture(shape, size):
    shown = picture_of(np.zeros(shape, np.uint8), 0, 255)
    assert (shown.mode, shown.size) == ("RGB", size)


@pytest.mark.parametrize(
    ("values", "levels"),
    [([0.2, 1], [51, 255]), ([7, 200], [7, 200]), ([-2, 3], [0, 255]), ([-3e38, 3e38], [0, 255]), ([5, 5], [128, 128])],
)
def test_floats_keep_a_usual_scale_and_are_otherwise_stretched(values, levels):
    sample = np.array([values], np.float32)
    assert np.array(picture_of(sample, *value_range([sample])))[0, :, 0].tolist() == levels


@pytest.mark.parametrize("files", [captions._FONT_FILES, ()], ids=["system fonts", "none"])
@given(text=st.text(st.characters(), max_size=60), keep_end=st.booleans())
def test_any_name_fits_its_place(files, text, keep_end):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(captions, "_FONT_FILES", files)
        lines = captions.fit(text, 160, 2, keep_end)
    assert len(lines.texts) <= 2
    assert all(line.isprintable() and lines.font.getlength(line) < 175 for line in lines.texts)


def test_letters_without_a_font_are_spelt_out_and_a_long_key_keeps_its_end(monkeypatch):
    monkeypatch.setattr(captions, "_FONT_FILES", ())
    assert captions.fit("猫.png", 160).texts == ["\\u732b.png"]
    first, last = captions.fit("folder/" * 40 + "cat.png", 160, 2, keep_end=True).texts
    assert first.startswith("...")
    assert last.endswith("folder/cat.png")


def test_a_caption_is_wrapped_between_its_words():
    text = "a painting of a man playing a piano in an empty hall"
    lines = captions.fit(text, 150, 4).texts
    assert len(lines) > 1
    assert " ".join(lines).split() == text.split()
