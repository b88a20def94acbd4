"""Ops as a user would write them, with kernels for them."""

import contextlib
from pathlib import Path
from unittest import mock

from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.ops import CLAUSES, OPS, SPEC_FILES, load_spec

HERE = Path(__file__).parent
CROSS_ENTROPY = HERE.parents[1] / "examples" / "cross_entropy.py"
SPEC = HERE / "own_spec.py"


@contextlib.contextmanager
def loaded(*specs):
    """Forgets afterwards every op that was added meanwhile."""
    before = SPEC_FILES.copy()
    with mock.patch.dict(OPS), mock.patch.dict(CLAUSES):
        try:
            for spec in specs:
                load_spec(spec)
            yield
        finally:
            SPEC_FILES[:] = before


def verdicts(port, op, dtype, only=None, **selection):
    """By clause name and dtypes."""
    runner = Runner(port, Selection([op], [dtype], **selection))
    items = [item for item in runner.items if only is None or item[0].name in only]
    return {(clause.name, dtypes): runner.verdict(clause, dtypes) for clause, dtypes in items}


def not_passed(results):
    return {
        name: result.failure or result.reason
        for (name, _), result in results.items()
        if result.status != "passed" and result.cause != "declared"
    }
