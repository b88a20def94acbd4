"""Each block of a call is judged in no more detail than it needs, and gets the same verdict."""

import numpy as np
import pytest

from formula_calls import allowed, call_of
from opconform.judging import oracle
from opconform.judging.domain import Domain
from opconform.numerics import evaluation
from opconform.numerics import formula as f
from opconform.numerics.blocks import BLOCK
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import FP32

WIDTH = BLOCK // 2
FORMULAS = {
    "elementwise": lambda x: x * x * x,
    "rows": lambda x: x * f.total(x * x, "d"),
    "columns": lambda x: x * f.total(x * x, "r"),
    "shifted": lambda x: x * x * f.take(x, "r", (f.position("r") + 3) % f.size("r")),
}


def data(shape=(8, WIDTH)):
    return FP32.array(np.random.default_rng(0).uniform(1, 2, shape))


@pytest.fixture
def in_full(monkeypatch):
    """The first row of each block that is judged in every detail."""
    rows, compare = [], oracle.compare

    def noting(call, outputs, formula=None, detail="everything", wanted=None):
        for name, block in compare(call, outputs, formula, detail, wanted):
            rows.extend([block.index[0].start] * (detail == "everything"))
            yield name, block

    monkeypatch.setattr(oracle, "compare", noting)
    return rows


@pytest.mark.parametrize("outlier", [1e-30, 1e30, np.inf, np.nan])
@pytest.mark.parametrize("name", FORMULAS)
def test_an_outlier_gets_the_verdict_of_the_full_pass(name, outlier):
    x = data()
    x[5, 7] = outlier
    call = call_of(FORMULAS[name], "rd", x=("rd", x))
    y = FP32.array(allowed(call).value)
    y[[1, 6], 9] *= 2
    want, found = allowed(call, y), oracle.judge(call, {"y": y})
    assert (found.wrong, found.unjudged) == (np.sum(~want.ok), np.sum(want.unjudged))
    assert (found.mismatch.index, found.elements) == ((1, 9), y.size)


def test_only_the_block_with_an_outlier_is_judged_in_full(in_full):
    x = data()
    x[5, 7] = 1e-30
    call = call_of(FORMULAS["rows"], "rd", x=("rd", x))
    assert not oracle.judge(call, {"y": FP32.array(allowed(call).value)}).wrong
    assert in_full == [4]


def test_only_the_block_with_a_wrong_element_is_judged_in_full(in_full):
    call = call_of(FORMULAS["rows"], "rd", rules=Rules(), x=("rd", data()))
    y = FP32.array(allowed(call).value)
    y[3, 0] = 0
    assert oracle.judge(call, {"y": y}).wrong == 1
    assert in_full == [2]


@pytest.mark.parametrize("name", FORMULAS)
def test_no_block_that_an_outlier_reaches_counts_as_in_the_domain(name, monkeypatch):
    monkeypatch.setattr(evaluation, "BLOCK", 4)
    x = data((6, 8))
    x[5, 7] = np.nan
    call = call_of(FORMULAS[name], "rd", x=("rd", x))
    reached, domain = np.argwhere(np.isnan(allowed(call).value)), Domain(call)
    assert reached.size
    for row, column in reached:
        assert not domain.covers("y", (slice(row, row + 1), slice(column, column + 1)))
