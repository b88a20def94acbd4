"""The oracle's values and bounds against the contract's table, worked in exact rationals."""

import math
from fractions import Fraction

import numpy as np
import pytest

import exact
from opconform.judging.oracle import compare
from opconform.judging.properties import Case, Property
from opconform.numerics import rms
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import FP32, FP64
from opconform.ops import OPS

BOUNDED = [(op, dtypes) for op in OPS.values() if op.bound for dtypes in op.dtypes]
CLAUSES = ("formula", "range", "final_rounding", "exact_sums", "sparse_rows", "subnormals")


@pytest.mark.parametrize(("op", "dtypes"), BOUNDED, ids=str)
@np.errstate(all="ignore")
def test_the_intervals_are_the_contracts(op, dtypes):
    checked = 0
    for clause in (op.clauses[name] for name in CLAUSES if name in op.clauses):
        for case_index in range(3) if clause.only(dtypes) else ():
            call = Property(clause, dtypes).call(Case((2, 5, 2)[: len(op.axes)], case_index))
            outputs = {arg.name: call[arg.name] for arg in op.outputs if call[arg.name] is not None}
            for name, block in compare(call, outputs):
                v, error = (part.ravel() for part in exact.bounds(call)[name])
                error = error * Fraction(33, 32) + Fraction(1, 2**126)
                if dtypes[-1] is FP64 and block.fmt.size == 2:
                    error = error + abs(v) / 2**24
                assert block.error.ravel() == pytest.approx(error.astype(float), rel=1e-6, abs=0)
                for side, ends in ((-1, block.low), (1, block.high)):
                    # The oracle's own error may move an end by a millionth of E.
                    for end, near, far in zip(
                        ends.flat,
                        v + side * error * Fraction(999_999, 10**6),
                        v + side * error * Fraction(1_000_001, 10**6),
                        strict=True,
                    ):
                        least, most = sorted(exact.round_exactly(e, block.fmt) for e in (near, far))
                        assert least <= end <= most
                        checked += 1
    assert checked >= 60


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
def test_n_is_0_just_for_an_exactly_summable_row(row, summable):
    x = np.array([row], np.float32)
    assert exact.exactly_summable(exact.rational(x)[0], Fraction(FP32.u)) == summable
    assert (rms.rows(x, 0.0, 1, Rules(exact_sums=True)).rho == 6 * FP32.u) == summable
    assert rms.rows(x, 0.0, 1, Rules()).rho > 6 * FP32.u


def test_depth_bounds_the_roundings_of_a_sum():
    rho = rms.rows(np.ones((1, 4096), np.float32), 0.0, 1, Rules(depth=12)).rho.item()
    assert math.isclose(rho, (6 + 13 / 2) * FP32.u, rel_tol=1e-5)
