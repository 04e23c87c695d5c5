import pytest

from queuesvc._base.encoding import decode_text
from queuesvc._base.errors import ConfigError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["", "1.jpg,#\n2.jpg,$\n", "1.jpg,é\n", "1.jpg,Ärger\r\n2.jpg,Öl\r\n", "a,“x” y\n"])
def test_short_tables_are_decoded(text, encoding):
    assert decode_text(text.encode(encoding), "a.csv") == text


def test_other_bytes_are_refused_by_name():
    with pytest.raises(ConfigError, match=r"cannot decode 'a\.csv'"):
        decode_text(b"\x81\x8d\x8f", "a.csv")
