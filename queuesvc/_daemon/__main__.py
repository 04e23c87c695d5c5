"""The program behind `queuesvc.serve`: a daemon that gets its settings from its parent, and ends with it."""

import json
import os
import shutil
import signal
import sys
import threading
import time

from queuesvc._base.errors import Error
from queuesvc._base.logs import start_daemon_logging
from queuesvc._base.text import printable
from queuesvc._config.config import load_config
from queuesvc._daemon.run import run_daemon
from queuesvc._wire.channel import parent_channel
from queuesvc._wire.startup import FROM_DAEMON, TO_DAEMON, Started, StartFailed


def _stop_with_parent(parent: int) -> None:
    # PR_SET_PDEATHSIG would come when the thread that started this process ends, which may be far too soon.
    while os.getppid() == parent:
        time.sleep(0.25)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> int:
    start_daemon_logging()
    channel = parent_channel(FROM_DAEMON, TO_DAEMON)
    settings = json.loads(channel.receive_only().settings)
    threading.Thread(target=_stop_with_parent, args=(settings["parent"],), daemon=True).start()
    has_started = False

    def announce(address: str) -> None:
        nonlocal has_started
        has_started = True
        channel.send(Started(address))

    try:
        defaults = {"bind": settings["bind"], "log_level": "warning"}
        run_daemon(lambda: load_config(settings["source"], settings["options"], defaults), announce)
    except Error as error:
        if has_started:
            print("queuesvc:", printable(str(error), keep="\n"), file=sys.stderr)
        else:
            channel.send(StartFailed([kind.__name__ for kind in type(error).__mro__], str(error)))
        return 1
    finally:
        shutil.rmtree(settings["folder"], ignore_errors=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
