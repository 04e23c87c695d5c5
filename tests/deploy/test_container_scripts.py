import os
import subprocess
import sys

from support import REPO

SHOW = "import os, numba.core.config as c; print(os.environ.get('QUEUESVC_TOKEN'), c.CPU_NAME, c.CACHE_DIR)"


def enter(tmp_path, *command, **variables):
    # With a cache folder named, the script writes nothing.
    env = {"PATH": os.environ["PATH"], "NUMBA_CACHE_DIR": str(tmp_path), **variables}
    return subprocess.run(["sh", REPO / "deploy/entrypoint.sh", *command], env=env, capture_output=True, text=True)


def test_the_token_comes_from_a_file_and_the_users_own_settings_win(tmp_path):
    (tmp_path / "token").write_text("$(a);b\n")
    done = enter(tmp_path, sys.executable, "-c", SHOW, TOKEN_FILE=str(tmp_path / "token"), NUMBA_CPU_NAME="generic")
    assert done.stdout.split() == ["$(a);b", "generic", str(tmp_path)]


def test_a_missing_token_file_is_named_and_nothing_runs(tmp_path):
    done = enter(tmp_path, "echo", "ran", TOKEN_FILE=str(tmp_path / "absent"))
    assert done.returncode and not done.stdout and "absent" in done.stderr


def test_the_command_gets_its_words_and_gives_its_exit_code(tmp_path):
    done = enter(tmp_path, "sh", "-c", 'echo "$1"; exit 2', "sh", "two  words")
    assert (done.returncode, done.stdout) == (2, "two  words\n")
