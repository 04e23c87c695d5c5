from support import pytorch  # noqa: F401
from support.example_runs import percentages, run_example


def test_views_of_held_out_patterns_are_matched():
    scores = percentages(run_example("contrastive", "--steps", 80).stdout)
    assert scores["trained"] >= scores["untrained"] + 15
