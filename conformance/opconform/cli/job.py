"""One job of a run: a process with a port of its own, which judges the items that it is sent."""

import contextlib
import os
import signal
import sys
from multiprocessing.connection import Connection

from opconform.cli import options
from opconform.cli.outcome import Run
from opconform.errors import UsageError
from opconform.numerics.allocator import keep_freed_memory
from opconform.numerics.fp_mode import default_mode

_WATCH_SECONDS = 0.2


def _serve(suite: Connection) -> None:
    """Sends the port's declaration, then a result for each index, or at any point a UsageError."""
    run: Run = suite.recv()
    try:
        options.resolve(run.given)
        with options.open_port(run.given) as port:
            runner = run.runner(port)
            suite.send(port.declaration)
            while True:
                clause, dtypes = runner.items[suite.recv()]
                result = runner.verdict(clause, dtypes)
                if clause.tier == "large":
                    port.arena.reserve(0)  # the next such call may be another job's
                suite.send(result)
    except UsageError as error:
        suite.send(error)


def main() -> None:
    fd, parent = map(int, sys.argv[1:])
    keep_freed_memory()

    def watch(*_: object) -> None:
        """A job may be waiting for a port that hangs when the suite is killed."""
        if os.getppid() != parent:
            os._exit(1)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGALRM, watch)
    signal.setitimer(signal.ITIMER_REAL, _WATCH_SECONDS, _WATCH_SECONDS)
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt), default_mode():
        _serve(Connection(fd))
    os._exit(0)  # the port is closed, and nothing else is worth waiting for


if __name__ == "__main__":
    main()
