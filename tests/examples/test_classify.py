from support import (
    pytorch,  # noqa: F401
    real_data,
)
from support.example_runs import percentages, run_example


def test_held_out_digits_are_recognised():
    output = run_example("classify", real_data("mnist"), "--epochs", 1).stdout
    assert "training on 8000 images, 125 steps an epoch" in output
    assert "of 2000 held-out images" in output
    assert percentages(output)["epoch 1"] >= 85
