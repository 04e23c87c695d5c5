"""Stands in for the distance to an S3 server. It holds each request back, and lets the kernel forward the reply.

A real network costs the daemon's cores nothing, so this neither parses nor copies replies.
"""

import contextlib
import fcntl
import os
import select
import socket
import time
from collections import deque

_REQUEST_BYTES = 1 << 16
_REPLY_BYTES = 1 << 18
_STEP_S = 0.002  # Not waking for every packet saves CPU. This only ever adds to the delay.


def run(listener, target_port, delay_s):
    """Serve until the process is ended."""
    line = _Line(target_port, delay_s)
    line.poll.register(listener, select.EPOLLIN)
    while True:
        time.sleep(_STEP_S)
        ready = [fd for fd, _ in line.poll.poll(line.send_due())]
        for fd in ready:
            line.move(fd)
        # Last, as a new socket may get the number of one that has just been closed.
        if listener.fileno() in ready:
            line.join(listener.accept()[0])


class _Line:
    def __init__(self, target_port, delay_s):
        self.poll = select.epoll()
        self._target_port, self._delay_s = target_port, delay_s
        self._ends = {}
        """By descriptor: its socket, the one that it is joined to, and the pipe if it is the server's."""
        self._held = deque()

    def join(self, client):
        server = socket.create_connection(("127.0.0.1", self._target_port))
        replies = os.pipe()
        fcntl.fcntl(replies[0], fcntl.F_SETPIPE_SZ, _REPLY_BYTES)
        for source, sink, pipe in ((client, server, ()), (server, client, replies)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._ends[source.fileno()] = source, sink, pipe
            self.poll.register(source, select.EPOLLIN)

    def move(self, fd):
        if fd not in self._ends:
            return
        source, sink, pipe = self._ends[fd]
        try:
            is_open = self._forward(source, sink, *pipe) if pipe else self._hold(source, sink)
        except BlockingIOError:
            return
        except OSError:
            is_open = False
        for each in () if is_open else (source, sink):
            for end in self._ends.pop(each.fileno())[2]:
                os.close(end)
            each.close()

    def send_due(self):
        """Returns the time until the next request is due, if there is one."""
        while self._held and self._held[0][0] <= time.monotonic():
            _, server, request = self._held.popleft()
            with contextlib.suppress(OSError):
                server.sendall(request)
        return max(self._held[0][0] - time.monotonic(), 0) if self._held else None

    def _hold(self, client, server):
        request = client.recv(_REQUEST_BYTES, socket.MSG_DONTWAIT)
        self._held.append((time.monotonic() + self._delay_s, server, request))
        return bool(request)

    def _forward(self, server, client, outlet, inlet):
        left = size = os.splice(server.fileno(), inlet, _REPLY_BYTES)
        while left:
            left -= os.splice(outlet, client.fileno(), left)
        return bool(size)
