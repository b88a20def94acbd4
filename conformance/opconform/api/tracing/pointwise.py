"""The rules for ops on single elements, and for those that make constants."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opconform.api.tracing.values import (
    Node,
    Operand,
    Value,
    constant,
    converted,
    half_format,
    rounded,
    rule,
    source_of,
    step,
    term_in,
    truth,
    with_source,
)
from opconform.numerics.formula import (
    Term,
    equal,
    erf,
    exp,
    log,
    maximum,
    minimum,
    rounded_once,
    rsqrt,
    sqrt,
    tanh,
    term_of,
    where,
)
from opconform.numerics.reductions import Axes
from opconform.ops.common.activations import gelu, gelu_tanh

_MOST_MULTIPLICATIONS = 3


def _sigmoid(x: Term) -> Term:
    return 1 / (1 + exp(-x))


def _monotone(function: np.ufunc, margin: float = 0.0) -> Callable[[Term], Term]:
    """The margin is for a function that may be built from a logarithm."""
    return lambda x: step("may_deviate", step("monotone", x, detail=function), margin)


def _stepwise(function: Callable[[Any], Any]) -> Callable[[Term], Term]:
    return lambda x: step("stepwise", x, detail=function)


def _sin(x: Term) -> Term:
    return step("periodic", x, detail=np.sin)


def _cos(x: Term) -> Term:
    return step("periodic", x, detail=np.cos)


def _softplus(x: Term, beta: float = 1, threshold: float = 20) -> Term:
    """Past the threshold a kernel may go on with the formula, if FP32 cannot tell."""
    scaled = x * beta
    smooth = (maximum(scaled, 0) + log(1 + exp(-abs(scaled)))) / beta
    return smooth if threshold >= 20 else where(scaled > threshold, x, smooth)


def _elu(x: Term, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Term:
    return where(x > 0, x * scale, (exp(x * input_scale) - 1) * alpha * scale)


def _celu(x: Term, alpha: float = 1) -> Term:
    return _elu(x, alpha, 1, 1 / alpha)


def _leaky_relu(x: Term, slope: float = 0.01) -> Term:
    return maximum(x, 0) + minimum(x, 0) * slope


def _gelu(x: Term, approximate: str = "none") -> Term:
    return gelu(x) if approximate == "none" else gelu_tanh(x)


_FUNCTIONS: dict[str, Callable[..., Term]] = {
    "sqrt": sqrt,
    "exp": exp,
    "exp2": lambda x: exp(x * math.log(2)),
    "expm1": lambda x: exp(x) - 1,  # as torch.compile has it
    "log": log,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "log1p": _monotone(np.log1p),
    "reciprocal": lambda x: 1 / x,
    "tanh": tanh,
    "erf": erf,
    "erfc": lambda x: 1 - erf(x),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "gelu": _gelu,
    "softplus": _softplus,
    "mish": lambda x: x * tanh(_softplus(x)),
    "elu": _elu,
    "celu": _celu,
    "leaky_relu": _leaky_relu,
    "sin": _sin,
    "cos": _cos,
    "tan": lambda x: _sin(x) / _cos(x),
    "sinh": lambda x: (exp(x) - exp(-x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "asin": _monotone(np.arcsin),
    "acos": _monotone(np.arccos),
    "atan": _monotone(np.arctan),
    "asinh": _monotone(np.arcsinh, 2.0**-21),
    "acosh": _monotone(np.arccosh, 2.0**-21),
    "atanh": _monotone(np.arctanh, 2.0**-21),
    "floor": _stepwise(np.floor),
    "ceil": _stepwise(np.ceil),
    "trunc": _stepwise(np.trunc),
    "sign": _stepwise(np.sign),
    "sgn": _stepwise(np.sign),
    "isnan": lambda x: step("classify", x, detail=np.isnan),
    "isinf": lambda x: step("classify", x, detail=np.isinf),
    "logical_not": lambda x: equal(x, 0),
}


@rule(*_FUNCTIONS)
def _function(node: Node, x: Value, *options: Any, **named: Any) -> Term:
    return _FUNCTIONS[node.name](x.read, *options, **named)


@rule("rsqrt")
def _rsqrt(node: Node, x: Operand) -> Term:
    root = sqrt(node.read(x))
    return rsqrt(node.read(x)) if (narrow := node.narrow_on_cpu(root)) is root else 1 / narrow


@rule("log_sigmoid_forward")
def _log_sigmoid(node: Node, x: Value) -> list[Term]:
    return [-_softplus(-x.read), exp(-abs(x.read))]


@rule("hardshrink_backward", "softshrink_backward")
def _shrink_backward(node: Node, gradient: Value, x: Value, edge: float) -> Term:
    return where(abs(x.read) > node.read(edge), gradient.term, 0)


@rule("round")
def _round(node: Node, x: Value, decimals: int = 0) -> Term:
    if not decimals:
        return step("stepwise", x.read, detail=np.rint)
    return step("stepwise", x.read * 10.0**decimals, detail=np.rint) / 10.0**decimals


def _scaled(node: Node, b: Operand, alpha: float) -> Term:
    return node.read(b) if alpha == 1 else node.narrow(node.read(b) * node.read(alpha))


@rule("add")
def _add(node: Node, a: Operand, b: Operand, alpha: float = 1) -> Term:
    return node.read(a) + _scaled(node, b, alpha)


@rule("sub")
def _sub(node: Node, a: Operand, b: Operand, alpha: float = 1) -> Term:
    """As in a formula, a mean that is subtracted may be a running one, and x − max rounds once."""
    other = _scaled(node, b, alpha)
    if (source := source_of(other)).step == "mean":
        other = with_source(other, replace(source, step="running_mean"))
    return step("shift" if source.step == "amax" else "subtract", node.read(a), other)


@rule("rsub")
def _rsub(node: Node, a: Operand, b: Operand, alpha: float = 1) -> Term:
    return _sub(node, b, a, alpha)


def _factor(node: Node, x: Operand) -> Term:
    """A number stays in FP32 where it multiplies or divides."""
    return node.read(x) if isinstance(x, Value) else term_in(x)


@rule("mul")
def _mul(node: Node, a: Operand, b: Operand) -> Term:
    return _factor(node, a) * _factor(node, b)


@rule("div")
def _div(node: Node, a: Operand, b: Operand, rounding_mode: str | None = None) -> Term:
    dividend, divisor = _factor(node, a), _factor(node, b)
    if rounding_mode:
        whole = np.floor if rounding_mode == "floor" else np.trunc
        return step("stepwise", node.narrow(dividend / node.read(b)), detail=whole)
    along = source_of(dividend).detail
    summed = source_of(dividend).step == "total" and dividend.format is None
    is_mean = summed and isinstance(along, Axes) and b == along.count
    return step("mean" if is_mean else "divide", dividend, divisor)


@rule("floor_divide")
def _floor_divide(node: Node, a: Operand, b: Operand) -> Term:
    return _div(node, a, b, "floor")


@rule("remainder", "fmod")
def _remainder(node: Node, a: Operand, b: Operand) -> Term:
    whole = _div(node, a, b, "trunc" if node.name == "fmod" else "floor")
    return node.read(a) - node.narrow(whole * node.read(b))


@rule("pow")
def _pow(node: Node, a: Operand, b: Operand) -> Term:
    """Beyond the plain cases it is exp(b·log|a|)."""
    base, exponent = node.read(a), node.read(b)
    if not isinstance(b, Value):
        if b in (0, 0.5, -0.5):
            return {0: term_of(1), 0.5: sqrt(base), -0.5: _rsqrt(node, a)}[b]
        if b == int(b) and abs(b) <= _MOST_MULTIPLICATIONS:
            power = base
            for _ in range(abs(int(b)) - 1):
                power = node.narrow(power) * base
            return power if b > 0 else 1 / node.narrow(power)
    half = exponent * 0.5
    even, whole = (equal(step("stepwise", x, detail=np.floor), x) for x in (half, exponent))
    sign = where(base > 0, 1, where(whole, where(even, 1, -1), step("undefined")))
    at_zero = where(exponent > 0, 0, where(exponent < 0, step("undefined"), 1))
    return where(equal(base, 0), at_zero, sign * exp(exponent * log(abs(base))))


@rule("hypot")
def _hypot(node: Node, a: Value, b: Value) -> Term:
    return sqrt(a.read * a.read + b.read * b.read)


@rule("copysign")
def _copysign(node: Node, a: Value, b: Operand) -> Term:
    size, sign = abs(a.term), term_in(b)
    zero = where(equal(size, 0), 0, step("undefined"))  # the sign of a zero is not followed
    return where(sign > 0, size, where(sign < 0, -size, zero))


@rule("atan2")
def _atan2(node: Node, y: Value, x: Value) -> Term:
    half_circle = where(x.read < 0, where(y.read < 0, -math.pi, math.pi), 0)
    on_the_cut = minimum(x.read < 0, equal(y.read, 0))  # where the sign of a zero decides
    return where(on_the_cut, step("undefined"), _FUNCTIONS["atan"](y.read / x.read) + half_circle)


_COMPARISONS = {"gt": "greater", "ge": "greater_equal", "lt": "less", "le": "less_equal"}


@rule(*_COMPARISONS, "eq", "ne", integers=True)
def _compare(node: Node, a: Value, b: Operand) -> Term:
    name = node.name
    dtype = torch.result_type(a.tensor, b.tensor if isinstance(b, Value) else b)
    if dtype == torch.float32 and not isinstance(b, Value):
        b = float(np.float32(b))
    left, right = (rounded(term_in(each), half_format(dtype)) for each in (a, b))
    if name in _COMPARISONS:
        return step(_COMPARISONS[name], left, right)
    same = equal(left, right)
    # Where both sides have the same error, it cancels.
    if isinstance(b, Value) and a.term is b.term:
        same = equal(_FUNCTIONS["isnan"](left), 0)
    for x, greatest in ((a, b), (b, a)):
        if isinstance(x, Value) and isinstance(greatest, Value) and _is_amax(greatest.term, x):
            same = step("is_greatest", x.read, detail=source_of(greatest.term).detail)
    return same if name == "eq" else equal(same, 0)


def _is_amax(term: Term, x: Value) -> bool:
    """Whether each element of x meets its own row's maximum, as in the gradient of amax."""
    source, moves = source_of(term), []
    if source.step != "amax" or source.operands[0] is not x.term:
        return False
    if not isinstance(source.detail, Axes):
        return False
    while term is not source:
        moves += [term.detail] * (term.step == "rearrange")
        term = term.operands[0]
    rows = source.detail.reduce(np.maximum, np.arange(x.tensor.numel()).reshape(x.shape))
    return bool(np.all(functools.reduce(lambda a, move: move(a), moves[::-1], rows) == rows))


@rule("logical_and", "logical_or", "logical_xor")
def _logical(node: Node, a: Value, b: Value) -> Term:
    left, right, name = truth(a.read), truth(b.read), node.name
    if "xor" in name:
        return equal(equal(left, right), 0)
    return minimum(left, right) if "and" in name else maximum(left, right)


@rule("neg")
def _neg(node: Node, x: Value) -> Term:
    return replace(-x.term, format=x.term.format)


@rule("abs", integers=True)
def _abs(node: Node, x: Value) -> Term:
    return abs(x.term)


@rule("clamp", "clamp_min", "hardtanh", integers=True)
def _clamp(node: Node, x: Operand, low: Any = None, high: Any = None) -> Term:
    if node.name == "hardtanh":
        low, high = -1 if low is None else low, 1 if high is None else high
    term = node.chosen(x) if low is None else maximum(node.chosen(x), node.chosen(low))
    return term if high is None else minimum(term, node.chosen(high))


@rule("maximum", "fmax", "relu", integers=True)
def _maximum(node: Node, a: Operand, b: Operand = 0) -> Term:
    return _clamp(node, a, b)


@rule("minimum", "fmin", "clamp_max", integers=True)
def _minimum(node: Node, a: Operand, b: Operand) -> Term:
    return _clamp(node, a, None, b)


@rule("where", integers=True)
def _where(node: Node, condition: Value, a: Operand, b: Operand) -> Term:
    return where(condition.term, node.chosen(a), node.chosen(b))


@rule("masked_fill", integers=True)
def masked_fill(node: Node, x: Value, mask: Value, value: Operand) -> Term:
    return _where(node, mask, value, x)


@rule("clone", "_to_copy", "lift_fresh_copy", integers=True)
def _convert(node: Node, x: Value, *_: Any, **__: Any) -> Term:
    return converted(x, node.result.dtype)


def _filled(node: Node, value: Operand) -> Term:
    exact = node.result.dtype.is_floating_point or isinstance(value, Value)
    return node.chosen(value) if exact else constant(node.result.new_tensor(value).item())


@rule("copy", "fill", "full", "full_like", integers=True)
def _fill(node: Node, like: Any, value: Operand, *_: Any, **__: Any) -> Term:
    return _filled(node, value)


@rule("new_full", integers=True)
def _new_full(node: Node, like: Any, shape: Any, value: float, **_: Any) -> Term:
    return _filled(node, value)


@rule("scalar_tensor", integers=True)
def _scalar_tensor(node: Node, value: float, **_: Any) -> Term:
    return _filled(node, value)


@rule("zero", "zeros", "zeros_like", "new_zeros", "_efficientzerotensor", integers=True)
def _zeros(node: Node, *_: Any, **__: Any) -> Term:
    return term_of(0)


@rule("ones", "ones_like", "new_ones", integers=True)
def _ones(node: Node, *_: Any, **__: Any) -> Term:
    return term_of(1)


@rule("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", integers=True)
def _empty(node: Node, *_: Any, **__: Any) -> Term:
    return step("undefined")


@rule("arange")
def _arange(node: Node, *numbers: float, **_: Any) -> Term:
    start, stride = numbers[0] * (len(numbers) > 1), (*numbers, 1, 1)[2]
    offsets = np.arange(node.shape[0]) * float(stride)
    if start == int(start) and stride == int(stride):
        return node.narrow(constant(start + offsets))
    return rounded_once(node.narrow(constant(offsets) + node.read(start)))
