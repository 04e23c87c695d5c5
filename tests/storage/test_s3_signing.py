"""Direct requests are signed as obstore signs its own."""

import calendar
import contextlib
import time
from types import SimpleNamespace

import obstore
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from queuesvc._storage import s3_client, s3_signing
from queuesvc._storage.s3_client import Client


@pytest.fixture
def s3(start_empty_s3):
    return start_empty_s3()


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"SESSION_TOKEN": "a+b/c==", "REGION": "eu-west-1", "SECRET_ACCESS_KEY": "s/+é"},
        {"ENDPOINT_URL": "{}/under/a%20path/"},
        {"VIRTUAL_HOSTED_STYLE_REQUEST": "true"},
    ],
    ids=["plain", "token", "path", "virtual"],
)
def test_headers_equal_those_of_obstore(s3, monkeypatch, settings, method):
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value.format(s3.address))
    client = Client()
    for key in ("a/1.jpg", "dög/50% #1+[x]?~*'(&=).jpg", "a%20b"):
        with contextlib.suppress(Exception):
            client.call(f"s3://bucket/{key}", getattr(obstore, method.lower()))
        target, theirs = s3.latest
        then = calendar.timegm(time.strptime(theirs["x-amz-date"], "%Y%m%dT%H%M%SZ"))
        clock = SimpleNamespace(time=then.__float__, gmtime=time.gmtime, strftime=time.strftime)
        monkeypatch.setattr(s3_signing, "time", clock)
        url, lines = client.signed(method, f"s3://bucket/{key}")
        assert url == s3.address + target
        assert dict(line.split(": ", 1) for line in lines.splitlines()) == {
            name.lower(): value for name, value in theirs.items() if name.lower().startswith(("x-amz", "authorization"))
        }


@pytest.mark.parametrize("endpoint", ["amazon", "https://Store.invalid:443/", "http://[::1]:9000"])
def test_any_key_is_named_or_refused_as_by_obstore(s3, monkeypatch, endpoint):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    if endpoint == "amazon":
        monkeypatch.delenv("AWS_ENDPOINT_URL")  # Signing with fixed keys sends nothing.
    client = Client()
    store = client.call("s3://bucket/", lambda store, key: store)

    def outcome(make_url):
        try:
            return make_url().partition("?")[0]
        except Exception as error:
            return type(error)

    @given(st.text(st.sampled_from("ab/. %+?#\\\n\x7f\udc80é") | st.characters(), max_size=8))
    def check(key):
        theirs = outcome(lambda: obstore.sign(store, "GET", key, s3_client._URL_LASTS))
        assert outcome(lambda: client.signed("GET", f"s3://bucket/{key}")[0]) == theirs

    for key in ("", "a/", "/a", "a//b", "a/./b", "../b", "a\tb"):
        check = example(key)(check)
    check()


@pytest.mark.parametrize("case", ["role", "requester pays"])
def test_obstore_signs_the_url_when_more_than_fixed_keys_is_needed(s3, monkeypatch, tmp_path, case):
    if case == "role":
        s3.grant_role(monkeypatch, tmp_path / "token")
    else:
        monkeypatch.setenv("AWS_REQUEST_PAYER", "true")
    url, lines = Client().signed("GET", "s3://bucket/a.jpg")
    assert ("X-Amz-Signature=" in url, lines) == (True, "")
