"""Turns the bytes of a text file into text."""

from collections.abc import Callable

from queuesvc._base.errors import ConfigError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# Almost any short text of even length is valid UTF-16, so these are candidates only for data that has NUL bytes.
_WITHOUT_MARK = ["utf_16_le", "utf_16_be"]


def decode_text(data: bytes, where: str, warn: Callable[[str], None] | None = None) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte-order mark.

    `where` names the file in messages. Other code pages pass for Windows-1252, so `warn` is told of that reading.
    """
    from charset_normalizer import from_bytes

    has_nul = b"\0" in data
    candidates = _ENCODINGS + _WITHOUT_MARK if has_nul else _ENCODINGS
    # Tables are mostly digits and punctuation, which the default threshold rejects as noise.
    matches = from_bytes(data, cp_isolation=candidates, threshold=10.0, preemptive_behaviour=False)
    # Text that is valid UTF-8 is so by design, even where its Windows-1252 reading scores better.
    match = matches.best()
    if match and (not has_nul or match.encoding == "cp1252"):
        match = next((found for found in matches if found.encoding == "utf_8"), match)
    if match is None:
        raise ConfigError(f"cannot decode {where!r}: it is not UTF-8, UTF-16, UTF-32 or Windows-1252; save it as UTF-8")
    if warn and match.encoding == "cp1252":
        warn(f"{where!r} is not valid UTF-8, and is read as Windows-1252; if that garbles it, save it as UTF-8")
    return str(match).removeprefix("\ufeff")
