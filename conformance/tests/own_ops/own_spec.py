"""One op for each thing that the built-in ones do not have."""

from opconform.spec import (
    BF16,
    BOOL,
    E4M3,
    E5M2,
    FP16,
    FP32,
    INT8,
    INT32,
    MATRIX,
    Arg,
    Op,
    amax,
    dot,
    exp,
    maximum,
    minimum,
    position,
    size,
    take,
    total,
    where,
)
from opconform.strategies import integers, magnitudes, positive

matmul = Op(
    "matmul",
    lambda a, b, bias: dot(a, b, "K") if bias is None else dot(a, b, "K") + bias,
    [
        Arg("a", "in", "the rows", ("M", "K")),
        Arg("b", "in", "the weights", ("K", "N")),
        Arg("bias", "in", "one offset per column", ("N",), optional=True),
        Arg("c", "out", "the product", ("M", "N")),
    ],
)


def attend(q, k, v, keep, scale, causal):
    head = position("H") // (size("H") // size("G"))
    scores = where(keep, dot(q, take(k, "G", head), "D") * scale, -30000.0)
    if causal:
        scores = where(position("S") <= position("L"), scores, -float("inf"))
    weights = exp(scores - amax(scores, "S"))
    return dot(weights, take(v, "G", head), "S") / total(weights, "S")


cross_attention = Op(
    "cross_attention",
    attend,
    [
        Arg("q", "in", "the queries", ("H", "L", "D"), domain=(-8, 1)),
        Arg("k", "in", "the keys", ("G", "S", "D"), domain=(-8, 1)),
        Arg("v", "in", "the values", ("G", "S", "D"), domain=(-8, 8)),
        Arg("keep", "in", "which keys count", ("S",), typed=BOOL),
        Arg("scale", "scalar", "of the scores", positive=True, domain=(-6, 0)),
        Arg("causal", "scalar", "whether later keys are hidden", typed=BOOL),
        Arg("o", "out", "the mixed values", ("H", "L", "D")),
    ],
    relate=lambda n: {"H": -(-n["H"] // n["G"]) * n["G"]},
    left_open=("q", "k", "v"),
)

roll = Op(
    "roll",
    lambda x, by: take(x, "D", (position("D") + by) % size("D")),
    [
        Arg("x", "in", "the rows", MATRIX),
        Arg("by", "scalar", "places to the left", typed=INT32, values=integers(0, 1000)),
        Arg("y", "out", "the rolled rows", MATRIX),
    ],
    exact=True,
)

masked_fill = Op(
    "masked_fill",
    lambda y, mask, value: where(mask, value, y),
    [
        Arg("y", "inout", "the values", MATRIX),
        Arg("mask", "in", "where to fill", MATRIX, typed=BOOL),
        Arg("value", "scalar", "what to fill with"),
    ],
    exact=True,
    flat=True,
)

embedding = Op(
    "embedding",
    lambda table, ids: take(table, "V", ids),
    [
        Arg("table", "in", "a row for each token", ("V", "D")),
        Arg("ids", "in", "the tokens", ("T",), typed=INT32, indexes="V"),
        Arg("y", "out", "their rows", ("T", "D")),
    ],
    exact=True,
)

column = Op(
    "column",
    lambda x, at: take(x, "D", at) > 0,
    [
        Arg("x", "in", "the rows", MATRIX),
        Arg("at", "scalar", "which column", indexes="D"),
        Arg("y", "out", "whether it is positive", ("rows",), typed=BOOL),
    ],
    exact=True,
)

diagonal = Op(
    "diagonal",
    lambda x: take(x, "D", position("rows")),
    [Arg("x", "in", "a square matrix", MATRIX), Arg("y", "out", "its diagonal", ("rows",))],
    exact=True,
    relate=lambda n: {"D": max(n["rows"], 1)},
)

quantize = Op(
    "quantize",
    lambda x, scale: minimum(maximum(x * scale, -448.0), 448.0),
    [
        Arg("x", "in", "the values", MATRIX),
        Arg("scale", "scalar", "a factor", positive=True, values=positive(magnitudes(-8, 8))),
        Arg("y", "out", "the values in eight bits", MATRIX, typed=1),
    ],
    exact=True,
    dtypes=((FP32, E4M3), (FP32, E5M2), (BF16, E4M3)),
    type_names=("x", "y"),
)

dequantize = Op(
    "dequantize",
    lambda x, scale: x * scale,
    [
        Arg("x", "in", "the values in eight bits", MATRIX),
        Arg("scale", "in", "a factor for each row", ("rows",), typed=FP32),
        Arg("y", "out", "the values", MATRIX, typed=1),
    ],
    dtypes=((E4M3, FP16), (E5M2, FP32), (E4M3, E5M2), (E5M2, E4M3)),
    type_names=("x", "y"),
)

weight_gradient = Op(
    "weight_gradient",
    lambda dy, x: dot(dy, x, "T"),
    [
        Arg("dy", "in", "the gradient of each token's output", ("T", "N")),
        Arg("x", "in", "each token's input", ("T", "K")),
        Arg("dw", "out", "the gradient of the weights", ("N", "K"), typed=FP32),
    ],
)

integer_matmul = Op(
    "integer_matmul",
    lambda a, b: dot(a, b, "K"),
    [
        Arg("a", "in", "the rows", ("M", "K"), typed=INT8),
        Arg("b", "in", "the weights", ("N", "K"), typed=INT8),
        Arg("c", "out", "the product", ("M", "N"), typed=INT32),
    ],
    exact=True,
    dtypes=((INT8,),),
)
