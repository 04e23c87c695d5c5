"""The trainer's process: `python -m queuesvc._cli.demo KEYS ADDRESS...`, with the token in its environment."""

import logging
import os
import sys

from queuesvc import ConfigError, Error, connect
from queuesvc._base import system
from queuesvc._base.text import printable
from queuesvc._cli.demo import trainer
from queuesvc._cli.demo.console import if_slow

_TIMEOUT_S = 600


def main(keys: str, *addresses: str) -> int:
    system.die_with_parent()
    system.keep_freed_memory()
    logging.getLogger("queuesvc").setLevel(logging.ERROR)  # The daemon names each bad file already.
    try:
        with if_slow(f"for a daemon at {', '.join(addresses)}, for up to {_TIMEOUT_S // 60} minutes"):
            client = connect(addresses, timeout_s=_TIMEOUT_S, keys=keys or None)
        with client:
            trainer.run(client)
    except Error as error:
        print("queuesvc:", printable(str(error), keep="\n"), file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except BrokenPipeError:
        os._exit(141)  # An ordinary exit would try to flush, and print an error.
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
