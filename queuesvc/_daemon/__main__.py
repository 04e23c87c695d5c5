"""The program behind `queuesvc.serve`: it reads its orders on standard input, and answers with one line of JSON."""

import json
import os
import shutil
import signal
import sys
import threading
import time

from queuesvc._base.errors import Error
from queuesvc._base.logs import start_logging
from queuesvc._base.text import printable
from queuesvc._config.config import load_config
from queuesvc._daemon.run import run_daemon


def _follow(parent: int) -> None:
    # The kernel's own notice would come when the thread that started this process ends, which may be far too soon.
    while os.getppid() == parent:
        time.sleep(0.25)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> int:
    order = json.load(sys.stdin)
    threading.Thread(target=_follow, args=(order["parent"],), daemon=True).start()
    # Nobody reads standard output after the answer, so whatever else is printed goes to standard error.
    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        answered = False

        def reply(**content: object) -> None:
            nonlocal answered
            answered = True
            print(json.dumps(content), file=answer, flush=True)

        try:
            start_logging()
            config = load_config(order["source"], order["options"], {"bind": order["bind"], "log_level": "warning"})
            run_daemon(config, lambda address: reply(address=address))
        except Error as error:
            if answered:
                print("queuesvc:", printable(str(error), keep="\n"), file=sys.stderr)
            else:
                reply(kinds=[kind.__name__ for kind in type(error).__mro__], message=str(error))
            return 1
        finally:
            shutil.rmtree(order["folder"], ignore_errors=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
