from support import pytorch  # noqa: F401
from support.example_runs import percentages, run_example


def test_held_out_shapes_are_segmented():
    output = run_example("segment", "--steps", 60).stdout
    assert "of 4 classes in 128 held-out images" in output
    assert percentages(output)["untrained"] <= 25  # What calling everything background could reach.
    assert percentages(output)["trained"] >= 60
