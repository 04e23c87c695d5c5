from support import pytorch  # noqa: F401
from support.example_runs import percentages, run_example


def test_held_out_shapes_are_found():
    output = run_example("detect", "--steps", 100).stdout
    assert "AP50 on 239 held-out objects" in output
    assert percentages(output)["untrained"] <= 5
    assert percentages(output)["trained"] >= 60
