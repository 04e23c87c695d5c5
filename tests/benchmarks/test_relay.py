import contextlib
import random
import socket
import socketserver
import threading
import time

import pytest

from benchmarks.relay import Relay


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            while data := self.request.recv(1 << 16):
                self.request.sendall(data)


@pytest.fixture
def echo():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"tcp://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def dial(relay):
    return socket.create_connection(("127.0.0.1", int(relay.address.rpartition(":")[2])), timeout=30)


def read_to_end(connection):
    data = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while piece := connection.recv(1 << 16):
            data += piece
    return bytes(data)


def ping(connection):
    connection.sendall(b"?")
    assert connection.recv(1) == b"?"


def test_every_byte_arrives_in_order_and_no_sooner_than_the_delay(echo):
    message = random.Random(0).randbytes(3_000_000)
    with Relay(echo, delay_s=0.02) as relay, dial(relay) as connection:
        start = time.monotonic()
        ping(connection)
        assert time.monotonic() - start >= 0.04
        connection.sendall(message)
        connection.shutdown(socket.SHUT_WR)
        assert read_to_end(connection) == message


@pytest.mark.parametrize("requests", [False, True])
def test_a_cut_lands_inside_a_message_and_spares_later_connections(echo, requests):
    with Relay(echo) as relay:
        with dial(relay) as connection:
            ping(connection)
            assert relay.cut(after_bytes=4, requests=requests) == 1
            connection.sendall(b"0123456789")
            assert read_to_end(connection) in ((b"", b"0123") if requests else (b"0123",))
        with dial(relay) as connection:
            ping(connection)


def test_closing_ends_connections_and_threads(echo):
    relay = Relay(echo)
    with dial(relay) as connection:
        ping(connection)
        relay.close()
        relay.close()
        assert read_to_end(connection) == b""
    assert not [thread for thread in threading.enumerate() if thread.name == "relay"]


def test_a_target_that_is_down_closes_the_connection():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with Relay(f"tcp://127.0.0.1:{unused.getsockname()[1]}") as relay, dial(relay) as connection:
            assert read_to_end(connection) == b""
