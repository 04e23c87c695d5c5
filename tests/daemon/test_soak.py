import re
import subprocess
import sys

from support import REPO


def test_thirty_seconds_of_kills_stops_cuts_and_reloads_change_no_byte_and_leak_nothing():
    command = [sys.executable, "-m", "benchmarks.soak", "--seconds", "30"]
    result = subprocess.run(command, cwd=REPO, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("all equal to the undisturbed one") == 5
    assert "trainer mosaic: " in result.stdout
    assert "daemons killed" in result.stdout
    assert re.search("[1-9][0-9]* reloads were put in place", result.stdout)
    assert re.search("[1-9] storage stalls", result.stdout)
