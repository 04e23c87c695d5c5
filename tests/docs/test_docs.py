"""The manual is run, not only read."""

import contextlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import REPO
from support.daemons import Served

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Reader:
    """Follows a page from top to bottom. A daemon gets a free port, and `make` this very environment.

    `make` also gets little to do: `make check-wheel` runs the demo on its own pictures.
    """

    def __init__(self, stack, folder):
        self.stack, self.folder = stack, folder
        self.address = None

    def run(self, *command):
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"

    def python(self, code):
        self.run(sys.executable, "-c", code)

    def diff(self, code):
        self.python("\n".join(line[1:] for line in code.splitlines() if not line.startswith("-")))

    def sh(self, code):
        for words in (shlex.split(line, comments=True) for line in code.splitlines()):
            if words[:2] == ["queuesvc", "serve"]:
                self.address = self.stack.enter_context(Served(*words[2:])).address
            elif words[0] == "make":
                built = [f"--assume-old={sys.prefix}/{stamp}" for stamp in (".installed", ".tools", ".test")]
                little = f"DATA={self.folder}", "TESTS=tests/base/test_encoding.py", "TEST_JOBS=0"
                self.run(*words, "-C", REPO, *built, f"VENV={sys.prefix}", *little)
            else:
                assert words[0] == "queuesvc"
                self.run(sys.executable, "-m", *words)


@pytest.mark.parametrize("page", ["README.md", "docs/first-run.md"])
def test_every_code_block_runs(page, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    text = (REPO / page).read_text()
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) >= 3
    with contextlib.ExitStack() as stack:
        reader = Reader(stack, folder)
        for block in blocks:
            if block[1] == "toml":
                Path(re.findall(r"`(\w+\.toml)`", text[: block.start()])[-1]).write_text(block[2])
            else:
                getattr(reader, block[1])(block[2].replace("tcp://127.0.0.1:5555", str(reader.address)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()


def test_each_guarantee_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (REPO / "docs" / "guarantees.md").read_text()))
    source = "".join(path.read_text() for path in (REPO / "tests").rglob("test_*.py"))
    assert named
    assert named <= set(re.findall(r"def (test_\w+)", source))
