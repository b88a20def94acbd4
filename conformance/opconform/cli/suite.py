"""The one test that `opconform.plugin` runs for each clause and dtype combination."""

import pytest

from opconform.cli.outcome import NO_VERDICT
from opconform.cli.pytest_plugin import RESULT
from opconform.errors import UsageError
from opconform.judging.runner import Runner
from opconform.report.terminal import WORDS, failure_text, printable
from opconform.spec import Clause, Dtypes


def test_clause(
    opconform_runner: Runner, clause: Clause, dtypes: Dtypes, request: pytest.FixtureRequest
) -> None:
    try:
        request.node.stash[RESULT] = result = opconform_runner.verdict(clause, dtypes)
    except UsageError as error:  # which is no failure of the clause
        pytest.exit(str(error), NO_VERDICT)
    if result.status == "failed":
        port = opconform_runner.port
        pytest.fail(failure_text(result, port.name, port.options), pytrace=False)
    if result.waives_formula:
        pytest.fail(
            f"No pass: {result.clause} is waived: {printable(result.reason)}", pytrace=False
        )
    if result.status == "xfailed":
        pytest.xfail(result.reason)
    if result.status != "passed":
        pytest.skip(f"{WORDS.get(result.status, result.status)}: {result.reason}")
