"""A wrong element is told in words, and the suite's poison is never shown."""

import numpy as np
import pytest

from opconform.inputs.draw import known_call
from opconform.inputs.values import poison
from opconform.judging.verdicts import Result
from opconform.judging.violations import wrong_value
from opconform.numerics.formats import BF16, FP16, FP32
from opconform.ops import OPS
from opconform.report.terminal import failure_text


def told(call, **outputs):
    arrays = {n: call.op.arg[n].format(call.dtypes).array(v) for n, v in outputs.items()}
    return wrong_value(call, arrays).message


@pytest.mark.parametrize(
    ("fmt", "kind", "words"),
    [
        (FP32, "finite", "was never written"),
        (BF16, "finite", "was never written, or was added to"),
        (FP16, "nan", "was never written, or the NaN that it held before the call was read"),
    ],
)
def test_an_element_that_keeps_its_poison_was_never_written(fmt, kind, words):
    call = known_call(OPS["broadcast_mul"], (fmt,), {"x": [[1, 2]], "v": [3, 1]})
    call = call.having(y=poison(fmt, (1, 2), kind))
    y = call["y"].copy()
    y[0, 0] = 3
    assert wrong_value(call, {"y": y}).message.startswith(f"y[0,1] {words}; allowed 2 (0x4")


def test_a_zero_is_not_taken_for_an_unwritten_integer():
    call = known_call(OPS["threshold_u8"], (FP32,), {"x": [[2]], "t": 1})
    assert told(call, y=[[85]]) == "y[0,0] was never written; allowed 1 (0x01)"
    zeros = call.having(y=np.zeros((1, 1), np.int8))
    assert told(zeros, y=[[0]]) == "y[0,0] = 0 (0x00); allowed 1 (0x01)"


def test_an_argument_that_was_not_updated_holds_its_old_value():
    call = known_call(OPS["mul_inplace"], (FP32,), {"y": [[3]], "x": [[2]]})
    assert told(call, y=[[3]]).startswith("y[0,0] still holds its old value, 3 (0x40400000); ")
    assert told(call, y=[[5]]).startswith("y[0,0] = 5 ")


def test_a_call_with_no_elements_must_leave_its_outputs():
    call = known_call(OPS["rms_norm_strided"], (FP32,) * 4, {"x": [[[1]]]})
    rows, vector = np.zeros((1, 0, 1), np.float32), np.zeros(0, np.float32)
    call = call.having(x=rows, scale=vector, bias=vector, y=rows)
    assert told(call, inv_rms=[[0]]) == (
        "inv_rms[0,0] must stay unchanged in a call with no elements, but became 0 (0x00000000)"
    )


@pytest.mark.parametrize(
    ("fmt", "src", "dst", "ending"),
    [
        (BF16, 1 + 2**-8, 1 + 2**-7, "src is 1.0039062 (0x3F808000), a tie"),
        (BF16, 1 + 2**-9, 1 + 2**-7, "src is 1.0019531 (0x3F804000)"),
        (FP16, 152.5 * 2**-24, 153 * 2**-24, "(0x37188000), a tie"),
        (FP16, 65520, 65504, "(0x477FF000), a tie"),
        (FP16, 65552, 65504, "(0x47800800)"),
        (FP16, np.nan, 0, "src is nan (0x7FC00000)"),
    ],
)
def test_a_cast_gives_the_bits_of_its_input(fmt, src, dst, ending):
    assert told(known_call(OPS["cast"], (FP32, fmt), {"src": [[src]]}), dst=[[dst]]).endswith(
        ending
    )


def test_any_exact_op_names_a_tie():
    call = known_call(OPS["add_row_bias_inplace"], (BF16,), {"y": [[1]], "bias": [256]})
    assert told(call, y=[[258]]).endswith("1 ulp above; before rounding it is 257.0, a tie")


def test_a_failure_names_only_the_limits_of_its_op():
    limits = {"alignment": 16, "softmax.D": [8], "log_softmax.D": [4]}
    result = Result("softmax", "softmax.formula", ["fp32"], "failed", limits=limits)
    assert "Within LIMITS = {'alignment': 16, 'softmax.D': [8]}" in failure_text(result, "port")
