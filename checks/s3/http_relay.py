"""An HTTP relay that makes a good S3 server look like a failing one."""

import asyncio
import contextlib
import random
import re
import threading
from collections import Counter

_BUSY = b"<Error><Code>SlowDown</Code></Error>"


class HttpRelay:
    """`faults` gives the share of requests that are "busy", "cut" or "stall"."""

    def __init__(self, target_port, faults):
        self._target_port, self._faults = target_port, faults
        self._random = random.Random(0)
        self.counts = Counter()
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))

    def __enter__(self):
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connection, "127.0.0.1", 0, backlog=512)
        self.port = server.sockets[0].getsockname()[1]
        self._ready.set()
        await self._stop.wait()
        server.close()

    async def _connection(self, requests, client):
        replies, server = await asyncio.open_connection("127.0.0.1", self._target_port, limit=2**22)
        with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while await self._exchange(requests, client, replies, server):
                await client.drain()
        client.close()
        server.close()

    async def _exchange(self, requests, client, replies, server):
        """One request, which has no body. False ends the connection."""
        request = await requests.readuntil(b"\r\n\r\n")
        has_body = not request.startswith(b"HEAD")
        (fate,) = self._random.choices(
            [*self._faults, "passed"], [*self._faults.values(), 1 - sum(self._faults.values())]
        )
        self.counts[fate] += 1
        if fate == "busy":
            client.write(b"HTTP/1.1 503 Slow Down\r\nContent-Length: %d\r\n\r\n%s" % (len(_BUSY), _BUSY * has_body))
            return True
        server.write(request)
        head = await replies.readuntil(b"\r\n\r\n")
        body = await _body(replies, head) if has_body else b""
        client.write(head)
        client.write(body if fate == "passed" else body[: len(body) // 2])
        if fate == "stall" and body:
            await requests.read()
        return fate == "passed"


async def _body(replies, head):
    if length := re.search(rb"(?im)^content-length: *(\d+)", head):
        return await replies.readexactly(int(length[1]))
    body, size = b"", None
    while size != 0:
        line = await replies.readline()
        size = int(line, 16)
        body += line + await replies.readexactly(size + 2)
    return body
