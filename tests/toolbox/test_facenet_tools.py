import os

import numpy as np
import pytest

from queuesvc import ConfigError, NotFound
from queuesvc.toolbox import facenet
from support import golden_arrays, golden_cases, real_data
from support.toolbox_cases import raises


def classes_of(sizes):
    return [facenet.ImageClass(f"c{i}", [f"c{i}/{j}" for j in range(size)]) for i, size in enumerate(sizes)]


def create(root, entries):
    for entry in entries:
        (root / entry).parent.mkdir(parents=True, exist_ok=True)
        (root / entry).mkdir() if entry.endswith("/") else (root / entry).touch()


def relative(paths, root):
    return [os.path.relpath(path, root) for path in paths]


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "file.txt").write_bytes(text.encode(encoding))
    return tmp_path / "file.txt"


@golden_cases("facenet_flags")
def test_flags(case):
    flags = {name: value for name, value in case.items() if name != "name"}
    assert {name: getattr(facenet, name) for name in flags} == flags


@golden_cases("facenet_pipeline")
def test_preprocess(case):
    arrays = golden_arrays("facenet")
    draws = {name: case[name] for name in ("angle", "crop_offset", "random_flip")}
    result = facenet.preprocess(arrays[case["input"]], case["image_size"], case["control"], **draws)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, arrays[case["output"]], rtol=0, atol=case["atol"])


@golden_cases("facenet_failures")
def test_preprocess_failures(case, tmp_path):
    source = golden_arrays("facenet")[case["input"]] if "input" in case else tmp_path / "face.png"
    if "decode_case" in case:
        source.write_bytes(golden_arrays("decode")[case["decode_case"] + ".bytes"].tobytes())
    if case.get("quirk"):
        assert facenet.preprocess(source, case["image_size"], case["control"]).shape == (*case["image_size"], 3)
        return
    with raises(case["error"]) as caught:
        facenet.preprocess(source, case["image_size"], case["control"])
    assert "input" in case or "face.png" in str(caught.value)


@pytest.mark.parametrize(("control", "outcomes"), [(0, 1), (facenet.RANDOM_FLIP, 2), (facenet.RANDOM_CROP, 4)])
def test_draws_that_are_left_out_are_made(control, outcomes):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (9, 9, 3), np.uint8)
    assert len({facenet.preprocess(pixels, 8, control, rng=rng).tobytes() for _ in range(40)}) == outcomes


@golden_cases("facenet_dataset")
def test_get_dataset(case, tmp_path):
    create(tmp_path, case["entries"])
    dataset = facenet.get_dataset(tmp_path)
    found = [[group.name, relative(group.image_paths, tmp_path)] for group in dataset]
    if case.get("quirk"):
        images = sorted(entry for entry in case["entries"] if entry.endswith(".png"))
        names = [name for name, _ in case["classes"] if not name.startswith(".")]
        assert found == [[name, [path for path in images if path.startswith(name + "/")]] for name in names]
    else:
        assert found == case["classes"]
        assert facenet.get_image_paths_and_labels(dataset)[1] == case["labels"]


@golden_cases("facenet_split")
def test_split_dataset(case):
    dataset = classes_of(case["class_sizes"])
    arguments = dataset, case["ratio"], case["min_images"], case["mode"]
    if "error" in case:
        with raises(case["error"]):
            facenet.split_dataset(*arguments)
        return
    train, test = facenet.split_dataset(*arguments, rng=0)
    assert dataset == classes_of(case["class_sizes"])
    if case["mode"] == "SPLIT_CLASSES":
        # The original loses one class.
        assert (len(train), len(test)) == (case["result"]["train_classes"], case["result"]["test_classes"] + 1)
        assert sorted(train + test, key=lambda group: group.name) == dataset
        return
    sizes = {"train": [[c.name, len(c)] for c in train], "test": [[c.name, len(c)] for c in test]}
    assert sizes == case["result"]
    for a, b in zip(train, test, strict=True):
        assert sorted(a.image_paths + b.image_paths) == sorted(dataset[int(a.name[1:])].image_paths)


def test_the_global_seed_gives_the_shuffle_that_the_original_makes():
    (group,) = classes_of([50])
    np.random.seed(666)
    (train,), (test,) = facenet.split_dataset([group], 0.2, 0, "SPLIT_IMAGES")
    np.random.seed(666)
    np.random.shuffle(group.image_paths)
    assert train.image_paths + test.image_paths == group.image_paths


@golden_cases("facenet_filter")
def test_filter_dataset(case):
    dataset = classes_of(case["class_sizes"])
    paths, _ = facenet.get_image_paths_and_labels(dataset)
    assert facenet.find_threshold(case["distances"], case["percentile"]) == pytest.approx(case["threshold"], abs=1e-6)
    file = {"distance_to_center": case["distances"][::-1], "image_list": np.array(paths[::-1], "S")}
    for distances in (case["distances"], file):
        result = facenet.filter_dataset(dataset, distances, case["percentile"], case["min_images"])
        assert [[group.name, group.image_paths] for group in result] == case["result"]
    assert dataset == classes_of(case["class_sizes"])


@golden_cases("facenet_sample_people")
def test_sample_people(case):
    dataset, people, each = classes_of(case["class_sizes"]), case["people_per_batch"], case["images_per_person"]
    if "error" in case:
        with raises(case["error"]):
            facenet.sample_people(dataset, people, each)
        return
    seen = set()
    for seed in range(100):
        paths, counts = facenet.sample_people(dataset, people, each, rng=seed)
        assert len(paths) == len(set(paths)) == sum(counts) == len(case["sample"]["paths"])
        groups = np.split(np.array([int(path[1:].split("/")[0]) for path in paths]), np.cumsum(counts)[:-1])
        assert all(len(set(group)) == 1 for group in groups)
        assert counts[:-1] == [min(each, case["class_sizes"][group[0]]) for group in groups[:-1]]
        seen.update(paths)
    assert seen == set(facenet.get_image_paths_and_labels(dataset)[0])


@golden_cases("facenet_lr_file")
def test_learning_rate_from_file(case, tmp_path):
    path = written(tmp_path, case["text"])
    lines = [line.split("#")[0].split(":") for line in case["text"].splitlines() if ":" in line]
    for lookup in case["lookups"]:
        begun = [rate for epoch, rate in lines if int(epoch) <= lookup["epoch"]]
        if lookup.get("result") is not None:
            assert facenet.learning_rate_from_file(path, lookup["epoch"]) == lookup["result"]
        elif begun:  # The original gives nothing from the last line on, and fails on a blank one.
            assert facenet.learning_rate_from_file(path, lookup["epoch"]) == float(begun[-1])
        else:
            with pytest.raises(ConfigError, match=f"no rate for epoch {lookup['epoch']}"):
                facenet.learning_rate_from_file(path, lookup["epoch"])


@golden_cases("lfw_pairs")
def test_pairs(case, tmp_path):
    create(tmp_path, case["entries"])
    pairs = facenet.read_pairs(written(tmp_path, case["text"]))
    if "error" in case:
        with raises(case["error"]) as caught:
            facenet.get_paths(tmp_path, pairs)
        assert isinstance(caught.value, NotFound)
    else:
        paths, same = facenet.get_paths(tmp_path, pairs)
        assert {"paths": relative(paths, tmp_path), "same": same} == case["result"]


@golden_cases("lfw_control")
def test_evaluation_rows(case):
    paths, labels, controls = facenet.evaluation_rows(
        case["paths"], case["use_flipped_images"], case["fixed_standardization"]
    )
    assert {"paths": paths, "labels": labels.tolist(), "control": controls.tolist()} == case["result"]


def test_the_real_pairs_file():
    paths, same = facenet.get_paths(real_data("lfw"), facenet.read_pairs(real_data("lfw_pairs.txt")))
    assert (len(paths), sum(same)) == (2 * len(same), len(same) / 2)
    assert set(paths) == set(facenet.get_image_paths_and_labels(facenet.get_dataset(real_data("lfw")))[0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, encoding):
    for heading in ("1 1\r\n", ""):
        path = written(tmp_path, heading + "Zoë  1\t2 \r\n\r\nAl 1 Bo 3", encoding)
        assert facenet.read_pairs(path) == [["Zoë", "1", "2"], ["Al", "1", "Bo", "3"]]
    assert facenet.learning_rate_from_file(written(tmp_path, "0 : 1e-2\r\n \r\n5: - # stop", encoding), 4) == 0.01


@pytest.mark.parametrize("line", ["5 0.1", "5: fast", "x: 0.1", "5: nan", "1: 0.1"])
def test_a_bad_rate_line_is_named(tmp_path, line):
    with pytest.raises(ConfigError, match=r"file\.txt, line 2"):
        facenet.learning_rate_from_file(written(tmp_path, f"2: 0.1\n{line}\n"), 2)


def test_other_bad_input_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"file\.txt, line 3"):
        facenet.read_pairs(written(tmp_path, "1 1\nAl 1 2\nAl 1\n"))
    for call in (facenet.read_pairs, facenet.get_dataset):
        with pytest.raises(NotFound, match="absent"):
            call(tmp_path / "absent")
    with pytest.raises(ConfigError, match="each of the 3 images"):
        facenet.filter_dataset(classes_of([3]), [1, 2], 50, 0)
    with pytest.raises(ConfigError, match="none of the dataset's paths"):
        facenet.filter_dataset(classes_of([1]), {"distance_to_center": [1], "image_list": ["other"]}, 50, 0)
    with pytest.raises(ConfigError, match="split_ratio"):
        facenet.split_dataset(classes_of([3]), 20, 0, "SPLIT_IMAGES")
