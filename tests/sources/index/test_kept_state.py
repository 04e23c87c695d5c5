"""What outlives a daemon in the cache folder, and what the user is told of it."""

import tarfile

import pytest

from queuesvc._sources.index import files, shards
from queuesvc._storage.cache_folder import CacheFolder
from support.sources import contents, make_files

NAMES = [f"cat/{number:02}.jpg" for number in range(20)]


def test_file_rewritten_between_starts_changes_the_fingerprint(opener, root):
    before = opener(make_files(root, *NAMES)).fingerprint
    (root / NAMES[7]).write_bytes(b"other")
    assert opener(root).fingerprint != before


def test_rewritten_file_that_the_start_misses_is_named_when_read(opener, root, caplog, monkeypatch):
    monkeypatch.setattr(files, "_SPOT_CHECKS", 2)
    before = opener(make_files(root, *NAMES)).fingerprint
    (root / NAMES[7]).write_bytes(b"other")
    source = opener(root)
    assert source.read(7).data == source.read(7).data == b"other"
    (message,) = caplog.messages
    assert message.startswith(f"'{NAMES[7]}' in ")
    assert opener(root).fingerprint != before


def test_only_the_first_rewritten_files_are_named(opener, root, caplog):
    source = opener(make_files(root, *NAMES))
    for name in NAMES:
        (root / name).write_bytes(b"other")
    assert contents(source) == ["other"] * 20
    assert len(caplog.messages) == 10
    assert caplog.messages[-1].endswith("Further changed files are not named")


@pytest.mark.parametrize(
    ("named", "most", "kept"), [(True, 50_000, True), (False, 10**6, True), (False, 50_000, False)]
)
def test_unnamed_folder_takes_only_small_unpacked_sources(opener, root, tmp_path, monkeypatch, named, most, kept):
    monkeypatch.setattr(shards, "MAX_BYTES_IN_DEFAULT_FOLDER", most)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    opener.cache = CacheFolder(opener.cache.path, 10**9, named)
    make_files(root, *NAMES)
    for number in range(2):
        with tarfile.open(tmp_path / f"{number}.tgz", "w:gz", format=tarfile.USTAR_FORMAT) as archive:
            archive.add(root / "cat", "cat")
    assert contents(opener(tmp_path / "*.tgz")) == NAMES * 2
    assert bool(opener.saved("inflated")) == kept
    assert ("unpacked anew at every start; to keep the result, give --cache-dir" in opener.warnings) != kept
