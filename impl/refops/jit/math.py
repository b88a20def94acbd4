"""exp, log, the sigmoid and the tail of erf, on FP32 `Lanes`. All rest on one 2^t.

tanh(x) is 2·sigmoid(2x) − 1, and erf(x) is 1 − 2·normal_tail(√2·x). The activations use the forms
given here, in which nothing cancels. NaN gives NaN throughout.
"""

import math
from collections.abc import Callable
from typing import Any

from numba.extending import intrinsic

from refops.jit.cache import inline
from refops.jit.formats import F32, I16, I32, TARGET, Builder, Value, call_external
from refops.jit.simd import Definition, Lanes

LOG2_E = 1 / math.log(2)
EXP_COST = 3  # of a kernel with an exp, as `Kernel` takes it
_LN_2, _ROOT_2 = math.log(2), math.sqrt(2)
_BIAS, _FRACTION_BITS = 127, 23

# Minimax polynomials, from the constant term up. For 2^f on [0, 1], exact at both ends:
_POWER_OF_FRACTION = 1, 0.69315296, 0.24014713, 0.055855297, 0.008947751, 0.0018968501
# For log₂ of the normal tail. The last term is negative, so the tail stays 0 however far out.
_LOG2_TAIL = -1, -1.1510913, -0.4592547, -0.052561168, 0.0073974645, -0.0005204487
# The series of log((1 + s)/(1 − s))/s, in s².
_LOG_RATIO = 2, 2 / 3, 2 / 5, 2 / 7, 2 / 9


def _horner(b: Builder, x: Value, coefficients: tuple[float, ...]) -> Value:
    result = F32(float(coefficients[-1]))
    for coefficient in reversed(coefficients[:-1]):
        result = call_external(b, "llvm.fmuladd.v16f32", F32, result, x, F32(float(coefficient)))
    return result


def _exp2_avx512(b: Builder, t: Value) -> Value:
    """VREDUCEPS gives t − ⌊t⌋, which is 0 for an infinity, and VSCALEFPS multiplies by 2^⌊t⌋."""
    unmasked = t, I16.element(-1), I32.element(4)  # every lane, in the current rounding mode
    downward = I32.element(9)
    fraction = call_external(b, "llvm.x86.avx512.mask.reduce.ps.512", F32, t, downward, *unmasked)
    power = _horner(b, fraction, _POWER_OF_FRACTION)
    return call_external(b, "llvm.x86.avx512.mask.scalef.ps.512", F32, power, t, *unmasked)


def _exp2_anywhere(b: Builder, t: Value) -> Value:
    """At its two limits, ⌊t⌋ in an exponent field spells 0 and infinity."""
    for beyond, limit in (">", F32(float(-_BIAS))), ("<", F32(_BIAS + 1.0)):
        t = b.select(b.fcmp_ordered(beyond, limit, t), limit, t)
    whole = call_external(b, "llvm.floor.v16f32", F32, t)
    # Adding 2²³ leaves a whole number in the last bits.
    field = b.bitcast(b.fadd(whole, F32(2.0**_FRACTION_BITS + _BIAS)), I32)
    scale = b.bitcast(b.shl(field, I32(_FRACTION_BITS)), F32)
    return b.fmul(_horner(b, b.fsub(t, whole), _POWER_OF_FRACTION), scale)


def exp2_for(features: str) -> Callable[[Builder, Value], Value]:
    has_avx512 = set(features.split(",")) >= {"+avx", "+avx512f", "+avx512dq"}
    return _exp2_avx512 if has_avx512 else _exp2_anywhere


def _on_lanes(build: Callable[[Builder, Value], Value]) -> Any:
    def define(typing: Any, lanes: Any) -> Definition:
        return lanes(lanes), lambda context, b, signature, args: build(b, args[0])

    return intrinsic(define)


def _floor_log2(b: Builder, x: Value) -> Value:
    return b.sitofp(b.sub(b.lshr(b.bitcast(x, I32), I32(_FRACTION_BITS)), I32(_BIAS)), F32)


exp2 = _on_lanes(exp2_for(TARGET[2]))
"""2^t within 3 ulps, and exact for a whole t. It may flush a subnormal result to 0."""
magnitude = _on_lanes(lambda b, x: call_external(b, "llvm.fabs.v16f32", F32, x))
_exponent = _on_lanes(_floor_log2)
_log2_tail = _on_lanes(lambda b, x: _horner(b, x, _LOG2_TAIL))
_log_ratio = _on_lanes(lambda b, x: _horner(b, x, _LOG_RATIO))


@inline
def exp(x: Lanes) -> Lanes:
    """Within 3 + 2|x| ulps, since the product is rounded."""
    return exp2(x * LOG2_E)


@inline
def log(x: Lanes) -> Lanes:
    """Within 3 ulps, for x from 2⁻¹²⁶ to 2¹²⁶."""
    exponent = _exponent(x * _ROOT_2)
    near_one = x * exp2(0 - exponent)
    s = (near_one - 1) / (near_one + 1)
    return exponent * _LN_2 + s * _log_ratio(s * s)


@inline
def times_sigmoid(factor: Lanes, x: Lanes) -> Lanes:
    """factor / (1 + exp(−x))"""
    return factor / (1 + exp2(x * -LOG2_E))


@inline
def normal_tail(x: Lanes) -> Lanes:
    """(1 − erf(x/√2))/2 within 2⁻²¹, for x ≥ 0."""
    return exp2(_log2_tail(x))
