import importlib
import json
import re
import subprocess
import sys

import pytest

from support import GOLDEN, REPO, golden_cases, real_data

PUBLIC = {
    "": "facenet image queues records train",
    ".facenet": """FIXED_STANDARDIZATION FLIP RANDOM_CROP RANDOM_FLIP RANDOM_ROTATE ImageClass evaluation_rows
        filter_dataset find_threshold get_dataset get_image_paths_and_labels get_paths learning_rate_from_file
        preprocess read_pairs sample_people split_dataset""",
    ".image": """adjust_brightness adjust_contrast decode_image flip_left_right per_image_standardization
        random_brightness random_contrast random_crop random_flip_left_right resize_image_with_crop_or_pad rotate""",
    ".queues": """Coordinator DataSet FIFOQueue QueueRunner RandomShuffleQueue add_queue_runner batch batch_join
        prefetch_queue range_input_producer shuffle_batch shuffle_batch_join start_queue_runners
        string_input_producer""",
    ".records": """FixedLenFeature FixedLengthRecordReader SparseTensorValue TFRecordReader VarLenFeature decode_raw
        parse_example parse_single_example strided_slice""",
    ".train": "ExponentialMovingAverage GradientDescentOptimizer average_gradients exponential_decay",
}
PAGE = REPO / "docs" / "tensorflow1.md"


@pytest.mark.parametrize("module", PUBLIC)
def test_public_names_are_pinned(module):
    loaded = importlib.import_module("queuesvc.toolbox" + module)
    assert loaded.__all__ == PUBLIC[module].split()
    assert all(hasattr(loaded, name) for name in loaded.__all__)


def test_every_public_name_is_in_the_manual():
    words = set(re.findall(r"\w+", PAGE.read_text()))
    assert {name for names in PUBLIC.values() for name in names.split()} <= words


def test_every_golden_group_drives_a_test():
    sources = "".join(path.read_text() for path in (REPO / "tests").rglob("test_*.py"))
    driven = set(re.findall(r'^@golden_cases\("(\w+)"\)', sources, re.MULTILINE))
    assert driven == set(json.loads((GOLDEN / "cases.json").read_text()))


@golden_cases("meta")
def test_the_manual_names_the_release_that_made_the_golden_files(case):
    assert f"TensorFlow {case['tensorflow']}" in PAGE.read_text()


def test_importing_the_toolbox_loads_no_decoder_or_compiler_and_starts_nothing():
    code = "import sys, threading, queuesvc.toolbox; print({'PIL', 'numba'} & {*sys.modules}, threading.active_count())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set() 1"


def test_the_manuals_first_program_runs(monkeypatch, capsys):
    monkeypatch.chdir(real_data("cifar10"))
    exec(PAGE.read_text().split("```python\n")[1].split("```")[0], {})
    assert capsys.readouterr().out.splitlines() == ["(128, 24, 24, 3) (128,)"] * (2000 // 128)
