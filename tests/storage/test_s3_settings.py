"""Each documented way to reach a bucket. The mock stands in for the metadata service and for STS too."""

import json
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import trustme

from queuesvc._base.errors import ConfigError, StorageError
from queuesvc._storage import s3_client, s3_settings
from queuesvc._storage.s3 import S3Objects

OBJECT = "s3://bucket/set/a/1.jpg"
REQUESTS = {
    "GET": (lambda store: store.read(OBJECT, 100)[0], b"pixels"),
    "GET of a range": (lambda store: store.read_range(OBJECT, 1, 3)[0], b"ixe"),
    "HEAD": (lambda store: store.stat(OBJECT)[0], 6),
    "LIST": (lambda store: store.children("s3://bucket/set/"), ["a/"]),
    "LIST of a tree": (lambda store: store.version("s3://bucket/set/**") > 0, True),
    "LIST of one": (lambda store: store.present("s3://bucket/set/"), True),
}


@pytest.fixture
def s3(start_empty_s3):
    server = start_empty_s3()
    server.objects["set/a/1.jpg"] = b"pixels"
    return server


@pytest.fixture
def use_config(s3, monkeypatch, tmp_path):
    """Takes the keys out of the environment, and gives `~/.aws/config` this text."""

    def use(text, profile=None):
        s3.issue_key("the-key", monkeypatch, tmp_path / "credentials", "source")
        (tmp_path / "config").write_text(text)
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", s3.address)
        if profile:
            monkeypatch.setenv("AWS_PROFILE", profile)

    return use


def read(store=None):
    return (store or S3Objects()).read(OBJECT, 100)[0]


@pytest.mark.parametrize("kind", REQUESTS)
def test_every_kind_of_request_renews_an_expired_token(s3, monkeypatch, tmp_path, kind):
    s3.issue_key("old", monkeypatch, tmp_path / "credentials")
    read(store := S3Objects())
    s3.expired_keys.add("old")
    s3.issue_key("new", monkeypatch, tmp_path / "credentials")
    request, expected = REQUESTS[kind]
    assert request(store) == expected
    assert s3.latest[1]["X-Amz-Security-Token"] == "token-of-new"


def test_many_threads_go_on_through_renewals(s3, monkeypatch, tmp_path):
    monkeypatch.setattr(s3_settings, "_KEYS_TTL", timedelta(0))  # obstore then calls into Python for each request.
    store = S3Objects()
    with ThreadPoolExecutor(32) as pool:
        for key in ("old", "new"):
            s3.issue_key(key, monkeypatch, tmp_path / "credentials")
            assert set(pool.map(read, [store] * 64)) == {b"pixels"}
            s3.expired_keys.add(key)


def test_expired_token_is_a_storage_error_until_the_file_has_a_new_one(s3, monkeypatch, tmp_path):
    s3.issue_key("old", monkeypatch, tmp_path / "credentials")
    read(store := S3Objects())
    s3.expired_keys.add("old")
    with pytest.raises(StorageError, match="expired token"):
        store.stat(OBJECT)
    (tmp_path / "credentials").write_text("[defa")
    with pytest.raises(StorageError, match="not a valid AWS settings file"):
        store.stat(OBJECT)
    s3.issue_key("new", monkeypatch, tmp_path / "credentials")
    assert store.stat(OBJECT)[0] == 6


def test_named_profile_is_read_again_when_its_key_is_replaced(s3, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_PROFILE", "lab")
    store = S3Objects()
    for key in ("first", "second"):
        s3.issue_key(key, monkeypatch, tmp_path / "credentials", "lab")
        assert read(store) == b"pixels"
    monkeypatch.setenv("AWS_PROFILE", "other")
    with pytest.raises(ConfigError, match="profile 'other' has no access key"):
        read()


@pytest.mark.parametrize(
    "endpoint", ["endpoint_url = {}", "services = own\n[services own]\ns3 =\n  endpoint_url = {}"], ids=["any", "s3"]
)
def test_profile_gives_region_and_endpoint_and_variables_win(s3, use_config, monkeypatch, endpoint):
    use_config(f"[profile source]\nregion = eu-west-3\n{endpoint.format(s3.address)}\n", "source")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    # Should the profile's endpoint be missed, the request must still end at the mock.
    monkeypatch.setenv("HTTPS_PROXY", s3.address)
    assert read() == b"pixels"
    assert "/eu-west-3/" in s3.latest[1]["Authorization"]
    s3.key = "other"
    for name, value in {"REGION": "us-west-2", "ACCESS_KEY_ID": "other", "SECRET_ACCESS_KEY": "secret"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert read() == b"pixels"
    assert "/us-west-2/" in s3.latest[1]["Authorization"]


def test_profile_may_assume_a_role(s3, use_config):
    use_config("[profile lab]\nrole_arn = arn:aws:iam::123456789012:role/lab\nsource_profile = source\n", "lab")
    store = S3Objects()
    for s3.key in ("of-the-role", "after-revoking"):
        assert read(store) == b"pixels"


def test_profile_may_run_a_program(use_config, tmp_path):
    use_config(f"[default]\ncredential_process = cat {tmp_path / 'keys.json'}\n")
    with pytest.raises(ConfigError, match=r"credentials of the AWS profile 'default'.*keys\.json"):
        S3Objects().kind(OBJECT)
    (tmp_path / "keys.json").write_text(json.dumps({"Version": 1, "AccessKeyId": "the-key", "SecretAccessKey": "s"}))
    assert read() == b"pixels"


@pytest.mark.parametrize("config", ["", "[default]\nregion = eu-west-3\n"], ids=["alone", "beside a profile"])
def test_credentials_of_a_containers_role_are_renewed(s3, use_config, monkeypatch, tmp_path, config):
    if config:
        use_config(config)
    s3.grant_role(monkeypatch, tmp_path / "token")
    store = S3Objects()
    for s3.key in ("first", "second"):
        assert read(store) == b"pixels"


def test_broken_settings_file_is_named_and_not_quoted(use_config):
    use_config("aws_secret_access_key = hush\n")
    with pytest.raises(ConfigError, match="config' is not a valid AWS settings file") as caught:
        read()
    assert "hush" not in str(caught.value)


def test_public_bucket_is_read_with_no_credentials(s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "True")
    s3.key = None
    assert read() == b"pixels"
    assert [method for method, _, _ in s3.requests] == ["GET"], "the metadata service is not asked"


def test_requester_may_pay(s3, monkeypatch):
    monkeypatch.setenv("AWS_REQUEST_PAYER", "true")
    read()
    assert s3.latest[1]["X-Amz-Request-Payer"] == "requester"


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY", "AWS_PROXY_URL"])
def test_requests_go_through_a_proxy(s3, monkeypatch, variable):
    monkeypatch.setenv(variable, s3.address)  # The mock takes a proxy's requests too.
    assert read() == b"pixels"
    assert s3.latest[0].startswith("http://")


@pytest.mark.parametrize(("name", "is_trusted"), [("127.0.0.1", True), ("127.0.0.1", False), ("other.invalid", True)])
def test_https_needs_the_right_certificate(start_empty_s3, monkeypatch, tmp_path, name, is_trusted):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(s3_client, "RETRY_FOR_S", 0)
    s3 = start_empty_s3(context)
    s3.objects["set/a/1.jpg"] = b"pixels"
    if (name, is_trusted) == ("127.0.0.1", True):
        assert read() == b"pixels"
    else:
        with pytest.raises(StorageError):
            read()
        assert not s3.requests


@pytest.mark.parametrize("module", ["obstore.store", "botocore.session"])
def test_missing_extra_is_named(use_config, monkeypatch, module):
    use_config("", "source")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=r"queuesvc\[s3\]"):
        read()
