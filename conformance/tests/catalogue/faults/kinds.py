"""How a kind of fault is declared, and the changes that several groups share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np

from .. import base
from ..formats import FP16, address, flushed, significand, through, toward_zero


@dataclass(frozen=True)
class Fault:
    name: str
    op: str
    group: str
    summary: str
    seen_in: str | None
    """A public report of this kind of fault on GitHub, as `owner/repository#number`."""
    explained_by: frozenset[str]
    crashes: bool
    build: Callable[[], SimpleNamespace]


class Group:
    """Calling it declares a kind: one fault for each op, with the diagnoses true of it."""

    def __init__(self, name, port=base.port):
        self.name, self.port, self.faults = name, port, []

    def __call__(self, name, ops, summary, diagnoses="", seen_in=None, crashes=False, **changes):
        keys = frozenset(diagnoses.split())
        for op in ops:
            build = partial(self.port, (op,), **changes)
            fault = Fault(f"{op}.{name}", op, self.name, summary, seen_in, keys, crashes, build)
            self.faults.append(fault)


def when(condition, **changes):
    """Makes the changes only in calls that meet the condition."""
    return {"store": lambda c: c.with_only(**(changes if condition(c) else {})).store}


def where(mask, **changes):
    """Makes the changes only in some elements of the main output."""
    return {"stored": base.Then(lambda v, c: np.where(mask(c), c.with_only(**changes).stored, v))}


def only(mask):
    """A change that puts zero in a step's value outside the mask."""
    return base.Then(lambda v, c: np.where(mask(c), v, 0))


def body(c, lanes=8):
    """The elements that a vector loop handles: of the whole array, or else of each row."""
    position, length = (c.index, c.n) if c.flat else (c.column, c.D)
    return position < length - length % lanes


def tail(c):
    return ~body(c)


def aligned(c, boundary=16):
    return all(
        address(v) % boundary == 0 for v in vars(c.raw).values() if isinstance(v, np.ndarray)
    )


def offset(array, boundary):
    """How many elements past a boundary the array starts."""
    return address(array) % boundary // array.itemsize


def keep(width):
    """A change that leaves `width` significant bits."""
    return base.Then(lambda v, c: significand(v, width))


def summed(mask):
    return {"squares": only(mask)}


def fail(c):
    raise RuntimeError("invalid launch configuration")


IN_STORAGE = base.Then(lambda v, c: through(v, c.dtype))
FLUSH_INPUT = base.Then(lambda v, c: flushed(v, c.dtype))
FLUSH_RESULT = base.Then(lambda v, c: flushed(v, c.out_dtype))
TRUNCATE = base.using(toward_zero)
NAN_TO_ZERO = base.Then(lambda v, c: np.where(np.isnan(v), 0, v))
SWALLOWED = "nan_swallowed"
UNWRITTEN = "never_written"
ROUNDED, SCALAR = "intermediate_rounded", "scalar_rounded"
IN_FP16 = base.Then(lambda v, c: through(v, FP16))


def groups(*names):
    return tuple(map(Group, names))


def half(c):
    return c.dtype.itemsize == 2


def clipped(low, high):
    return base.Then(lambda v, c: np.clip(v, low, high))
