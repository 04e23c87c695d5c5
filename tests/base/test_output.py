"""The buffer in front of standard error."""

import os
import threading

import pytest

from queuesvc._base.output import BufferedOutput
from support import wait_for


@pytest.mark.parametrize("blocking", [True, False])
def test_lines_beyond_the_buffer_are_dropped_whole_and_counted(blocking):
    source, target = os.pipe()
    os.set_blocking(target, blocking)
    output = BufferedOutput(target, max_bytes=100_000)
    lines = [b"line %06d %s\n" % (number, b"." * 90) for number in range(20_000)]
    for line in lines:
        os.write(output.fd, line)
    output.flush(0)
    assert len(lines) - 3000 < output.dropped_lines < len(lines)

    kept = []
    threading.Thread(target=lambda: kept.extend(os.fdopen(source, "rb")), daemon=True).start()
    output.flush(60)
    os.write(output.fd, lines[-1])
    wait_for(lambda: len(kept) + output.dropped_lines == len(lines) + 1)
    assert set(kept) <= set(lines)
    assert kept == sorted(kept)
    assert kept[-1] == lines[-1]
    os.close(target)


def test_closed_reader_only_drops_lines():
    source, target = os.pipe()
    os.close(source)
    output = BufferedOutput(target)
    os.write(output.fd, b"one\ntwo\n")
    wait_for(lambda: output.dropped_lines == 2)
    os.close(target)
