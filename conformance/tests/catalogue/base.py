"""One correct NumPy port, written as named steps so that a variant can replace any of them.

A step is a function of the call, `c`. Reading `c.name` runs that step once. The ops share names,
so that one change applies to many: `x` is the first input, `w` the second operand, `y` the result
before it is rounded, and `side` is dgamma or inv_rms. `c.raw` holds the arguments as given, with
the main output as `out`. Rows run along axis 1, in the strided op too.
"""

from dataclasses import dataclass
from inspect import Parameter, Signature
from types import SimpleNamespace

import numpy as np

from .formats import FP32, narrowed, through

# The contract's name for each argument, then its name here where the two differ.
ARGUMENTS = {
    "clamp": "y:x lo hi",
    "mul_inplace": "y:x x:w",
    "div_inplace": "y:x x:w",
    "axpby_inplace": "y:x x:w a b",
    "threshold_u8": "x t y:out",
    "cast": "src:x dst:out",
    "add_row_bias_inplace": "y:x bias:w",
    "modulate": "x scale:w shift y:out",
    "broadcast_mul": "x v:w y:out",
    "rms_norm_forward": "x gamma:w eps y:out",
    "rms_norm_backward": "x gamma:w dy eps dx:out dgamma:side",
    "rms_norm_vector": "x gamma:w beta:shift eps y:out",
    "rms_norm_strided": "x scale:w bias:shift eps y:out inv_rms:side compute",
}


def roles(words):
    return {word.split(":")[-1]: word.split(":")[0] for word in words.split()}


ROLES = {op: roles(words) for op, words in ARGUMENTS.items()}

ALL = tuple(ARGUMENTS)
CLAMP, MUL, DIV, AXPBY, THRESHOLD, CAST, BIAS, MODULATE, BROADCAST = ((op,) for op in ALL[:9])
FORWARD, BACKWARD, VECTOR, STRIDED = ((op,) for op in ALL[9:])
FORWARDS = FORWARD + VECTOR + STRIDED
NORMS = FORWARDS + BACKWARD
PAIRWISE = MUL + DIV + AXPBY
FLAT = CLAMP + PAIRWISE + THRESHOLD + CAST
BROADCASTS = BIAS + MODULATE + BROADCAST
WITH_VECTOR = BROADCASTS + FORWARD + BACKWARD + STRIDED
EXACT_FLOAT = CLAMP + MUL + DIV + CAST + BIAS + BROADCAST
BOUNDED = AXPBY + MODULATE + NORMS
FLOAT_RESULT = EXACT_FLOAT + BOUNDED
OUT_OF_PLACE = tuple(op for op in ALL if "out" in ROLES[op])
MAY_ALIAS = PAIRWISE + MODULATE + BROADCAST + FORWARD


def load(name):
    def step(c):
        v = np.asarray(getattr(c.raw, name)).astype(c.compute, copy=False)
        return v[:, None] if v.ndim == 1 and c.raw.x.ndim == 3 else v

    return step


def store(c):
    # Both results come first, as `out` may be an input.
    stored, side = c.stored, None if c.raw.side is None else c.side_stored
    np.copyto(c.raw.out, stored, where=c.written)
    if side is not None:
        np.copyto(c.raw.side, side.reshape(c.raw.side.shape), where=c.side_written)


def along(c, axis):
    shape = c.raw.out.shape
    axis %= len(shape)
    return np.arange(shape[axis]).reshape([-1 if i == axis else 1 for i in range(len(shape))])


def rounded_under(convention, v, c):
    return through(v, c.dtype) if convention in c.raw.follows else v


COMMON = {name: load(name) for name in ("x", "w", "dy", "lo", "hi", "a", "b", "t", "eps")} | {
    "shift": lambda c: c.compute.type(0) if c.raw.shift is None else load("shift")(c),
    "old": load("side"),
    "dtype": lambda c: c.raw.x.dtype,
    "out_dtype": lambda c: c.raw.out.dtype,
    "compute": lambda c: np.dtype(c.raw.compute),
    "flat": lambda c: c.op in FLAT,
    "n": lambda c: c.raw.x.size,
    "rows": lambda c: c.raw.x.shape[0],
    "D": lambda c: c.raw.x.shape[1],
    "row": lambda c: along(c, 0),
    "column": lambda c: along(c, 1),
    "index": lambda c: np.arange(c.n, dtype=np.int32).reshape(c.raw.x.shape),
    "sum": lambda c: lambda v, axis: v.sum(axis, keepdims=True),
    "narrow": lambda c: narrowed,
    "stored": lambda c: c.narrow(c.y, c.out_dtype),
    "side_stored": lambda c: c.narrow(c.side, c.raw.side.dtype),
    "written": lambda c: True,
    "side_written": lambda c: True,
    "store": store,
    "empty": lambda c: None,
    "run": lambda c: c.store if c.n else c.empty,
}
NORM = {
    "squares": lambda c: c.x * c.x,
    "total": lambda c: c.sum(c.squares, 1),
    "mean": lambda c: c.total / c.D,
    "radicand": lambda c: c.mean + c.eps,
    "r": lambda c: 1 / np.sqrt(c.radicand),
    "normed": lambda c: c.x * c.r,
    "gained": lambda c: rounded_under("round_before_gamma", c.normed, c),
    "gain": lambda c: 1 + c.w if "one_plus_gamma" in c.raw.follows else c.w,
    "product": lambda c: c.gained * c.gain,
    "y": lambda c: c.product if c.raw.shift is None else c.product + c.shift,
}
STEPS = {
    "clamp": {
        "raised": lambda c: np.where(c.x < c.lo, c.lo, c.x),
        "y": lambda c: np.where(c.raised > c.hi, c.hi, c.raised),
    },
    "mul_inplace": {"y": lambda c: c.x * c.w},
    "div_inplace": {"y": lambda c: c.x / c.w},
    "axpby_inplace": {
        "product": lambda c: c.a * c.x,
        "addend": lambda c: c.b * c.w,
        "y": lambda c: c.product + c.addend,
    },
    "threshold_u8": {"y": lambda c: c.x > c.t},
    "cast": {
        "y": lambda c: c.x,
        "copied": lambda c: c.raw.x.copy(),
        "stored": lambda c: c.copied if c.dtype == c.out_dtype else c.narrow(c.y, c.out_dtype),
    },
    "add_row_bias_inplace": {"y": lambda c: c.x + c.w},
    "modulate": {
        "factor": lambda c: 1 + c.w,
        "product": lambda c: c.x * c.factor,
        "y": lambda c: c.product + c.shift,
    },
    "broadcast_mul": {"y": lambda c: c.x * c.w},
    "rms_norm_forward": NORM,
    "rms_norm_backward": NORM
    | {
        "weighted": lambda c: c.w * c.dy,
        "P": lambda c: c.sum(c.x * c.weighted, 1),
        "mean_P": lambda c: c.P / c.D,
        "correction": lambda c: c.x * (c.r * c.r * c.mean_P),
        "y": lambda c: c.r * (c.weighted - c.correction),
        "terms": lambda c: c.dy * c.normed,
        "gradient": lambda c: c.sum(c.terms, 0)[0],
        "side": lambda c: c.old + c.gradient,
    },
    "rms_norm_vector": NORM,
    "rms_norm_strided": NORM | {"side": lambda c: c.r},
}


@dataclass(frozen=True)
class Then:
    """A change that keeps a step and passes its value through `function(value, c)`."""

    function: object


class Call:
    def __init__(self, op, raw, changes, state, rng):
        self.op, self.raw, self.changes, self.state, self.rng = op, raw, changes, state, rng

    def __getattr__(self, name):
        right = STEPS[self.op].get(name) or COMMON.get(name)
        step = self.changes.get(name, right)
        value = step.function(right(self), self) if isinstance(step, Then) else step(self)
        setattr(self, name, value)
        return value

    def with_only(self, **changes):
        """The same call, started again with these changes in place of its own."""
        return Call(self.op, self.raw, changes, self.state, self.rng)


def arguments(op, values, follows):
    given = dict(zip(ROLES[op], values, strict=True), follows=follows)
    raw = SimpleNamespace(
        **{"shift": None, "side": None, "compute": FP32, "out": given["x"]} | given
    )
    if op in VECTOR:
        raw.x, raw.out = raw.x[None], raw.out[None]
    return raw


def kernel(op, follows=(), **changes):
    """The op as a port's function, with state of its own."""
    state, rng = {}, np.random.default_rng(0)

    def function(*values):
        with np.errstate(all="ignore"):
            _ = Call(op, arguments(op, values, follows), changes, state, rng).run

    names = ROLES[op].values()
    function.__signature__ = Signature([Parameter(n, Parameter.POSITIONAL_ONLY) for n in names])
    function.__name__ = op
    return function


def port(ops, follows="", declares=None, **changes):
    """It computes by the conventions that it `follows`, and by default `declares` the same."""
    built = SimpleNamespace(**{op: kernel(op, follows.split(), **changes) for op in ops})
    if declared := (follows if declares is None else declares).split():
        built.CONVENTIONS = dict.fromkeys(ops, declared)
    return built


def using(function):
    """A replacement for `sum` or `narrow`, the steps whose values are functions."""
    return lambda c: function


def sequential(v, axis):
    return np.add.accumulate(v, axis, dtype=v.dtype).take([-1], axis)


def blocks(v, axis, size):
    """`v` padded with zeros, and `axis` split into blocks (at `axis`) of `size` (after it)."""
    count = -(-v.shape[axis] // size)
    before, after = v.shape[:axis], v.shape[axis + 1 :]
    padded = np.zeros((*before, count * size, *after), v.dtype)
    padded[(slice(None),) * axis + (slice(v.shape[axis]),)] = v
    return padded.reshape(*before, count, size, *after)
