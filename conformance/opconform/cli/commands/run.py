"""Judge a port by every clause."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator

from opconform import files
from opconform.cli import options
from opconform.errors import UsageError
from opconform.judging.runner import Runner
from opconform.judging.verdicts import Result
from opconform.ports.port import Port
from opconform.report import terminal
from opconform.report.results import Report


def configure(parser: ArgumentParser) -> None:
    options.add_run(parser.add_argument)


def _in_order(runner: Runner) -> Iterator[Result]:
    return (runner.verdict(*item) for item in runner.items)


def main(given: Namespace, verdicts: Callable[[Runner], Iterator[Result]] = _in_order) -> int:
    start, selection, waived = time.monotonic(), options.selection(given), options.waived(given)
    if given.json:
        files.check_writable(given.json)
    with Port.open(given.port, given.timeout) as port:
        runner = Runner(port, selection, waived, given.failures)
        if not runner.items:
            raise UsageError("no op that was asked for has a dtype that was asked for")
        progress = terminal.Progress(given.port, len(runner.items))
        for result in verdicts(runner):
            progress.add(result)
        progress.end_op()
    seconds = round(time.monotonic() - start, 2)
    report = Report(
        given.port, port.declaration, given.seed, given.profile, progress.results, seconds
    )
    code = options.conclude(report, selection, given)
    print(terminal.summary(report))
    return code
