"""The oracle's values and bounds against those derived by hand, worked in exact rationals."""

from fractions import Fraction

import numpy as np
import pytest

import exact
from opconform.judging.oracle import compare
from opconform.judging.properties import Case, Property
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import FP32, FP64
from opconform.ops import OPS
from opconform.spec import Call

NORMS = [f"rms_norm_{kind}" for kind in ("forward", "backward", "vector", "strided")]
BY_HAND = [OPS[name] for name in ("axpby_inplace", "modulate", *NORMS)]


def finite_calls(op, dtypes, shape, variants):
    for clause in op.clauses.values():
        if clause.tier == "kernel" and clause.any_shape and clause.only(dtypes):
            for variant in range(variants):
                call = Property(clause, dtypes).call(Case(shape[-len(op.axes) :], variant))
                given = [call[arg.name] for arg in op.operands if call[arg.name] is not None]
                finite = all(np.isfinite(np.asarray(each, float)).all() for each in given)
                if finite and call.elements and clause.name != "zero_row":
                    yield clause, call


def beside_the_yardstick(call):
    """Each output's block, with v and E by hand."""
    outputs = {arg.name: call[arg.name] for arg in call.op.outputs if call[arg.name] is not None}
    by_hand = exact.bounds(call)
    for name, block in compare(call, outputs):
        v, error = (part.ravel() for part in by_hand[name])
        error = error * Fraction(33, 32) + Fraction(1, 2**126)
        if call.dtypes[-1] is FP64 and block.fmt.size == 2:
            error = error + abs(v) / 2**24
        yield name, block, v, error


@pytest.mark.parametrize(("op", "dtypes"), [(op, d) for op in BY_HAND for d in op.dtypes], ids=str)
@np.errstate(all="ignore")
def test_the_value_is_exact_and_the_bound_at_most_twice_that_by_hand(op, dtypes):
    checked = 0
    for clause, call in finite_calls(op, dtypes, (1, 2, 3), 1 if dtypes in op.sampled else 3):
        for name, block, v, by_hand in beside_the_yardstick(call):
            error = exact.rational(np.broadcast_to(block.error, block.output.shape)).ravel()
            assert not np.any(block.unjudged), (clause.id, name)
            assert (error <= 2 * by_hand).all(), (clause.id, name)
            for side, ends in ((-1, block.low), (1, block.high)):
                # The oracle's own error may move an end by a millionth of E.
                near, far = (v + side * error * Fraction(10**6 + n, 10**6) for n in (-1, 1))
                for end, *between in zip(ends.flat, near, far, strict=True):
                    least, most = sorted(exact.round_exactly(e, block.fmt) for e in between)
                    assert least <= end <= most, (clause.id, name)
                    checked += 1
    assert checked >= 60


@np.errstate(all="ignore")
def roundoffs_in_r(row, rules):
    x, r = np.array(row, np.float32).reshape(1, -1, 1), np.zeros((1, 1), np.float32)
    args = {"x": x, "scale": x.ravel(), "bias": None, "eps": 0.0, "y": x, "inv_rms": r}
    call = Call(OPS["rms_norm_strided"], (FP32,) * 4, args | {"compute": FP32}, rules=rules)
    ((_, block),) = compare(call, {"inv_rms": r})
    return (block.error / block.value).item() / FP32.u


@pytest.mark.parametrize(
    ("row", "summable"),
    [
        ([4095, 90], True),  # Σx² = 2²⁴ − 91
        ([4095, 91], False),
        ([4096, 2], True),  # q = 2
        ([4096, 1], False),
        ([2048, 2048, 2048, 2047], True),
        ([3 * 2.0**-30, 5 * 2.0**-30], True),
        ([1, 2.0**-12], False),
        ([1 + 2.0**-23], False),
    ],
)
def test_a_sum_adds_no_error_just_for_an_exactly_summable_row(row, summable):
    assert exact.exactly_summable(exact.rational(row), Fraction(FP32.u)) == summable
    assert (roundoffs_in_r(row, Rules(exact_sums=True)) < 7.1) == summable
    assert roundoffs_in_r(row, Rules()) > 7.4


@pytest.mark.parametrize(("depth", "terms"), [(None, 4096), (12, 13)])
def test_depth_bounds_the_roundings_of_a_sum(depth, terms):
    assert roundoffs_in_r([1] * 4096, Rules(depth=depth)) == pytest.approx(7 + terms / 2, rel=1e-3)
