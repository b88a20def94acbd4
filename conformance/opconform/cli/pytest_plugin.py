"""The options and hooks behind `pytest -p opconform.plugin`."""

import argparse
import contextlib
import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import pytest

from opconform import files
from opconform.cli import options
from opconform.cli.outcome import Run
from opconform.errors import UsageError
from opconform.judging.runner import Runner
from opconform.judging.verdicts import Result
from opconform.report import terminal
from opconform.report.results import Report
from opconform.spec import Clause, Dtypes, label

PREFIX, FLAG = "opconform_", "--opconform-"
SUITE = Path(__file__).with_name("suite.py")
RESULT = pytest.StashKey[Result]()
_BEGUN = pytest.StashKey[bool]()
_LISTINGS = ("help", "version", "markers", "collectonly", "showfixtures", "show_fixtures_per_test")
"""Pytest's options that run nothing."""


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("opconform")

    def add(flag: str, *_short: str, **settings: Any) -> None:
        group.addoption(FLAG + flag.removeprefix("--"), **settings)

    options.add_run(add, port_required=False)
    # No hook is called after a wrong option or a broken conftest.py, but cleanups are.
    config = pluginmanager.get_plugin("pytestconfig")
    assert isinstance(config, pytest.Config)
    config.add_cleanup(lambda: _forget_unless_begun(config))


def _words(config: pytest.Config) -> list[str]:
    added = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
    return [*added, *map(str, config.invocation_params.args)]


def _only_lists(config: pytest.Config) -> bool:
    return any(config.getoption(name, False) for name in _LISTINGS)


def _forget_unless_begun(config: pytest.Config) -> None:
    if _BEGUN not in config.stash and not _only_lists(config):
        with _as_usage_error():
            if path := options.path_in(_words(config), f"{FLAG}json"):
                files.discard(path, files.RESULTS)


def pytest_configure(config: pytest.Config) -> None:
    chosen = vars(config.option).items()
    given = argparse.Namespace(
        **{k.removeprefix(PREFIX): v for k, v in chosen if k.startswith(PREFIX)}
    )
    if not given.port:
        if any(word.startswith(FLAG) for word in _words(config)) and not _only_lists(config):
            raise pytest.UsageError(f"nothing can be judged without {FLAG}port PORT")
        return
    config.stash[_BEGUN] = True
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        config.args = []
    config.args.append(str(SUITE))
    config.pluginmanager.register(_Session(given, config))


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def _test_id(clause: Clause, dtypes: Dtypes) -> str:
    return f"{clause.id}-{label(dtypes)}"


def _test_id_in(nodeid: str) -> str:
    return nodeid.partition("::test_clause[")[2].partition("]")[0]


class _Session:
    """Under xdist each process has its own port, and the first gathers the results."""

    def __init__(self, given: argparse.Namespace, config: pytest.Config) -> None:
        self.gathers = not hasattr(config, "workerinput") and not _only_lists(config)
        if not self.gathers:
            given.json = None
        with _as_usage_error():
            self.run = Run(given)
            port = options.open_port(given)
            config.add_cleanup(port.close)
            self.runner = self.run.runner(port)
        self.asked: set[str] = set()
        self.results: dict[str, Result] = {}
        self.summary = ""

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if metafunc.definition.path == SUITE:
            items = self.runner.items
            metafunc.parametrize(("clause", "dtypes"), items, ids=[_test_id(*i) for i in items])

    @pytest.fixture
    def opconform_runner(self) -> Runner:
        return self.runner

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.asked.update(_test_id_in(item.nodeid) for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Iterable[str]) -> None:
        self.asked.update(map(_test_id_in, ids))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
        report = yield
        if call.when == "call" and (result := item.stash.get(RESULT, None)):
            report.opconform = asdict(result)  # xdist carries a report's attributes across
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test_id = _test_id_in(report.nodeid)
        if result := getattr(report, "opconform", None):
            earlier = self.results.get(test_id)
            if not (earlier and earlier.status == "failed"):  # a rerun that passes undoes nothing
                self.results[test_id] = msgspec.convert(result, Result)
        elif report.skipped and report.when == "setup":  # by a mark, which is the user's choice
            self.asked.discard(test_id)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        status, maxfail = session.exitstatus, session.config.getoption("maxfail")
        if status == pytest.ExitCode.INTERRUPTED and 0 < (maxfail or 0) <= session.testsfailed:
            status = pytest.ExitCode.TESTS_FAILED  # xdist ends -x as if by Ctrl-C
        if status == pytest.ExitCode.NO_TESTS_COLLECTED:
            status = pytest.ExitCode.OK
        if not self.gathers or status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            return
        report = self._report()
        try:
            code = self.run.conclude(report, self.runner.selection)
        except UsageError as error:
            pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
        session.exitstatus, self.summary = status or code, terminal.summary(report)

    def _report(self) -> Report:
        items, port, chosen = self.runner.items, self.runner.port, self.runner.selection
        asked = [item for item in items if _test_id(*item) in self.asked]
        results = [self.results.get(_test_id(*item)) or _stopped(*item) for item in asked]
        report = Report(port.name, port.declaration, chosen.seed, chosen.profile, results)
        if left := len(items) - len(asked):
            report.notes.append(f"Not asked for: {left} of the clauses that pytest collected.")
        return report

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.summary:
            terminalreporter.write_line(self.summary)


def _stopped(clause: Clause, dtypes: Dtypes) -> Result:
    reason = "pytest stopped before it gave a verdict"
    return Result.of(clause, dtypes, "not_run", reason=reason, cause="stopped")
