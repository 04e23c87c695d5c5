"""Tokens, keys, limits and peers that do not speak the protocol."""

import shutil

import msgpack
import numpy as np
import psutil
import pytest
import zmq

import queuesvc
from queuesvc import AuthError, ConfigError
from queuesvc._config.config import load_config
from queuesvc._daemon.listener import check_access
from support import wait_for
from support.daemons import Served, cli, digest

TOKEN = "correct horse battery"
LIMITS = "--max-streams", 2, "--max-steps", 3, "--max-request-bytes", "100kB", "--max-batch-bytes", "10MB"


@pytest.fixture(scope="module")
def guarded(folder):
    with Served(folder, "--workers", 1, "--size", 16, *LIMITS, env={"QUEUESVC_TOKEN": TOKEN}) as daemon:
        yield daemon


@pytest.fixture
def raw(guarded):
    """Sends one message as another language's client would, and gives the header and frames of the reply."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 30_000
        socket.connect(guarded.address)

        def ask(header, *frames):
            packed = msgpack.packb({"version": 1, "token": TOKEN} | header) if isinstance(header, dict) else header
            socket.send_multipart([packed, *frames])
            while (reply := msgpack.unpackb((frames := socket.recv_multipart())[0]))["kind"] == "progress":
                pass
            return reply, frames

        yield ask


@pytest.mark.parametrize("token", [None, "wrong", TOKEN + " ", "é"])
def test_wrong_token_is_an_auth_error_not_a_wait(guarded, token):
    with pytest.raises(AuthError, match="token"):
        queuesvc.connect(guarded.address, token=token, timeout_s=1000)


def test_token_comes_from_the_variable_and_is_never_shown(guarded, monkeypatch):
    monkeypatch.setenv("QUEUESVC_TOKEN", TOKEN)
    with queuesvc.connect(guarded.address) as client:
        shown = [guarded.log, client.status(), repr(load_config("x", {}))]
    for child in psutil.Process(guarded.process.pid).children():
        shown += [child.cmdline(), child.environ()]
    assert TOKEN not in str(shown)


def test_every_message_needs_the_token(raw):
    assert raw({"kind": "hello", "id": 1})[0]["kind"] == "welcome"
    assert raw({"kind": "labels", "id": 2, "token": None})[0]["code"] == "auth"


def test_client_written_from_the_protocol_page_gets_the_same_batch(guarded, raw):
    assert raw({"kind": "open", "id": 1, "seed": 5})[0]["shape"] == [16, 16, 3]
    reply, frames = raw({"kind": "fetch", "id": 2, "stream": 1, "first": 3, "count": 1})
    pixels, scale, offset, labels = (
        np.frombuffer(frames[array["frame"]], array["dtype"]).reshape(array["shape"])
        for array in map(reply["samples"].get, ("pixels", "scale", "offset", "labels"))
    )
    with queuesvc.connect(guarded.address, token=TOKEN) as client:
        expected = next(client.stream(batch_size=1, seed=5, start=3))
    assert digest([(pixels * scale[:, None, None] + offset[:, None, None], labels)]) == digest([expected])


@pytest.mark.parametrize(
    ("message", "code", "text"),
    [
        ([b""], "protocol", "not msgpack"),
        ([b"\x80\x04\x95 a pickle"], "protocol", "not msgpack"),
        ([{"kind": "hello", "id": 1, "version": 2}], "protocol", "version 2"),
        ([{"kind": "open", "id": 1, "seed": "x"}], "protocol", "seed"),
        ([{"kind": "hello", "id": 1}, bytes(150_000)], "protocol", "max_request_bytes"),
        ([{"kind": "open", "id": 1, "stride": 0}], "config", "world_size"),
        ([{"kind": "open", "id": 1, "recipe": [{"op": "python", "call": "os:abort"}]}], "config", "python step"),
        ([{"kind": "open", "id": 1, "dataset": "/etc"}], "config", "unknown dataset"),
        ([{"kind": "fetch", "id": 1, "stream": 8, "first": 0, "count": 1}], "unknown_stream", "not open"),
    ],
)
def test_bad_message_gets_a_clear_error_and_the_daemon_goes_on(raw, message, code, text):
    reply, _ = raw(*message)
    assert (reply["kind"], reply["code"]) == ("failure", code)
    assert text in reply["message"]
    assert raw({"kind": "describe", "id": 2})[0]["size"] == 21


def test_limits_are_refused_by_name(guarded):
    with queuesvc.connect(guarded.address, token=TOKEN) as client:
        wait_for(lambda: not client.status()["streams"])
        for options, limit in [
            ({"recipe": [{"op": "flip"}] * 4}, "max_steps"),
            ({"indices": [0] * 30_000}, "max_request_bytes"),
            ({"batch_size": 4000}, "max_batch_bytes"),
            ({"batch_size": 4000, "recipe": "raw"}, "max_batch_bytes"),
        ]:
            with pytest.raises(ConfigError, match=limit), client.stream(**{"batch_size": 1} | options) as stream:
                next(stream)
        too_many = pytest.raises(queuesvc.Unavailable, match="max_streams")
        with client.stream(batch_size=1), client.stream(batch_size=1), too_many:
            client.stream(batch_size=1)


def test_curve_admits_only_the_right_keys(folder, guarded, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    assert [cli("keygen", keys).returncode for keys in (ours, theirs, ours)] == [0, 0, 2]
    assert [path.stat().st_mode & 0o777 for path in ours.glob("*_secret")] == [0o600] * 2
    stranger = shutil.copytree(theirs, tmp_path / "stranger")
    shutil.copy(ours / "server.key", stranger)
    with Served(folder, "--workers", 1, "--size", 16, "--keys", ours) as daemon:
        for keys, message in [(None, "uses keys"), (theirs, "another key"), (stranger, "does not admit")]:
            with pytest.raises(AuthError, match=message):
                queuesvc.connect(daemon.address, keys=keys, timeout_s=1000)
        with (
            queuesvc.connect(daemon.address, keys=ours) as secret,
            queuesvc.connect(guarded.address, token=TOKEN) as plain,
        ):
            assert digest(secret.stream(batch_size=7, epochs=2)) == digest(plain.stream(batch_size=7, epochs=2))
    with pytest.raises(AuthError, match="does not use keys"):
        queuesvc.connect(guarded.address, keys=ours, timeout_s=1000)
    with pytest.raises(ConfigError, match=r"client\.key_secret"):
        queuesvc.connect(guarded.address, keys=tmp_path)


@pytest.mark.parametrize("bind", ["tcp://0.0.0.0:0", "tcp://*:0", "tcp://[::]:0", "tcp://127.0.0.1.example:0"])
def test_address_beyond_loopback_needs_a_guard(bind):
    with pytest.raises(ConfigError, match=r"QUEUESVC_TOKEN.*--keys.*--allow-anyone"):
        check_access(load_config("data", {"bind": bind}))
    for guard in ({"token": "t"}, {"keys": "k"}, {"allow_anyone": True}):
        check_access(load_config("data", {"bind": bind} | guard))
