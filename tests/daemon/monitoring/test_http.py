import base64
import contextlib
import io
import json
import logging
import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from waitress.adjustments import Adjustments
from waitress.parser import HTTPRequestParser

import queuesvc
from queuesvc._base.text import printable
from queuesvc._config.config import load_config
from queuesvc._daemon.monitoring.http import HttpServer, collector_client, server
from queuesvc._daemon.monitoring.http.access import Access
from queuesvc._daemon.monitoring.http.messages import HttpError, Request, Response
from queuesvc._daemon.monitoring.http.server import MAX_CONNECTIONS
from queuesvc._wire.transport import Address
from support import REPO, wait_for
from support.daemons import COMMAND, cli, write_folder
from support.monitoring import BAD_KEY, HOSTILE_DATASET, TOKEN, get, http_port, serve_site, training

BEARER = {"Authorization": b"Bearer " + TOKEN.encode()}
GUARDED = ["/", "/page.js", "/page.css", "/status.json", "/metrics", "/preview.json", "/preview.png"]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with serve_site(tmp_path_factory.mktemp("site"), "--http", "127.0.0.1:0", token=TOKEN) as daemon:
        yield daemon
        assert "Traceback" not in daemon.log
        assert "sésame" not in daemon.log


@pytest.fixture(scope="module")
def port(daemon):
    return http_port(daemon.log)


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def status_of(port):
    return json.loads(get(port, "/status.json", BEARER).body)


def test_health_needs_no_token(port):
    assert [get(port, path, {"Host": "pod"}).body for path in ("/healthz", "/readyz")] == [b"ok\n"] * 2
    assert get(port, "/healthz", method="HEAD").status == 200


@pytest.mark.parametrize("path", GUARDED)
def test_everything_else_needs_it(port, path):
    for headers in ({}, {"Authorization": "Bearer no"}, basic(TOKEN, ""), {"Authorization": "Basic !\xff"}):
        assert get(port, path, headers).status == 401
    assert get(port, path, basic("anyone", TOKEN)).status == 200
    response = get(port, path, BEARER)
    assert response.status == 200
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def verdict_on(access, *headers):
    parser = HTTPRequestParser(Adjustments())
    parser.parse_header("\r\n".join(["GET / HTTP/1.1", *headers, ""]).encode())
    try:
        access.check(Request("/", "", {f"HTTP_{name}": value for name, value in parser.headers.items()}))
    except HttpError as refusal:
        return refusal.response.status
    return 200


@pytest.mark.parametrize(
    ("token", "is_local", "allow_anyone", "headers", "status"),
    [
        (None, False, False, ["Host: localhost"], 403),
        (None, False, True, ["Host: feeder:8080"], 200),
        ("t", False, True, ["Host: feeder"], 401),
        ("t", False, False, ["Host: feeder", "authorization: bearer t"], 200),
        ("t", True, False, ["Authorization: Bearer t", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: image"], 403),
        (None, True, False, ["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"], 200),
        *[(None, True, False, [f"Host: {host}"], 200) for host in ("LocalHost:1", "127.0.0.1", "[::1]:80", "[::1]")],
        *[(None, True, True, [f"Host: {host}"], 403) for host in ("a.test", "localhost.a.test:1", "127.0.0.1.a.test")],
        (None, True, False, ["Host: localhost", "Host: a.test"], 403),
        (None, True, False, ["Host: ipc://a:1"], 403),
    ],
)
def test_who_is_admitted(token, is_local, allow_anyone, headers, status):
    assert verdict_on(Access(token, is_local, allow_anyone, "127.0.0.1"), *headers) == status


def test_off_loopback_only_health_is_served_without_a_token(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("queuesvc"), "handlers", [caplog.handler])
    caplog.set_level("INFO", "queuesvc")
    with contextlib.closing(HttpServer(load_config("unread", {"http": "0.0.0.0:0"}))):
        port = http_port(caplog.text)
        assert get(port, "/healthz").status == 200
        assert {get(port, path).status for path in GUARDED} == {403}
    assert "answers only /healthz and /readyz" in caplog.text


def test_metrics_agree_with_the_status_and_the_manual(daemon, port):
    def scrape():
        families = text_string_to_metric_families(get(port, "/metrics", BEARER).body.decode())
        return {
            (sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples
        }

    with training(daemon.address, "train", 0.05, TOKEN):
        wait_for(lambda: any(key[0] == "queuesvc_stream_waiting_ratio" for key in scrape()))
        names = {key[0] for key in scrape() if key[0].startswith("queuesvc_")}
    wait_for(lambda: not status_of(port)["streams"] and not status_of(port)["queues"]["chunks_at_workers"])
    metrics, status = scrape(), status_of(port)
    assert metrics["queuesvc_samples_computed_total",] == status["samples_computed"] > 0
    assert metrics["queuesvc_cache_hits_total",] == status["cache"]["cache_hits"] > 0
    assert metrics["queuesvc_dataset_records", printable(HOSTILE_DATASET)] == 13
    assert [key[1] for key, value in metrics.items() if key[0] == "queuesvc_bottleneck" and value] == ["idle"]
    manual = (REPO / "docs" / "monitoring.md").read_text()
    assert [name for name in names if f"`{name.removeprefix('queuesvc_')}`" not in manual] == []


def test_the_preview_is_what_a_trainer_gets(daemon, port):
    tiles = json.loads(get(port, "/preview.json?seed=5&position=40&count=3", BEARER).body)["tiles"]
    with queuesvc.connect(daemon.address, token=TOKEN) as client:
        batch = next(client.stream(batch_size=3, seed=5, start=40, dtype="uint8"))
        assert [tile["key"] for tile in tiles] == client.keys("train", batch.indices)
    shown = [Image.open(io.BytesIO(base64.b64decode(tile["image"].partition(",")[2]))) for tile in tiles]
    assert np.array_equal(np.stack(shown), batch.images)


def test_a_bad_record_is_shown_and_listed(port):
    query = "".join(f"%{byte:02x}" for byte in HOSTILE_DATASET.encode())
    tiles = json.loads(get(port, f"/preview.json?count=13&dataset={query}", BEARER).body)["tiles"]
    assert [(tile["key"], tile["problem"]) for tile in tiles if not tile["image"]] == [(BAD_KEY, "bad record")]
    assert wait_for(lambda: status_of(port)["latest_bad_records"])[0]["key"] == BAD_KEY


def test_previews_are_few_at_a_time_and_do_not_sway_the_verdict(port):
    with ThreadPoolExecutor(8) as pool:
        asked = [pool.submit(get, port, f"/preview.json?dataset=slow&count=12&seed={n}", BEARER) for n in range(8)]
        verdicts = set()
        wait_for(lambda: verdicts.add(status_of(port)["verdict"]["bottleneck"]) or all(a.done() for a in asked), 60)
    assert {200, 429} <= {each.result().status for each in asked}
    assert verdicts == {"idle"}


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("count=65", "at most 64"),
        ("position=-1", "position must be at least 0"),
        ("seed=x", "seed must be an integer"),
        (f"seed={10**30}", "seed must be at most"),
        ("recipe=raw", "unknown parameter"),
        ("dataset=trian", "did you mean 'train'"),
    ],
)
def test_a_wrong_preview_is_explained(port, query, words):
    response = get(port, f"/preview.png?{query}", BEARER)
    assert (response.status, response.headers.get_content_type()) == (400, "text/plain")
    assert words in response.body.decode()


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x00\xff nonsense\r\n\r\n", 400),
        (b"POST /healthz HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", 405),
        (b"GET /healthz HTTP/1.1\r\nA: " + b"a" * 40_000 + b"\r\n\r\n", 431),
        (b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * 200 + b"\r\n", 400),
        (b"GET /../status.py HTTP/1.0\r\nAuthorization: Bearer " + TOKEN.encode() + b"\r\n\r\n", 404),
    ],
    ids=range(5),
)
def test_a_malformed_request_is_refused(port, data, status):
    with socket.create_connection(("127.0.0.1", port), 30) as connection:
        connection.sendall(data)
        assert connection.recv(12) == b"HTTP/1.1 %d" % status
        rest = connection.recv(4096)
        assert b"Connection: close" in rest
        assert b"nosniff" in rest


@contextlib.contextmanager
def silent_clients(port, count):
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 30)).sendall(b"GET /heal")
        yield


def test_silent_clients_cost_no_threads_and_keep_nobody_out(daemon, port):
    process = psutil.Process(daemon.process.pid)
    get(port, "/healthz")
    threads, fds = process.num_threads(), process.num_fds()
    with silent_clients(port, 2 * MAX_CONNECTIONS):
        assert get(port, "/healthz").status == 200
        assert process.num_threads() <= threads + 1
        wait_for(lambda: process.num_fds() <= fds + MAX_CONNECTIONS + 2, 5)
    wait_for(lambda: process.num_fds() <= fds)


def test_a_request_that_trickles_in_is_dropped_and_closing_leaves_nothing(monkeypatch):
    monkeypatch.setattr(server, "_REQUEST_S", 0.3)
    threads = set(threading.enumerate())
    with contextlib.closing(server.Server(Address.parse("127.0.0.1:0"))) as http:
        http.start(lambda request: Response(b"ok"))
        address = "127.0.0.1", urlsplit(http.url).port
        with socket.create_connection(address) as connection, pytest.raises(ConnectionError):
            connection.sendall(b"GET /")
            wait_for(lambda: connection.sendall(b"a"), 20)
    wait_for(lambda: set(threading.enumerate()) <= threads)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


def test_a_preview_that_takes_too_long_is_cancelled(monkeypatch):
    class SlowClient(contextlib.nullcontext):
        closed = threading.Event()
        close = closed.set

        def __enter__(self):
            return self

    def job(client):
        assert client.closed.wait(30)
        raise queuesvc.Cancelled

    monkeypatch.setattr(collector_client, "_PREVIEW_S", 0.05)
    monkeypatch.setattr(collector_client, "connect", lambda *arguments, **options: SlowClient())
    with pytest.raises(HttpError, match="took over") as caught:
        collector_client.CollectorClient(None).run_preview(job)
    assert caught.value.response.status == 504


def test_a_busy_port_is_one_clear_error(port, tmp_path):
    result = cli("serve", write_folder(tmp_path, 1, 1), "--bind", "tcp://127.0.0.1:0", "--http", port)
    assert result.returncode == 2
    assert result.stderr.startswith(f"queuesvc: cannot serve HTTP on 127.0.0.1:{port}: Address already in use; stop")
    assert result.stderr.count("\n") == 1


_HELD_DAEMON = """
import os, pathlib, signal, sys, time
from queuesvc._cli.main import main

def hold(*ignored):
    while pathlib.Path("hold").exists():
        time.sleep(0.02)

signal.signal(signal.SIGUSR1, hold)
sys.addaudithook(lambda event, arguments: event == "os.scandir" and hold())
sys.exit(main(sys.argv[1:]))
"""


def test_health_from_indexing_to_a_stuck_loop_to_the_exit(tmp_path):
    write_folder(tmp_path / "data", 1, 2)
    hold, log = tmp_path / "hold", tmp_path / "log"
    hold.touch()
    options = ["--bind", "tcp://127.0.0.1:0", "--http", "0", "--workers", "1", "--recipe", "raw"]
    with log.open("w") as output:
        command = [COMMAND[0], "-c", _HELD_DAEMON, "serve", "data", *options]
        process = subprocess.Popen(command, cwd=tmp_path, stdout=output, stderr=output)
    try:
        wait_for(lambda: "http://" in log.read_text())
        port = http_port(log.read_text())
        assert [get(port, path).status for path in ("/healthz", "/readyz", "/metrics", "/")] == [200, 503, 503, 200]
        assert get(port, "/", {"Host": "rebound.test"}).status == 403
        hold.unlink()
        wait_for(lambda: get(port, "/readyz").status == 200, 200)

        hold.touch()
        os.kill(process.pid, signal.SIGUSR1)
        wait_for(lambda: get(port, "/healthz").status == 503)
        hold.unlink()
        wait_for(lambda: get(port, "/healthz").status == 200)

        with silent_clients(port, 3):
            process.terminate()
            assert process.wait(8) == 0  # Sooner than they would be dropped for their silence.
        assert "Traceback" not in log.read_text()
    finally:
        process.kill()
        process.wait()
