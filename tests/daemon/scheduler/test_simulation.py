from collections import Counter

import pytest

from support import LONG
from support.simulation import World

EVENTS = {"Assign", "Send", "Fail", "Cancel", "Kill", "spare used", "unreaped"}


def events_in(seeds, **options):
    """Runs each seed's schedule, which checks itself, and gives the kinds of event that came up."""
    seen = Counter()
    for seed in seeds:
        try:
            world = World(seed, **options)
            world.run()
        except Exception as error:
            error.add_note(f"in the schedule of seed {seed}")
            raise
        seen += world.seen
    return set(seen)


@pytest.mark.parametrize("hundred", range(20 if LONG else 3))
def test_every_position_is_delivered_once_in_order_within_the_memory_bound(hundred):
    assert events_in(range(hundred * 100, hundred * 100 + 100)) == EVENTS


def test_rows_keep_their_objects_however_many_they_have():
    seeds = range(0, 700 if LONG else 250, 5)
    assert events_in(seeds, has_objects=True) == EVENTS | {"objects", "spilled by its objects"}
