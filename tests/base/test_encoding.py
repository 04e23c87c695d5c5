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


@pytest.mark.parametrize(
    "text", ["path label\n€/0.jpg a\n", "0.jpg,a\n猫/1.jpg,猫\n2.jpg,a\n", "€/0.jpg\t€\n1.jpg\t€\n"]
)
def test_utf_8_is_never_taken_for_windows_1252(text):
    assert decode_text(text.encode(), "labels.csv") == text
