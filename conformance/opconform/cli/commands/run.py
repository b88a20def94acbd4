"""Judge a port by every clause."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator

from opconform.cli import options
from opconform.cli.jobs import Jobs, cores
from opconform.cli.outcome import Run
from opconform.judging.runner import Runner
from opconform.judging.verdicts import Result
from opconform.ports import processes
from opconform.ports.declaration import Declaration
from opconform.report import terminal
from opconform.report.results import Report


def configure(parser: ArgumentParser) -> None:
    options.add_run(parser.add_argument)
    options.add_jobs(parser.add_argument)


forget = options.forget_json


def _in_order(runner: Runner) -> Iterator[Result]:
    return (runner.verdict(*item) for item in runner.items)


def main(given: Namespace) -> int:
    if given.own_process and not given.spec:  # a spec is the user's code
        processes.allow_forks()
    # A program that calls this may have other work for its cores, as pytest's workers do.
    several = given.jobs > 1 if given.jobs else given.own_process and cores() > 1
    if not several or os.name != "posix":
        return serially(given)
    run = Run(given)
    with Jobs(run) as jobs:
        results = _shown(given, jobs.verdicts(), len(jobs.items))
    return _conclude(run, jobs.declaration, results)


def serially(given: Namespace, verdicts: Callable[[Runner], Iterator[Result]] = _in_order) -> int:
    run = Run(given)
    with options.open_port(given) as port:
        runner = run.runner(port)
        results = _shown(given, verdicts(runner), len(runner.items))
    return _conclude(run, port.declaration, results)


def _shown(given: Namespace, verdicts: Iterator[Result], total: int) -> list[Result]:
    progress = terminal.Progress(given.port, total, options.cuda_options(given).words())
    for result in verdicts:
        progress.add(result)
    progress.end_op()
    return progress.results


def _conclude(run: Run, declaration: Declaration, results: list[Result]) -> int:
    given = run.given
    report = Report(given.port, declaration, given.seed, given.profile, results)
    code = run.conclude(report, options.selection(given))
    print(terminal.summary(report))
    return code
