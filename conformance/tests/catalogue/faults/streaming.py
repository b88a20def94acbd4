"""Faults in the paths for arrays that are larger than a cache, or than one grid can hold."""

import numpy as np

from ..base import (
    AXPBY,
    BACKWARD,
    BIAS,
    BROADCAST,
    CAST,
    CLAMP,
    DIV,
    FORWARD,
    MODULATE,
    MUL,
    STRIDED,
    THRESHOLD,
    VECTOR,
    Then,
    using,
)
from ..formats import BF16, address, through, ties_away
from .kinds import NAN_TO_ZERO, ROUNDED, SWALLOWED, TRUNCATE, UNWRITTEN, Group, summed, when

kind = Group("size")
LINE = 64


def streamed(name, ops_by_mib, does, diagnoses, **changes):
    for mib, ops in ops_by_mib.items():
        kind(
            f"{name}_from_{mib}_mib",
            ops,
            f"The streaming store, for outputs of {mib} MiB or more, {does}.",
            diagnoses,
            **when(lambda c, mib=mib: c.raw.out.nbytes >= mib << 20, **changes),
        )


def head(c):
    """How many elements of the output lie before its first cache line."""
    return -address(c.raw.out) % LINE // c.out_dtype.itemsize


def whole_lines(c):
    return c.index < c.n - (c.n - head(c)) % (LINE // c.out_dtype.itemsize)


def after_each_rows_head(c):
    size = c.out_dtype.itemsize
    return c.column >= -(address(c.raw.out) + c.row * c.D * size) % 16 // size


streamed(
    "tail_lost",
    {4: THRESHOLD, 8: MUL, 16: FORWARD, 32: CAST},
    "does not write what follows the last whole cache line",
    UNWRITTEN,
    written=whole_lines,
)
streamed(
    "head_lost",
    {4: CAST, 16: AXPBY, 32: CLAMP},
    "does not write what precedes the first cache line",
    UNWRITTEN,
    written=lambda c: c.index >= head(c),
)
streamed(
    "row_heads_lost",
    {8: MODULATE, 16: BACKWARD},
    "does not write what precedes each row's first 16-byte boundary",
    UNWRITTEN,
    written=after_each_rows_head,
)
streamed(
    "truncation",
    {4: STRIDED, 8: DIV, 16: FORWARD, 32: CAST},
    "truncates",
    "truncation",
    narrow=TRUNCATE,
)
streamed(
    "ties_away",
    {8: CAST, 16: BIAS},
    "rounds ties away from zero",
    "ties_away",
    narrow=using(ties_away),
)
streamed(
    "nan_stored_as_zero",
    {4: FORWARD, 8: CLAMP, 16: CAST, 32: BROADCAST},
    "stores a NaN as 0",
    SWALLOWED,
    y=NAN_TO_ZERO,
)


def in_three_kernels(name, does, diagnoses="", **changes):
    kind(
        f"three_kernels_{name}",
        VECTOR,
        f"Past 5·2²⁰ elements, the path that sums, merges and scales in three kernels {does}.",
        diagnoses,
        **when(lambda c: c.n > 5 * 2**20, **changes),
    )


def partials_in_bf16(c):
    partials = np.add.reduceat(c.squares, np.arange(0, c.n, 2**16), axis=1)
    return c.sum(through(partials, BF16), 1)


def with_the_last_total(total, c):
    before, c.state["total"] = c.state.get("total", 0), total
    return total + before


in_three_kernels("forget_eps", "forgets eps", "eps_ignored", radicand=lambda c: c.mean)
in_three_kernels("forget_beta", "forgets beta", y=lambda c: c.product)
in_three_kernels(
    "lose_the_tail",
    "does not sum the squares after the last whole vector",
    **summed(lambda c: c.column < c.n - c.n % 4),
)
in_three_kernels(
    "lose_a_partial_sum",
    "loses partial sum 1,024, of 4,096 squares",
    **summed(lambda c: c.column // 4096 != 1024),
)
in_three_kernels(
    "round_partial_sums", "holds partial sums in BF16", ROUNDED, total=partials_in_bf16
)
in_three_kernels("keep_the_total", "never clears its total", total=Then(with_the_last_total))
in_three_kernels("drop_nan", "leaves a NaN out of the sum", SWALLOWED, squares=NAN_TO_ZERO)
