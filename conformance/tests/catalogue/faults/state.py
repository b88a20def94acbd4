"""Faults that depend on earlier calls or on timing."""

import numpy as np

from ..base import (
    AXPBY,
    BACKWARD,
    BIAS,
    CAST,
    CLAMP,
    DIV,
    FORWARD,
    MODULATE,
    MUL,
    NORMS,
    STRIDED,
    THRESHOLD,
    VECTOR,
    WITH_VECTOR,
    Then,
)
from ..formats import (
    FP32,
    address,
)
from .kinds import (
    Group,
    only,
    when,
)

kind = Group("state")


def cached(key):
    """A step's first value for each key is used ever after."""
    return Then(lambda v, c: c.state.setdefault(key(c), np.array(v)))


def kept_while(key):
    """A step's value is used again for as long as calls in a row have the same key."""

    def step(v, c):
        if c.state.get("key") != key(c):
            c.state.update(key=key(c), value=np.array(v))
        return c.state["value"]

    return Then(step)


def previous(c, value):
    """What the call before left in a scratch buffer, cut or repeated to this call's shape."""
    last, c.state["last"] = c.state.get("last", 0), np.array(value)
    return np.resize(last, np.shape(value)).astype(c.compute)


def never_reset(v, c):
    c.state["sum"] = v + np.resize(c.state.get("sum", 0), v.shape).astype(v.dtype)
    return c.state["sum"]


def stale_padding(total, c):
    """The scratch row is summed in whole vectors, and its end holds what a wider call left."""
    scratch = c.state.setdefault("scratch", np.zeros(4104, c.compute))
    if c.D > 4096:
        return total
    scratch[: c.D] = c.squares[-1]
    return total + scratch[c.D : c.D + -c.D % 8].sum()


def stale_bias(c):
    if c.raw.shift is not None:
        c.state[c.D] = c.shift.copy()
    return c.product + c.state.get(c.D, 0)


def rarely(c, shape, odds):
    return c.rng.random(shape) < 1 / odds


def missing_barrier(total, c):
    late = c.squares[:, 32:64].sum(1, keepdims=True)
    return np.where(rarely(c, total.shape, 20 if c.op in VECTOR else 300), total - late, total)


def counted(c):
    c.state["calls"] = c.state.get("calls", 0) + 1
    return c.state["calls"]


def operand_key(c):
    return c.raw.w.shape, c.raw.w.dtype, c.compute


kind(
    "sum_not_reset",
    NORMS,
    "The sum of squares starts from the last call's.",
    total=Then(never_reset),
)
kind(
    "sum_not_reset_when_large",
    VECTOR,
    "The global sum of the path for over 2¹⁶ elements is not reset.",
    **when(lambda c: c.n > 2**16, total=Then(never_reset)),
)
kind(
    "dgamma_scratch_not_reset",
    BACKWARD,
    "The scratch for dgamma still holds the last call's sums.",
    gradient=Then(lambda v, c: v + previous(c, v)),
)
kind(
    "nan_outlives_call",
    FORWARD + VECTOR,
    "The scratch is cleared by a multiply with 0, so a NaN reaches the next call.",
    total=Then(lambda v, c: v + 0 * previous(c, v)),
)
kind(
    "stale_padding",
    FORWARD,
    "The end of a scratch row keeps squares from a wider call.",
    total=Then(stale_padding),
)
kind(
    "stale_bias",
    STRIDED,
    "A call with no bias uses the last one given for that width.",
    y=stale_bias,
)
kind(
    "vector_cached_by_shape",
    WITH_VECTOR,
    "The widened vector is cached by its shape and dtype.",
    w=cached(operand_key),
)
kind(
    "vector_cached_by_address",
    BIAS + MODULATE + FORWARD,
    "The widened vector is kept while its address and shape stay the same.",
    w=kept_while(lambda c: (address(c.raw.w), operand_key(c))),
)
kind(
    "r_cached_by_address",
    FORWARD + BACKWARD,
    "r is kept while x's address and shape and eps stay the same.",
    r=kept_while(lambda c: (address(c.raw.x), c.raw.x.shape, c.dtype, c.raw.eps)),
)
for scalar, ops in (("hi", CLAMP), ("b", AXPBY), ("t", THRESHOLD), ("eps", NORMS)):
    kind(
        f"{scalar}_compiled_in",
        ops,
        f"{scalar} is compiled into a kernel that is cached by shape and dtype.",
        "eps_ignored" * (scalar == "eps"),
        **{scalar: cached(lambda c: (c.raw.x.shape, c.dtype, c.compute))},
    )
kind(
    "width_compiled_in",
    FORWARD + VECTOR,
    "D is compiled into a kernel that is cached by the next power of two.",
    mean=lambda c: c.total / c.state.setdefault((c.D - 1).bit_length(), c.D),
)
kind(
    "kernel_cached_by_size",
    CLAMP + MUL + FORWARD,
    "FP16 and BF16 share a cache entry, so one is read as the other.",
    x=lambda c: c.raw.x.view(c.state.setdefault(c.dtype.itemsize, c.dtype)).astype(FP32),
)
kind(
    "scratch_sized_by_first_call",
    CAST + MODULATE + BACKWARD,
    "The scratch is sized by the first call, and what does not fit in it is not written.",
    "never_written",
    written=lambda c: c.index < c.state.setdefault("size", max(c.n, 4096)),
)
kind(
    "wrong_after_empty_call",
    AXPBY + FORWARD,
    "An empty call leaves a flag set, and the next call does nothing.",
    "never_written",
    empty=lambda c: c.state.update(skip=True),
    written=lambda c: not c.state.pop("skip", False),
)
kind(
    "ring_buffer_wraps",
    DIV + VECTOR,
    "Every 64th call finds its queue full and is dropped.",
    "never_written",
    written=lambda c: counted(c) % 64 != 0,
)

kind(
    "missing_barrier",
    NORMS,
    "Now and then a sum is read before the second warp has added to it.",
    seen_in="NVIDIA/apex#1184",
    total=Then(missing_barrier),
)
kind(
    "r_overwritten_early",
    FORWARD + BACKWARD,
    "In rows wider than 256, one row in 500 has a warp that reads the next row's r.",
    **when(
        lambda c: c.D > 256,
        r=Then(
            lambda r, c: np.where(rarely(c, r.shape, 500) & (c.column < 32), np.roll(r, -1, 0), r)
        ),
    ),
)
kind(
    "dgamma_race",
    BACKWARD,
    "One row in 300 loses its update of dgamma.",
    seen_in="meta-pytorch/tritonbench#1266",
    terms=only(lambda c: ~rarely(c, (c.rows, 1), 300) | (c.row == 0)),
)
kind(
    "dgamma_race_on_one_element",
    BACKWARD,
    "One update of dgamma in 20,000 is lost.",
    terms=only(lambda c: ~rarely(c, c.x.shape, 20000) | (c.row == 0)),
)
kind(
    "neighbours_race",
    THRESHOLD + CAST,
    "Threads share a word at their boundary, and one store in 200,000 is lost.",
    "never_written",
    **when(lambda c: c.n > 4096, written=lambda c: ~rarely(c, c.raw.x.shape, 200000)),
)
