import os
import signal
import subprocess
import sys

import pytest

from support import wait_for

PROGRAM = """
import fcntl, signal, sys, termios, time
from queuesvc._daemon.reloading.hangup import Hangups

fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGHUP, getattr(signal, sys.argv[1]))
hangups = Hangups()
print("ready", flush=True)
while True:
    if hangups.take():
        print("reload", flush=True)
    time.sleep(0.01)
"""


@pytest.mark.parametrize("under_nohup", [False, True])
def test_sighup_reloads_and_a_closed_terminal_stops_the_daemon_unless_it_is_under_nohup(under_nohup):
    master, terminal = os.openpty()
    command = [sys.executable, "-c", PROGRAM, "SIG_IGN" if under_nohup else "SIG_DFL"]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, start_new_session=True) as process:
        os.close(terminal)
        try:
            with open(master, "rb"):
                assert process.stdout.readline() == b"ready\n"
                process.send_signal(signal.SIGHUP)
                assert process.stdout.readline() == b"reload\n"
            if under_nohup:
                for _ in range(10):
                    assert process.stdout.readline() == b"reload\n"
                    process.send_signal(signal.SIGHUP)
            else:
                wait_for(lambda: process.poll() == -signal.SIGTERM)
        finally:
            process.kill()
