"""Collating rows into a batch. No sockets."""

import numpy as np

from queuesvc._client.collation import Collator
from queuesvc._sample.parts import Arrays
from queuesvc._sample.samples import Samples
from queuesvc._sample.targets import part_types


def test_masks_have_their_own_batchs_size_while_an_abandoned_batch_is_being_collated():
    def batch(side):
        parts = {"image": Arrays(np.ones((1, side, side, 3), np.float32))}
        parts["segmentation"] = Arrays(np.ones((1, side, side), np.uint8))
        return collator.batch([Samples(np.zeros(1, np.int64), np.zeros(1, np.int32), parts)], np.arange(1), 1)

    def allocate_during_another_batch(shape, dtype):
        collator.allocate_with(np.empty)
        batch(9)
        return np.empty(shape, dtype)

    collator = Collator.checked("float32", "NHWC", True)
    collator.images.max_bytes, collator.targets.part_types = 1 << 20, part_types(["segmentation"])
    collator.allocate_with(allocate_during_another_batch)
    assert batch(4).parts["segmentation"].shape == (1, 4, 4)
