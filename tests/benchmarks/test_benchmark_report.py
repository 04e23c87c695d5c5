import xml.etree.ElementTree as ElementTree

import pytest

from benchmarks import chart, tables
from benchmarks.peers import PEERS
from benchmarks.processes import BenchmarkError
from benchmarks.results import Results
from benchmarks.rows import OURS, ROWS, Run, plan


def results_with(rows, rates, **figures):
    results = Results(rows, rounds=3, seconds=1, hardware="2 cores of <a> & b", versions={"dali": "1.0"})
    for run, rounds in rates.items():
        results.figures[run.key] = [{"images_per_s": rate, "cpu_us": 1, "pss_mb": 1, **figures} for rate in rounds]
    return results


def line_with(text, *words):
    (line,) = [line for line in text.splitlines() if line.startswith("|") and all(word in line for word in words)]
    return line


def test_a_run_that_rows_share_is_planned_once_and_every_target_is_covered():
    runs = plan(ROWS.values(), None)
    assert len(runs) == len({run.key for run in runs})
    targeted = {row.peer_run(peer) for row in ROWS.values() for peer, least in row.targets.items() if least}
    assert set(runs) == targeted | {row.run for row in ROWS.values()}


def test_peers_can_be_filtered():
    assert {run.loader for run in plan(ROWS.values(), [])} == {OURS}
    assert {run.loader for run in plan([ROWS["cifar"]], ["torch", "dali-cpu"])} == {OURS, "torch"}
    assert {run.loader for run in plan(ROWS.values(), PEERS)} == {OURS, *PEERS}


def test_the_ratio_is_the_median_of_each_rounds_own_ratio():
    # The medians' ratio would be 200 / 100.
    rates = {
        Run("imagenet"): [100, 200, 500],
        Run("imagenet", "dali-cpu"): [100, 160, 100],
        Run("imagenet", "torch-v2"): [50, 100, 250],
    }
    text = tables.markdown(results_with(["imagenet"], rates))
    assert "**1.25x** (1.00 to 5.00)" in line_with(text, "DALI", "3.8x: **missed**")
    assert "**2.00x**" in line_with(text, "DataLoader, v2", "1.4x: met")


def test_a_warm_cache_against_a_peer_that_decodes_says_so():
    row = ROWS["imagenet-decoded"]
    results = results_with(
        ["imagenet-decoded"], {row.run: [900], **{row.peer_run(peer): [100] for peer in row.targets}}
    )
    text = tables.markdown(results)
    assert "warm against cold" in line_with(text, "DALI") and "cold" not in line_with(text, "FFCV raw")
    assert "DALI (CPU), cold" in chart.svg(results)


def test_limits_are_judged():
    text = tables.markdown(results_with(["footprint"], {ROWS["footprint"].run: [1]}, daemon_pss_mb=601, ready_s=2.5))
    assert "missed" in line_with(text, "601 MB")
    assert "met" in line_with(text, "2.50 s")


def test_a_peer_that_would_not_build_is_named_and_gets_no_verdict():
    results = results_with(["imagenet"], {Run("imagenet"): [100]})
    results.failures[Run("imagenet", "ffcv-jpg").key] = "a log\nffcv would not build | no compiler"
    text = tables.markdown(results)
    assert "1.2x" not in line_with(text, "FFCV jpg", "not measured")
    assert line_with(text, r"ffcv would not build \| no compiler")


def test_the_charts_bars_are_in_proportion_and_its_text_stays_text():
    results = results_with(["cifar", "footprint"], {Run("cifar"): [4000], Run("cifar", "tf.data"): [1000]})
    picture = ElementTree.fromstring(chart.svg(results))
    widths = {rect.get("class"): float(rect.get("width")) for rect in picture.findall("{*}rect")}
    assert widths["ours"] == 4 * widths["peer"]
    assert "2 cores of <a> & b" in "".join(picture.itertext())


def test_results_survive_a_file_and_another_format_is_refused(tmp_path):
    results, path = results_with(["cifar"], {Run("cifar"): [1.5]}), tmp_path / "results.json"
    results.save(path)
    assert Results.load(path) == results
    path.write_text('{"format": 2}')
    with pytest.raises(BenchmarkError, match="format 1"):
        Results.load(path)
