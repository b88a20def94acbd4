"""A traced tensor, and the pieces from which the rules for ATen's ops build their formulas."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch

from opconform.numerics.arrays import to_numpy
from opconform.numerics.formats import FORMATS, FP32, INT32, Array, Format
from opconform.numerics.formula import Term, may_round, round_to, term_of
from opconform.spec import Shape

Rule = TypeVar("Rule", bound=Callable[..., Any])
Operand: TypeAlias = "Value | float"

FORMAT_OF_DTYPE = {getattr(torch, fmt.dtype.name): fmt for fmt in FORMATS.values()}
FORMAT_OF_DTYPE |= {torch.uint8: INT32, torch.int16: INT32}
RULES: dict[str, Callable[..., Any]] = {}
"""By the name of an ATen op. Each takes a `Node` and the op's arguments, with a `Value` for each
tensor, and gives a term for each result."""
TAKE_INTEGERS: set[str] = set()
"""The ops whose rules hold for integers too. PyTorch itself works the others out on those."""


class Unsupported(Exception):
    """A rule does not cover these arguments. The message says which."""


def rule(*names: str, integers: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        TAKE_INTEGERS.update(names if integers else ())
        return function

    return register


def as_array(tensor: torch.Tensor) -> Array:
    return to_numpy(tensor).astype(FORMAT_OF_DTYPE[tensor.dtype].dtype, copy=False)


def half_format(dtype: torch.dtype | None) -> Format | None:
    return FORMAT_OF_DTYPE[dtype] if dtype in (torch.float16, torch.bfloat16) else None


def rounded(term: Term, fmt: Format | None) -> Term:
    return term if fmt is None or term.format is fmt else may_round(term, fmt)


def constant(values: Any) -> Term:
    return Term("constant", detail=np.asarray(values, np.float64))


def step(name: str, *operands: Term | float, detail: Any = None) -> Term:
    return Term(name, tuple(map(term_of, operands)), detail=detail)


@dataclass(frozen=True, eq=False)
class Value:
    tensor: torch.Tensor
    term: Term
    """Before any rounding to 16 bits. A step that only moves or chooses elements takes this, so
    that a result which nothing else reads is rounded once, by its store."""

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)

    @cached_property
    def read(self) -> Term:
        """As the operand of arithmetic."""
        return rounded(self.term, half_format(self.tensor.dtype))


@dataclass(frozen=True)
class Node:
    """One call of an ATen op."""

    func: Any
    result: torch.Tensor
    """The first of its results."""
    tf32: bool

    @property
    def name(self) -> str:
        return str(self.func.overloadpacket.__name__)

    @property
    def shape(self) -> Shape:
        return tuple(self.result.shape)

    def narrow(self, term: Term) -> Term:
        """An intermediate that PyTorch may round to the result's 16 bits."""
        return rounded(term, half_format(self.result.dtype))

    def narrow_on_cpu(self, term: Term) -> Term:
        """One that only PyTorch's CPU kernel rounds."""
        return self.narrow(term) if self.result.is_cpu else term

    def read(self, operand: Operand) -> Term:
        """PyTorch converts an operand to the result's type."""
        return self.narrow(term_in(operand))

    def chosen(self, x: Operand) -> Term:
        """An operand that is only moved or chosen. Rounding keeps the order of values, so it may
        as well come after that."""
        return converted(x, self.result.dtype) if isinstance(x, Value) else term_in(x)


def term_in(operand: Operand) -> Term:
    return operand.read if isinstance(operand, Value) else term_of(float(operand))


def truth(x: Term) -> Term:
    return step("where", step("equal", x, 0), 0, 1)


def converted(x: Value, dtype: torch.dtype) -> Term:
    source = x.tensor.dtype
    if dtype == source:
        return x.term
    if dtype == torch.bool:
        return truth(x.read)
    if not dtype.is_floating_point:
        whole = step("stepwise", x.read, detail=np.trunc) if source.is_floating_point else x.term
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        fits = step("minimum", whole >= float(low), whole <= float(high))
        return whole if source == torch.bool else step("where", fits, whole, step("undefined"))
    if dtype.itemsize == 1:  # a kernel that leaves out a quantisation is another function
        return round_to(x.read, FORMAT_OF_DTYPE[dtype])
    return x.read if source.is_floating_point or source.itemsize < 4 else may_round(x.term, FP32)


def moved(term: Term, shape: Shape, move: Callable[[Array], Any]) -> Term:
    """`move` gets each of the term's arrays at that shape."""
    return Term(
        "rearrange", (term,), detail=lambda a: move(np.broadcast_to(a, shape)), format=term.format
    )


def reshaped(term: Term, shape: Shape, to: Sequence[int]) -> Term:
    return term if shape == tuple(to) else moved(term, shape, lambda a: a.reshape(to))


def taken(term: Term, shape: Shape, places: Array) -> Term:
    """The elements at these flat positions."""
    if places.size == math.prod(shape) and (places.ravel() == np.arange(places.size)).all():
        return reshaped(term, shape, places.shape)
    return moved(term, shape, lambda a: a.take(places) if a.flags.c_contiguous else a.flat[places])


def in_any(*masks: Array) -> Array:
    return np.asarray(np.any(np.broadcast_arrays(*masks), 0))


def source_of(term: Term) -> Term:
    """The step that computed the elements which this one moves or rounds."""
    while term.step in ("rearrange", "may_round"):
        term = term.operands[0]
    return term


def with_source(term: Term, source: Term) -> Term:
    """The same moves and roundings of another step."""
    if term.step not in ("rearrange", "may_round"):
        return source
    return replace(term, operands=(with_source(term.operands[0], source),))
