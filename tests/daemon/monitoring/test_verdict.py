import pytest
from hypothesis import given
from hypothesis import strategies as st

from queuesvc._daemon.monitoring.verdict import BOTTLENECKS, LoadStats, Trainer, judge
from queuesvc._daemon.monitoring.window import WINDOW_S, Window

WAITING, FED, PAUSED = Trainer(100, 0.4), Trainer(100, 0.01), Trainer(0, 0)


@pytest.mark.parametrize(
    ("stats", "bottleneck", "words"),
    [
        (LoadStats(load=1), "idle", "no trainer"),
        (LoadStats([PAUSED]), "trainer", "paused"),
        (LoadStats([FED], load=0.95, read_wait=0.9), "trainer", "95% busy"),
        (LoadStats([WAITING], load=1), "workers", "trainers wait 40% of the time and workers are full: add cores or a"),
        (LoadStats([WAITING, PAUSED], load=1), "workers", "trainers wait 40%"),
        (LoadStats([WAITING, *[FED] * 7], load=1), "workers", "1 of 8 trainers"),
        (LoadStats([WAITING], load=1, cache_hit_share=1), "workers", "cache is warm"),
        (LoadStats([Trainer(0, 1)], load=0.125, is_stuck=True), "workers", "stuck"),
        (LoadStats([WAITING], load=1, read_wait=0.8), "storage", "80% of the time for storage"),
        (LoadStats([WAITING], load=1, read_wait=0.6, cpu_wait=0.7), "workers", "for a core"),
        (LoadStats([WAITING], load=0.3, short_of_memory=0.9, in_transit=0.6), "memory", "--memory"),
        (LoadStats([WAITING], load=0.1, in_transit=1), "network", "link"),
        (LoadStats([WAITING], load=0.3, in_transit=1, collector_load=0.95), "collector", "replicas"),
        (LoadStats([WAITING], load=0.3), "prefetch", "prefetch"),
        (LoadStats([WAITING], load=0.3, cpu_wait=0.05, collector_cpu_wait=0.05), "prefetch", "prefetch"),
        (LoadStats([WAITING], load=0.6, cpu_wait=0.45), "workers", "45% of the time for a core"),
        (LoadStats([WAITING], load=0.5, cpu_wait=0.4, collector_cpu_wait=0.3, in_transit=0.6), "workers", "a core"),
        (LoadStats([WAITING], load=1, cpu_wait=0.95, is_stuck=True), "workers", "for a core"),
        (LoadStats([WAITING], load=0.1, collector_load=0.1, collector_cpu_wait=0.8, in_transit=1), "collector", "core"),
        (LoadStats([WAITING], load=0.4, cpu_wait=0.3, collector_cpu_wait=0.1, in_transit=1), "network", "link"),
        (LoadStats([WAITING], load=0.3, active_share=0.3), "workers", "workers are full"),
        (LoadStats([WAITING], load=0.3, read_wait=0.2, active_share=0.4), "storage", "50% of the time"),
    ],
)
def test_verdict(stats, bottleneck, words):
    verdict = judge(stats)
    assert verdict.bottleneck == bottleneck
    assert words in verdict.text


share = st.floats(0, 1)


@given(st.lists(st.builds(Trainer, st.floats(0, 1e6), share), max_size=4), st.tuples(*[share] * 7))
def test_the_daemon_is_blamed_exactly_when_a_trainer_waits(trainers, shares):
    bottleneck = judge(LoadStats(trainers, *shares)).bottleneck
    assert bottleneck in BOTTLENECKS
    assert (bottleneck not in ("idle", "trainer")) == any(trainer.waiting >= 0.1 for trainer in trainers)


def test_a_window_forgets_what_is_old():
    window = Window()
    assert (window.rate("rows"), window.hit_share("hits", "misses")) == (0, None)
    for now in range(100):
        window.record(now, {"rows": 1000 * min(now, 50) + 10 * now, "hits": 3 * now, "misses": now, "busy_s": 2 * now})
    assert (window.span_s, window.rate("rows")) == (WINDOW_S, 10)
    assert (window.hit_share("hits", "misses"), window.share("busy_s")) == (0.75, 1)


@pytest.mark.parametrize(
    ("totals", "share"),
    [
        ([0, 1, 2, 3, 4, 5], 1),
        ([0, 0, 0, 0, 1, 2], 0.3),
        ([0, 1, 2, 2, 2, 2], 0.3),
        ([0, 1, 1, 1, 1, 2], 1),
        ([7] * 6, 1),
    ],
)
def test_only_idle_time_at_either_end_is_left_out(totals, share):
    window = Window()
    for now, total in enumerate(totals):
        window.record(now, {"rows": total})
    assert window.active_share("rows") == share


def test_a_total_that_starts_again_gives_no_negative_rate():
    window = Window()
    window.record(0, {"rows": 500})
    window.record(1, {"rows": 3})
    assert window.rate("rows") == 0
