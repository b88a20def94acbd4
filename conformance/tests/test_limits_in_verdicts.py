"""A verdict says when a port's LIMITS kept a clause from the size that it is about."""

import pytest

from catalogue import base
from catalogue.faults.kinds import fail, when
from opconform.judging.oracle import compare
from opconform.judging.properties import Property
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.numerics.formats import FP16, FP32
from opconform.ops import CLAUSES
from opconform.ports.port import Port


def verdict(clause_id, limits, **changes):
    clause = CLAUSES[clause_id]
    built = base.port((clause.op.name,), **changes)
    built.LIMITS = limits
    with Port.in_process(built, "limited") as port:
        return Runner(port, Selection([clause.op.name])).verdict(clause, (FP32,))


@pytest.mark.parametrize(
    ("clause_id", "limits"),
    [
        ("softmax.many_rows", {"softmax.rows": {"max": 64}}),
        ("gelu.past_caches", {"gelu.rows": [1, 2]}),
        ("attention.prefill", {"attention.Lq": [1]}),
    ],
)
def test_a_clause_that_reaches_none_of_its_sizes_is_not_run(clause_id, limits):
    result = verdict(clause_id, limits)
    assert (result.status, result.cause) == ("not_run", "declared")
    assert "LIMITS" in result.reason


def test_such_a_clause_can_still_fail_at_the_greatest_size():
    limits = {"softmax.rows": {"max": 64}}
    wrong = when(lambda c: c.rows == 64, y=lambda c: c.exps)
    assert verdict("softmax.many_rows", limits, **wrong).status == "failed"


def test_a_clause_that_reaches_some_of_its_sizes_says_how_many_were_cut_down():
    result = verdict("linear.many_rows", {"linear.M": {"max": 256}})
    assert result.status == "passed"
    assert result.reason == "2 of its inputs were cut down to the port's LIMITS"


def test_limits_that_take_no_size_away_leave_no_remark():
    result = verdict("softmax.masked", {"width_multiple": 8, "max_width": 2**14})
    assert (result.status, result.reason) == ("passed", "")


@pytest.mark.parametrize("multiple", [64, 256])
def test_wider_rows_are_still_more_than_a_grid_holds(multiple):
    wrong = when(lambda c: c.rows > 65_535, y=fail)
    assert verdict("gelu.many_rows", {"width_multiple": multiple}, **wrong).status == "failed"


def test_a_verdict_says_when_hypothesis_found_no_shape():
    # No shape that it draws has so many pairs, and one that is listed has.
    result = verdict("rope.pairing", {"rope.H": [288], "rope.tokens": [3], "rope.heads": [2]})
    assert result.status == "passed"
    assert "Hypothesis found no shape within the port's LIMITS" in result.reason


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("clause_id", ["attention.index_width", "linear.index_width"])
def test_the_largest_calls_can_be_judged(clause_id):
    prop = Property(CLAUSES[clause_id], (FP16,))
    for call in map(prop.call, prop.listed):
        for _, block in compare(call, {"y": call["y"]}):
            assert block.unjudged is False or not block.unjudged.any()
            assert not block.ok.any()
