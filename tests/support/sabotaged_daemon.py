"""`queuesvc`, with errors put into the daemon's bookkeeping. Its first argument is a folder for the test's signals."""

import sys
import time
from pathlib import Path

SEEDS = {"_assign": 901, "_chunk_made": 902, "_send_rows": 903}
"""The collector's method that fails for streams of each seed."""


def main():
    from queuesvc._cli.main import main
    from queuesvc._daemon import sampler_tables
    from queuesvc._daemon.batch_join import Collector
    from queuesvc._daemon.monitoring.status import Status

    folder, build_tables, tick = Path(sys.argv.pop(1)), sampler_tables.build_tables, Status.tick

    def gated(records, sampler, indices):
        if sampler:
            with (folder / "tables.log").open("a") as log:
                print(sampler, file=log)
            while (folder / "gate").exists():
                time.sleep(0.01)
        return build_tables(records, sampler, indices)

    def tick_that_fails_once(self, now):
        Status.tick = tick
        raise OverflowError("rates")

    def sabotage(name, job_of):
        real = getattr(Collector, name)

        def method(self, *arguments):
            if self._streams.definitions[job_of(self, *arguments)].seed == SEEDS[name]:
                raise OverflowError(name)
            real(self, *arguments)

        setattr(Collector, name, method)

    sampler_tables.build_tables, Status.tick = gated, tick_that_fails_once
    sabotage("_assign", lambda self, worker, chunk: chunk.shard.job)
    sabotage("_chunk_made", lambda self, worker, made: self._scheduler.workers[worker][0].shard.job)
    sabotage("_send_rows", lambda self, state, reservation: state.job)
    return main()


if __name__ == "__main__":
    sys.exit(main())
