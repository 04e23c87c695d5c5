from collections import Counter

import pytest

from support.simulation import World


@pytest.mark.parametrize("hundred", range(20))
def test_every_position_is_delivered_once_in_order_within_the_memory_bound(hundred):
    seen = Counter()
    for seed in range(hundred * 100, hundred * 100 + 100):
        try:
            world = World(seed)
            world.run()
        except Exception as error:
            error.add_note(f"in the schedule of seed {seed}")
            raise
        seen += world.seen
    assert set(seen) == {"Assign", "Send", "Fail", "Cancel", "Kill", "spare used", "unreaped"}
