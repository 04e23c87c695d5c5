"""TensorFlow 1's queues, runners, producers and batchers, with no graph or session.

Where the original takes a tensor that has a new value at each run, these take an iterable, and each queue is one.
Producers and batchers start their own threads, which end when the queue is closed or dropped, or at exit.
A producer's error reaches the consumer as that error, after the elements that were queued before it.
"""

from queuesvc.toolbox._queues.bounded import FIFOQueue, RandomShuffleQueue
from queuesvc.toolbox._queues.data_set import DataSet
from queuesvc.toolbox._queues.inputs import (
    batch,
    batch_join,
    prefetch_queue,
    range_input_producer,
    shuffle_batch,
    shuffle_batch_join,
    string_input_producer,
)
from queuesvc.toolbox._queues.runners import Coordinator, QueueRunner, add_queue_runner, start_queue_runners

__all__ = [
    "Coordinator",
    "DataSet",
    "FIFOQueue",
    "QueueRunner",
    "RandomShuffleQueue",
    "add_queue_runner",
    "batch",
    "batch_join",
    "prefetch_queue",
    "range_input_producer",
    "shuffle_batch",
    "shuffle_batch_join",
    "start_queue_runners",
    "string_input_producer",
]
