"""When a client returns credit, and which replica it fetches from. No sockets."""

import itertools
import threading

import numpy as np
import pytest

from queuesvc._client.prefetcher import Prefetcher
from queuesvc._client.reorder_buffer import ReceivedRows, ReorderBuffer
from queuesvc._order.sharding import Span
from queuesvc._wire import messages as wire


class Conversation:
    """A prefetcher, and the connection to a daemon that has been asked for two batches."""

    address, heard_at, welcome = "daemon", 0.0, wire.Welcome(0, "", 1, {})

    def __init__(self):
        self.sent, self.request_ids = [], itertools.count(2)
        self.prefetcher = Prefetcher(wire.Open(1), 2, threading.RLock())
        self.prefetcher.buffer = ReorderBuffer([Span(0, 1000)])
        self.prefetcher.batch_rows, self.prefetcher.waited_s = 8, 1.0
        self.serve(0.0)
        with self.prefetcher.changed:
            self.prefetcher.handle(self, wire.Opened(1, "train", 1000, 1000, "", [], ""))
        self.serve(0.0)
        self.fetches = [message for message in self.sent if isinstance(message, wire.Fetch)]

    def send(self, message):
        self.sent.append(message)

    def answer(self, credit_due):
        fetch = self.fetches.pop(0)
        samples = wire.WireSamples(*[np.zeros(fetch.count, np.uint8)] * 3)
        with self.prefetcher.changed:
            self.prefetcher.handle(self, ReceivedRows(fetch.id, 1, credit_due, samples.unpacked()))

    def serve(self, now):
        """The messages that are acknowledged."""
        self.sent.clear()
        self.prefetcher.send_requests([self], self.request_ids, now)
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
    talk.prefetcher.buffer.drop(4)
    assert talk.serve(0.02) == 1


def test_credit_does_not_wait_for_long(talk):
    assert talk.serve(0.25) == 1


def test_new_replica_is_used_after_the_only_one_has_been_stuck_for_hours(talk):
    for second in range(1, 4000):
        talk.serve(float(second))
    (stuck,) = talk.prefetcher.replicas.values()
    assert stuck.rows / stuck.busy_s == 0 < stuck.rows

    other = Conversation()
    other.heard_at = 4000.0
    talk.prefetcher.send_requests([talk, other], talk.request_ids, 4000.0)
    with talk.prefetcher.changed:
        talk.prefetcher.handle(other, talk.prefetcher.opened)
    other.sent.clear()
    talk.prefetcher.send_requests([talk, other], talk.request_ids, 4000.1)
    assert any(isinstance(message, wire.Fetch) for message in other.sent)


@pytest.mark.parametrize(("code", "is_reopened"), [("unavailable", True), ("config", False)])
def test_replica_that_was_unavailable_is_tried_again_while_another_sends_rows(talk, code, is_reopened):
    other = Conversation()

    def opens_at_other(now):
        other.sent.clear()
        talk.heard_at = now
        talk.answer(credit_due=False)
        talk.prefetcher.send_requests([talk, other], talk.request_ids, now)
        return any(isinstance(message, wire.Open) for message in other.sent)

    talk.prefetcher.send_requests([talk, other], talk.request_ids, 0.1)
    with talk.prefetcher.changed:
        talk.prefetcher.handle(other, wire.Failure(code, "it failed", 1))
    assert not opens_at_other(1.0)
    assert opens_at_other(6.0) == is_reopened
