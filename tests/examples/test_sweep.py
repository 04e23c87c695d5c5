import re

from support import pytorch  # noqa: F401
from support.daemons import write_folder
from support.example_runs import percentages, run_example


def test_two_trials_cost_the_daemon_little_more_than_one(tmp_path):
    write_folder(tmp_path, per_class=50)
    output = run_example("sweep", tmp_path, "--lr", 0.01, 0.1, "--epochs", 2, "--size", 16).stdout
    assert list(percentages(output)) == ["lr 0.01", "lr 0.1"]
    used, computed = map(int, re.search(r"used (\d+) samples, and the daemon computed (\d+)", output).groups())
    assert used == 2 * (2 * 120 + 30)
    assert used / 2 <= computed <= used * 0.65
