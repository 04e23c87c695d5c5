"""Reads from S3 that are in flight together without threads, and the threads that take over when they fail."""

import itertools
import logging
import shutil
import socket
import ssl
import threading
import time

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

import queuesvc
from queuesvc._base.errors import BadRecord
from queuesvc._base.limits import Limits
from queuesvc._storage import exchanges
from queuesvc._storage.exchanges import Connections, Exchange
from queuesvc._storage.s3_client import read_timeout_s
from queuesvc_workers.runtime.read_ahead import ReadAhead
from support import wait_for
from support.daemons import Served, digest, write_folder
from support.sources import make_files

NAMES = ["a/1.jpg", "a/50% #1+[x]?.jpg", "a/a%20b.jpg", *(f"b/{number:02}.jpg" for number in range(36)), "é/3.png"]


@pytest.fixture
def start_s3(start_empty_s3, root):
    make_files(root, *NAMES)
    (root / NAMES[0]).write_bytes(bytes(range(256)) * 20_000)

    def start(tls=None):
        server = start_empty_s3(tls)
        server.upload(root, "set/")
        return server

    return start


@pytest.fixture
def s3(start_s3):
    return start_s3()


class Reads(ReadAhead):
    """Notes the records for which a thread was needed."""

    def __init__(self, source, method="read"):
        self.by_threads, self.size = set(), source.size

        def read(index):
            if threading.current_thread() is not threading.main_thread():
                self.by_threads.add(index)
            return getattr(source, method)(index)

        super().__init__(read, source.is_remote)

    def all(self):
        self.expect(range(self.size))
        return [self.take(index) for index in range(self.size)]


def plainly(source):
    return [source.read(index) for index in range(source.size)]


@pytest.mark.parametrize("path", ["s3://bucket/set", "s3://bucket/all.zip", "urls.txt"])
def test_same_records_and_stamps_with_no_thread(opener, s3, root, tmp_path, path):
    shutil.make_archive(tmp_path / "up/all", "zip", root)
    s3.upload(tmp_path / "up", "")
    (tmp_path / "urls.txt").write_text("".join(f"s3://bucket/set/{name}\n" for name in NAMES[2:]))
    source = opener(path)
    reads, stamps = Reads(source), Reads(source, "stamp")
    assert reads.all() == reads.all() == plainly(source)
    assert len(s3.direct) == 2 * source.size
    assert len(set(s3.direct)) <= source.size, "connections are used again"
    assert stamps.all() == [record.stamp for record in plainly(source)]
    assert not reads.by_threads | stamps.by_threads


def test_whatever_may_wait_for_a_local_disk_is_left_to_threads(opener, s3, root, tmp_path):
    def remote(path, **options):
        source = opener(path, **options)
        return [source.is_remote(index) for index in range(source.size)]

    shutil.make_archive(tmp_path / "up/shard", "gztar", root / "b")
    s3.upload(tmp_path / "up", "")
    (tmp_path / "mixed.txt").write_text(f"s3://bucket/set/b/00.jpg\n{root}/b/01.jpg\ns3://bucket/set/b/02.jpg\n")
    assert not any(remote(root) + remote("s3://bucket/shard.tar.gz"))
    assert remote("mixed.txt") == [True, False, True]
    assert remote("s3://bucket/set/b", keep_copy=100) == [False] * 2 + [True] * 34


def test_requests_are_in_flight_together(opener, s3):
    source = opener("s3://bucket/set")
    expected, reads, together = plainly(source), Reads(source), threading.Barrier(source.size)

    def no_fault_once_all_have_come():
        together.wait(30)

    s3.faults = iter(no_fault_once_all_have_come, "never")
    assert (reads.all(), reads.by_threads) == (expected, set())


def test_many_replies_are_kept_in_hand_though_fewer_requests_are_in_flight(opener, s3):
    s3.objects |= {f"many/a/{number:03}.jpg": b"%d" % number for number in range(500)}
    reads, go = Reads(opener("s3://bucket/many")), threading.Event()
    s3.faults = iter(lambda: go.wait(30) and None, "never")
    wait_for(lambda: reads.expect(range(500)) or len(s3.direct) >= 192)
    reads.expect(range(500))
    go.set()
    wait_for(lambda: reads.expect(range(500)) or len(s3.direct) >= 384)
    assert (len(s3.direct), reads.runs_low) == (384, False)
    assert [reads.take(number).data for number in range(48)] == [b"%d" % number for number in range(48)]
    assert reads.runs_low
    reads.take(48)
    wait_for(lambda: reads.expect(range(49, 384)) or not reads._errands.unfinished)
    reads.expect(range(499, 0, -1))
    assert [reads.take(number).data for number in range(499, 307, -1)] == [b"%d" % n for n in range(499, 307, -1)]
    assert (reads.is_empty, len(set(s3.direct)), reads.by_threads) == (True, 192, set())


def test_fixed_keys_need_no_thread_where_signed_urls_are_refused(opener, s3):
    source = opener("s3://bucket/set")
    s3.takes_signed_urls, reads = False, Reads(source)
    assert (reads.all(), reads.by_threads) == (plainly(source), set())


def test_read_that_needs_a_second_request_gets_it(opener, s3):
    source = opener("s3://bucket/set")
    source.checked_read = lambda index: source.stamp(index) and source.read(index)
    expected, reads = plainly(source), Reads(source, "checked_read")
    assert (reads.all(), reads.by_threads, len(s3.direct)) == (expected, set(), 2 * source.size)


def test_reply_that_was_never_taken_is_not_served_later(opener, s3):
    reads = Reads(opener("s3://bucket/set"))
    reads.all()
    s3.requests.clear()
    reads.expect([1, 2])
    wait_for(lambda: len(s3.requests) == 2)
    reads.rest()
    s3.objects["set/" + NAMES[1]] = b"different"
    assert [record.data for record in reads.all()] == [s3.objects["set/" + name] for name in NAMES]


@pytest.mark.parametrize("fault", ["busy", "cut", "drop", "stall"])
def test_thread_takes_over_a_request_that_fails(opener, s3, monkeypatch, fault):
    if fault == "stall":
        monkeypatch.setenv("AWS_READ_TIMEOUT", "500ms")
    source = opener("s3://bucket/set")
    expected, reads = plainly(source), Reads(source)
    s3.faults = iter([None, fault, fault, None, fault])
    assert reads.all() == expected
    assert len(reads.by_threads) >= 2


def test_one_outage_of_many_requests_starts_no_pause(opener, s3, monkeypatch, tmp_path):
    s3.grant_role(monkeypatch, tmp_path / "token")
    source = opener("s3://bucket/set")
    s3.takes_signed_urls, reads = False, Reads(source)
    expected = reads.all()
    s3.takes_signed_urls, reads.by_threads = True, set()
    assert (reads.all(), reads.by_threads) == (expected, set())


@pytest.mark.parametrize(("text", "seconds"), [("5s", 5), ("100ms", 0.1), ("1m 30s", 90), ("2 minutes", 120)])
def test_patience_is_the_read_timeout(monkeypatch, text, seconds):
    monkeypatch.setenv("AWS_READ_TIMEOUT", text)
    assert read_timeout_s() == seconds


def test_name_that_is_slow_to_fail_is_looked_up_once_while_threads_read(opener, s3, monkeypatch):
    source, lookups, over = opener("s3://bucket/set"), [], threading.Event()

    def look_up(*arguments, **options):
        lookups.append(arguments)
        over.wait(60)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    assert Reads(source).all() == plainly(source)
    over.set()
    assert len(lookups) == 1


def test_address_is_passed_over_once_it_has_refused_and_not_after_a_cancel(s3, monkeypatch):
    def problem(cancel=False):
        connections.start(exchange := Exchange("GET", "http://store.invalid/bucket/set/a/1.jpg", "", 10**7, 30))
        if cancel:
            connections.cancel(exchange)
        wait_for(lambda: connections.advance(0.1) or exchange.is_over)
        return exchange.problem

    s3.key, s3.keeps_alive, connections = None, False, Connections()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        found = [(socket.AF_INET, 0, 0, "", address) for address in (deaf.getsockname(), s3.server_address)]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **options: found)
        assert "refused" in wait_for(problem)
        assert problem(cancel=True)
        assert not any(problem() for _ in range(12))


def test_server_that_hangs_up_after_each_reply_needs_no_thread(opener, s3):
    source = opener("s3://bucket/set")
    s3.keeps_alive, reads = False, Reads(source)
    assert reads.all() == reads.all() == plainly(source)
    assert not reads.by_threads


def test_whole_object_is_not_taken_for_a_range(opener, s3, root, tmp_path):
    shutil.make_archive(tmp_path / "up/all", "zip", root)
    s3.upload(tmp_path / "up", "")
    source = opener("s3://bucket/all.zip")
    expected, reads = plainly(source), Reads(source)
    s3.faults = iter(["whole"] * 3)
    assert reads.all() == expected
    assert len(reads.by_threads) >= 2


def test_bad_records_are_named_as_on_the_plain_path(opener, s3):
    opener.limits = Limits(max_image_bytes=1000)
    reads = Reads(opener("s3://bucket/set"))
    del s3.objects["set/" + NAMES[1]]
    reads.expect(range(3))
    for index, message in enumerate(["max_image_bytes", "no such object"]):
        with pytest.raises(BadRecord, match=message):
            reads.take(index)
    assert reads.take(2).data == NAMES[2].encode()


def test_bucket_that_refuses_signed_urls_is_not_asked_again_and_again(opener, s3, caplog, monkeypatch, tmp_path):
    s3.grant_role(monkeypatch, tmp_path / "token")
    monkeypatch.setattr(logging.getLogger("queuesvc"), "propagate", True)
    caplog.set_level(logging.INFO, "queuesvc")
    source = opener("s3://bucket/set")
    s3.takes_signed_urls, reads = False, Reads(source)
    expected = plainly(source)
    assert all(reads.all() == expected for _ in range(6))
    assert len(s3.direct) == 4 * source.size
    assert caplog.text.count("403") == 1
    assert "Signature" not in caplog.text


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY", "AWS_PROXY_URL"])
def test_no_request_goes_round_a_proxy(opener, s3, monkeypatch, variable):
    monkeypatch.setenv(variable, s3.address)  # The mock takes a proxy's requests too.
    source = opener("s3://bucket/set")
    assert Reads(source).all() == plainly(source)
    assert not s3.direct


def test_public_bucket_is_read_with_no_credentials(opener, s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "True")
    s3.key = None
    source = opener("s3://bucket/set")
    reads = Reads(source)
    assert (reads.all(), reads.by_threads, s3.signed_urls) == (plainly(source), set(), [])
    assert not any(method == "PUT" for method, _, _ in s3.requests), "the metadata service is not asked"


def test_renewed_credentials_sign_the_next_request(opener, s3, monkeypatch, tmp_path):
    s3.issue_key("first", monkeypatch, tmp_path / "credentials")
    source = opener("s3://bucket/set")
    expected, reads = plainly(source), Reads(source)
    s3.issue_key("second", monkeypatch, tmp_path / "credentials")
    reads.expect([0])
    assert (reads.take(0), reads.by_threads) == (expected[0], {0})
    assert (reads.all(), reads.by_threads) == (expected, {0})


@pytest.fixture
def secure_s3(start_s3, monkeypatch, tmp_path):
    """Starts a server whose certificate is for `name`, from an authority that the client may or may not know."""

    def start(name="127.0.0.1", trusted=True):
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        return start_s3(context)

    exchanges._tls.cache_clear()
    yield start
    exchanges._tls.cache_clear()


def test_server_that_wants_a_handshake_for_each_request_is_left_to_threads(opener, secure_s3):
    s3 = secure_s3()
    source = opener("s3://bucket/set")
    s3.keeps_alive, reads = False, Reads(source)
    for index in range(1, 8):
        reads.expect([index])
        assert reads.take(index) == source.read(index)
    assert reads.by_threads == {5, 6, 7}


def test_https(opener, secure_s3):
    secure_s3()
    source = opener("s3://bucket/set")
    reads = Reads(source)
    assert reads.all() == reads.all() == plainly(source)
    assert not reads.by_threads


@pytest.mark.parametrize("certificate", [{"name": "other.invalid"}, {"trusted": False}])
def test_nothing_is_sent_to_a_server_with_the_wrong_certificate(secure_s3, certificate):
    s3, connections = secure_s3(**certificate), Connections()
    connections.start(exchange := Exchange("GET", f"{s3.address}/bucket/set/a/1.jpg", "", 100, 30))
    wait_for(lambda: connections.advance(0.1) or exchange.is_over)
    assert "CERTIFICATE_VERIFY_FAILED" in exchange.problem
    assert not s3.requests


def test_daemon_gives_the_same_bytes_as_from_disk_through_faults(s3, tmp_path):
    s3.upload(write_folder(tmp_path / "pictures", per_class=40), "pictures/")

    def two_epochs(source, faults=()):
        with Served(source, "--workers", 1, "--size", 16) as daemon, queuesvc.connect(daemon.address) as client:
            s3.faults = iter(faults)
            return digest(client.stream(batch_size=30, epochs=2))

    faults = itertools.cycle(["busy", *[None] * 9, "cut", *[None] * 9])
    assert two_epochs("s3://bucket/pictures", faults) == two_epochs(tmp_path / "pictures")
    assert s3.direct


def test_worker_that_waits_for_s3_is_given_four_chunks(s3, tmp_path):
    s3.upload(write_folder(tmp_path / "pictures", per_class=40), "pictures/")
    with (
        Served("s3://bucket/pictures", "--workers", 1, "--size", 16, "--cache", 0) as daemon,
        queuesvc.connect(daemon.address) as client,
        client.stream(batch_size=30, prefetch=16) as stream,
    ):
        s3.faults = iter(lambda: time.sleep(0.1), "never")  # Only a delay.
        wait_for(lambda: next(stream) and client.status()["workers"][0]["chunks"] == 4)


def fed(reply, cuts=(), method="GET"):
    exchange = Exchange(method, "http://store.invalid/key", "", 100, 30)
    for start, stop in itertools.pairwise([0, *sorted(cuts), len(reply)]):
        exchange.take_in(memoryview(reply)[start:stop])
    return exchange


@given(st.binary(max_size=30), st.data())
def test_reply_may_arrive_in_any_pieces(body, data):
    reply = b'HTTP/1.1 200 OK\r\nETag:  "x"\r\ncontent-LENGTH: %d\r\n\r\n%s' % (len(body), body)
    exchange = fed(reply, data.draw(st.sets(st.integers(1, len(reply) - 1))))
    assert (exchange.is_over, exchange.body, exchange.headers["etag"]) == (True, body, '"x"')
    assert not fed(reply[:-1]).is_over


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b"HTTP/1.1 307 Moved\r\nContent-Length: 0\r\n\r\n", "307"),
        (b"HTTP/1.1 200 OK\r\n\r\nabc", "no length"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: -3\r\n\r\n", "no length"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n", "no length"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nabcd", "longer"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 101\r\n\r\n", "too large"),
        (b"x" * 20_000, "do not end"),
    ],
    ids=range(7),
)
def test_anything_but_a_plain_success_is_left_to_the_full_client(reply, message):
    with pytest.raises(ConnectionError, match=message):
        fed(reply)


def test_reply_to_head_has_no_body():
    assert fed(b"HTTP/1.1 200 OK\r\nContent-Length: 5000\r\n\r\n", method="HEAD").is_over
