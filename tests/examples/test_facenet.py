import re

from support import real_data
from support.example_runs import percentages, run_example


def test_training_lowers_the_loss_and_pairs_are_verified_above_chance():
    output = run_example("facenet", *map(real_data, ["faces", "lfw", "lfw_pairs.txt"]), "--epochs", 2).stdout
    assert "of 9 people; 1 left out for LFW" in output
    first, second = map(float, re.findall(r"batches of \(90, 112, 112, 3\), loss (\S+)", output))
    assert second < 0.8 * first
    # Guessing scores 50% on these pairs, with a standard deviation of 2.
    assert percentages(output)["LFW accuracy on 600 pairs, trained"] >= 57
