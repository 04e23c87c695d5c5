"""CURVE key files."""

import pytest
import zmq

from queuesvc import ConfigError
from queuesvc._wire.transport import read_key, write_keys


def test_written_keys_are_pairs_and_secrets_are_private(tmp_path):
    write_keys(tmp_path)
    for name in ("server", "client"):
        assert zmq.curve_public(read_key(tmp_path, name, secret=True)) == read_key(tmp_path, name)
        assert (tmp_path / f"{name}.key_secret").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_files_of_the_first_release_still_load(tmp_path, newline):
    public, secret = b"#=" + b"a" * 37 + b"=", b"=" * 40
    text = b'metadata\ncurve\n    public-key = "%s"\n    secret-key = "%s"\n' % (public, secret)
    (tmp_path / "client.key_secret").write_bytes(text.replace(b"\n", newline))
    (tmp_path / "client.key").write_bytes(text.partition(b"    secret")[0].replace(b"\n", newline))
    assert (read_key(tmp_path, "client"), read_key(tmp_path, "client", secret=True)) == (public, secret)


@pytest.mark.parametrize("content", [b"", b"public-key", b'public-key = "short"', b'public-key = "%s"' % (b"~" * 40)])
def test_file_without_a_key_is_named(tmp_path, content):
    (tmp_path / "server.key").write_bytes(content)
    with pytest.raises(ConfigError, match=r"server\.key' does not hold a public"):
        read_key(tmp_path, "server")
