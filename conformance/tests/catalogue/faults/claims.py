"""Ports that claim to take strided arrays or calls at once, and do not."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import base
from ..base import ALL, BACKWARD, BROADCASTS, FORWARD, MUL, NORMS, STRIDED, THRESHOLD, Then
from .kinds import UNWRITTEN, Group, when


def claiming(ops, claims, **changes):
    port = base.port(ops, **changes)
    port.CLAIMS = claims
    return port


kind = Group("claims", claiming)


def misread(name, strides):
    """Reads an argument with other strides, which must reach no further than its own."""

    def step(_, c):
        v = getattr(c.raw, name)
        read = as_strided(v, strides=strides(v)).astype(c.compute)
        return read[:, None] if read.ndim == 1 and c.raw.x.ndim == 3 else read

    return {name: Then(step)}


def as_if_dense(v):
    forwards = all(stride > 0 for stride, n in zip(v.strides, v.shape, strict=True) if n > 1)
    return np.empty(v.shape, v.dtype).strides if forwards else v.strides


def unit_last_step(v):
    return (*v.strides[:-1], min(v.strides[-1], v.itemsize))


def store_through_reshape(c):
    c.raw.out.reshape(-1)[:] = c.stored.reshape(-1)


def store_whole_pitch(c):
    out = c.raw.out
    if out.strides[1] == out.itemsize and out.strides[0] > out.shape[1] * out.itemsize:
        as_strided(out, (len(out) - 1, out.shape[1] + 1))[:, -1] = 0
    base.store(c)


def store_in_memory_order(c):
    arrays = (c.raw.x, c.raw.out)
    flat = all(v.flags.forc for v in arrays)
    if not flat:
        return base.store(c)
    c.raw.out.ravel("K")[:] = c.stored.ravel("F" if np.isfortran(c.raw.x) else "C")
    return None


def first_row_only(v, c):
    """Takes a zero stride for one row, and so leaves the others out of a sum."""
    return np.where(c.row == 0, v, 0) if c.raw.dy.strides[0] == 0 else v


def strided(name, ops, summary, **changes):
    kind(name, ops, summary, claims=["strided"], **changes)


strided(
    "x_taken_as_dense", ALL, "The first input's strides are ignored.", **misread("x", as_if_dense)
)
strided("dy_taken_as_dense", BACKWARD, "dy's strides are ignored.", **misread("dy", as_if_dense))
strided(
    "vector_step_ignored",
    BROADCASTS + FORWARD + STRIDED,
    "A vector is taken to have a step of 1.",
    **misread("w", unit_last_step),
)
strided(
    "large_input_taken_as_dense",
    MUL,
    "A path for large calls ignores the second input's strides.",
    **when(lambda c: c.n > 100_000, **misread("w", as_if_dense)),
)
strided(
    "output_is_a_copy",
    MUL + THRESHOLD + FORWARD,
    "Flattening a strided output copies it, so the result is lost.",
    diagnoses=UNWRITTEN,
    store=store_through_reshape,
)
strided("padding_cleared", MUL + FORWARD, "A row's padding is written.", store=store_whole_pitch)
strided(
    "memory_order",
    THRESHOLD,
    "Arrays with no gaps are taken to have their axes in the same order.",
    store=store_in_memory_order,
)
strided(
    "broadcast_counted_once",
    BACKWARD,
    "A broadcast dy adds to dgamma for one row only.",
    terms=Then(first_row_only),
)
strided(
    "reversal_lost",
    MUL,
    "An input with a negative step is read forwards.",
    w=Then(lambda v, c: v[:, ::-1] if c.raw.w.strides[1] < 0 else v),
)


def in_scratch(key):
    """A step's value is put in a buffer that all threads share, and used from there."""

    def step(v, c):
        buffer = c.state.setdefault((key(c), v.dtype), np.empty(v.size, v.dtype))
        if buffer.size < v.size:
            buffer = c.state[key(c), v.dtype] = np.empty(v.size, v.dtype)
        view = buffer[: v.size].reshape(v.shape)
        view[...] = v
        return view

    return Then(step)


def publish_width(v, c):
    c.state["D"] = c.raw.x.shape[1]
    return v


def concurrent(name, ops, summary, **changes):
    kind(name, ops, summary, claims=["concurrent"], **changes)


concurrent("shared_scratch", ALL, "Threads share a buffer for x.", x=in_scratch(lambda c: None))
concurrent(
    "shared_row_scale",
    NORMS,
    "Calls of one shape share a buffer for r.",
    r=in_scratch(lambda c: c.raw.x.shape),
)
concurrent(
    "shared_width",
    FORWARD,
    "The width is kept in a global, so only calls of different shapes clash.",
    x=Then(publish_width),
    D=lambda c: c.state["D"],
)
