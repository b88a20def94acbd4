"""Judge a port by every clause."""

import time
from argparse import ArgumentParser, Namespace

from opconform import files, options
from opconform.errors import UsageError
from opconform.ports.port import Port
from opconform.report import terminal
from opconform.results import Report
from opconform.runner import Runner


def configure(parser: ArgumentParser) -> None:
    options.add_run(parser.add_argument)


def main(given: Namespace) -> int:
    start, selection, waived = time.monotonic(), options.selection(given), options.waived(given)
    if given.json:
        files.check_writable(given.json)
    with Port.open(given.port, given.timeout) as port:
        runner = Runner(port, selection, waived, given.failures)
        if not runner.items:
            raise UsageError("no op that was asked for has a dtype that was asked for")
        progress = terminal.Progress(given.port, len(runner.items))
        for item in runner.items:
            progress.add(runner.verdict(*item))
        progress.end_op()
    seconds = round(time.monotonic() - start, 2)
    report = Report(
        given.port, port.declaration, given.seed, given.profile, progress.results, seconds
    )
    code = options.conclude(report, given)
    print(terminal.summary(report))
    return code
