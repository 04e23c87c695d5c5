"""When a client returns credit."""

import itertools
import threading

import numpy as np
import pytest

from queuesvc._client.prefetcher import Prefetcher
from queuesvc._client.reorder_buffer import Run
from queuesvc._order.sharding import Sharding
from queuesvc._sample.samples import Samples
from queuesvc._wire import messages as wire


class Conversation:
    """A feed, and the link to a daemon that has been asked for two batches."""

    address, heard_at, welcome = "daemon", 0.0, wire.Welcome(0, "", 1, {})

    def __init__(self):
        self.sent, self.numbers = [], itertools.count(2)
        self.feed = Prefetcher(wire.Open(1), Sharding(), 2, threading.RLock())
        self.feed.pieces.replan([Run(0, 1000)])
        self.feed.batch_rows, self.feed.waited_s = 8, 1.0
        self.serve(0.0)
        with self.feed.changed:
            self.feed.hear(self, wire.Opened(1, "train", 1000, 1000, "", [], ""))
        self.serve(0.0)
        self.fetches = [message for message in self.sent if isinstance(message, wire.Fetch)]

    def send(self, message):
        self.sent.append(message)

    def answer(self, credit_due):
        fetch = self.fetches.pop(0)
        samples = Samples(*[np.zeros(fetch.count, np.uint8)] * 3)
        with self.feed.changed:
            self.feed.hear(self, wire.Rows(fetch.id, 1, samples, credit_due))

    def serve(self, now):
        """The messages that are acknowledged."""
        self.sent.clear()
        self.feed.serve([self], self.numbers, now)
        return sum(message.messages for message in self.sent if isinstance(message, wire.Credit))


@pytest.fixture
def talk():
    talk = Conversation()
    talk.answer(credit_due=False)
    assert talk.serve(0.01) == 0
    return talk


def test_credit_that_is_due_goes_at_once_with_what_was_held_back(talk):
    talk.answer(credit_due=True)
    talk.answer(credit_due=False)
    assert talk.serve(0.02) == 3


def test_credit_goes_with_the_next_fetch(talk):
    talk.feed.pieces.drop(4)
    assert talk.serve(0.02) == 1


def test_credit_does_not_wait_for_long(talk):
    assert talk.serve(0.25) == 1
