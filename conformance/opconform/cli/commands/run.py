"""Judge a port by every clause."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator

from opconform.cli import options
from opconform.cli.outcome import Run
from opconform.judging.runner import Runner
from opconform.judging.verdicts import Result
from opconform.ports.port import Port
from opconform.report import terminal
from opconform.report.results import Report


def configure(parser: ArgumentParser) -> None:
    options.add_run(parser.add_argument)


forget = options.forget_json


def _in_order(runner: Runner) -> Iterator[Result]:
    return (runner.verdict(*item) for item in runner.items)


def main(given: Namespace, verdicts: Callable[[Runner], Iterator[Result]] = _in_order) -> int:
    run = Run(given)
    with Port.open(given.port, given.timeout) as port:
        runner = run.runner(port)
        progress = terminal.Progress(given.port, len(runner.items))
        for result in verdicts(runner):
            progress.add(result)
        progress.end_op()
    report = Report(given.port, port.declaration, given.seed, given.profile, progress.results)
    code = run.conclude(report, runner.selection)
    print(terminal.summary(report))
    return code
