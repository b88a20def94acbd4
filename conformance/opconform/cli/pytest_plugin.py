"""The options and hooks behind `pytest -p opconform.plugin`."""

import argparse
import contextlib
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pytest

from opconform import files
from opconform.cli import options
from opconform.errors import UsageError
from opconform.judging.runner import Runner
from opconform.judging.verdicts import Result
from opconform.ports.declaration import Declaration
from opconform.ports.port import Port
from opconform.report import terminal
from opconform.report.results import Report
from opconform.spec import label

PREFIX = "opconform_"
SUITE = Path(__file__).with_name("suite.py")
RESULT = pytest.StashKey[Result]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opconform")

    def add(flag: str, **settings: Any) -> None:
        group.addoption(f"--opconform-{flag.removeprefix('--')}", **settings)

    options.add_run(add, port_required=False)


def pytest_configure(config: pytest.Config) -> None:
    chosen = vars(config.option).items()
    given = argparse.Namespace(
        **{k.removeprefix(PREFIX): v for k, v in chosen if k.startswith(PREFIX)}
    )
    if not given.port:
        return
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        config.args = []
    config.args.append(str(SUITE))
    config.pluginmanager.register(_Run(given, config))


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


class _Run:
    """Under xdist each process has its own port, and the first gathers the results."""

    def __init__(self, given: argparse.Namespace, config: pytest.Config) -> None:
        self.given, self.start = given, time.monotonic()
        self.results: list[Result] = []
        self.report: Report | None = None
        self.gathers = not hasattr(config, "workerinput")
        with _as_usage_error():
            waived = options.waived(given)
            if given.json:
                files.check_writable(given.json)
            port = Port.open(given.port, given.timeout)
        config.add_cleanup(port.close)
        self.declaration: Declaration = port.declaration
        self.runner = Runner(port, options.selection(given), waived, given.failures)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if metafunc.definition.path == SUITE:
            items = self.runner.items
            ids = [f"{clause.id}-{label(dtypes)}" for clause, dtypes in items]
            metafunc.parametrize(("clause", "dtypes"), items, ids=ids)

    @pytest.fixture
    def opconform_runner(self) -> Runner:
        return self.runner

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := getattr(report, "opconform", None):
            self.results.append(files.parse(Result, result))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
        report = yield
        if call.when == "call" and (result := item.stash.get(RESULT, None)):
            report.opconform = asdict(result)  # xdist carries a report's attributes across
        return report

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        finished = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if not (self.gathers and self.results and finished):
            return
        given, seconds = self.given, round(time.monotonic() - self.start, 2)
        items = enumerate(self.runner.items)
        order = {(clause.id, label(dtypes)): place for place, (clause, dtypes) in items}
        self.results.sort(key=lambda result: order[result.clause, label(result.dtypes)])
        self.report = Report(
            given.port, self.declaration, given.seed, given.profile, self.results, seconds
        )
        if left := len(order) - len(self.results):
            self.report.notes.append(f"Not asked for: {left} of the clauses that pytest collected.")
        code = options.conclude(self.report, self.runner.selection, given)
        session.exitstatus = session.exitstatus or code

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.report:
            terminalreporter.write_line(terminal.summary(self.report))
