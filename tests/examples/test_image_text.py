from support import pytorch  # noqa: F401
from support.example_runs import percentages, run_example


def test_held_out_shapes_are_matched_to_their_captions():
    output = run_example("image_text", "--steps", 80).stdout
    assert "of 128 held-out images" in output
    assert percentages(output)["untrained"] <= 15
    assert percentages(output)["trained"] >= 35
