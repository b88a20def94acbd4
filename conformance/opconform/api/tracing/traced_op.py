"""A traced formula as an op and its calls, so that the oracle judges it like any other."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from opconform.inputs.values import poison
from opconform.numerics.array_bounds import ArrayBounds
from opconform.numerics.array_evaluation import ArrayEvaluation
from opconform.numerics.bounds import Bounded, Rules
from opconform.numerics.formats import FORMAT_OF, FP32, Array, Format
from opconform.numerics.formula import Term, steps
from opconform.numerics.repeats import Repeats
from opconform.spec import Arg, Args, Call, Dtypes, Op, Shape

Keys: TypeAlias = tuple[Any, ...]
Structure: TypeAlias = list[Keys | None]
"""For each value that a function returns, the keys of the dicts around it, or None if it is."""


@dataclass(frozen=True)
class Output:
    term: Term
    fmt: Format
    shape: Shape
    dtype: Any
    """PyTorch's."""


@dataclass(frozen=True)
class Guard:
    """A value that Python saw. The trace holds only where the formula surely gives it again."""

    term: Term
    value: Array
    what: str


class _Arg(Arg):
    def _problem(self) -> str:
        return ""  # a name such as fc.weight need not suit C


def axis_name(array: str, axis: int) -> str:
    return f"{array}:{axis}"


def _array(name: str, role: Any, fmt: Format, shape: Shape) -> Arg:
    return _Arg(name, role, "", tuple(axis_name(name, at) for at in range(len(shape) or 1)), fmt)


@dataclass(eq=False, repr=False, kw_only=True)
class TracedOp(Op):
    """It is for one shape of each argument."""

    results: Mapping[str, Output]
    structure: Structure
    guards: list[Guard]
    shortcuts = False

    def __post_init__(self) -> None:
        """PyTorch has checked the arguments."""

    @classmethod
    def of(cls, name: str, inputs: Args, results: Mapping[str, Output], **rest: Any) -> "TracedOp":
        args = [
            _array(name, "in", FORMAT_OF[x.dtype], x.shape)
            if isinstance(x, np.ndarray)
            else _Arg(name, "scalar", "")
            for name, x in inputs.items()
        ]
        args += [_array(name, "out", each.fmt, each.shape) for name, each in results.items()]
        floats = [arg.format(()) for arg in args if arg.axes and arg.is_float]
        dtypes = ((floats[0] if floats else args[0].format(()),),)
        return cls(name, dict, args, dtypes=dtypes, results=results, **rest)

    def terms(self, dtypes: Dtypes, args: Args, formula: Any = None) -> dict[str, Term]:
        return {name: each.term for name, each in self.results.items()}

    @cached_property
    def steps(self) -> list[Term]:
        outputs = [each.term for each in self.results.values()]
        return list(steps([*outputs, *(each.term for each in self.guards)]))

    def call(self, inputs: Args, rules: Rules, repeats: Mapping[str, Repeats]) -> "TracedCall":
        args = {n: np.atleast_1d(x) if isinstance(x, np.ndarray) else x for n, x in inputs.items()}
        args |= {name: poison(each.fmt, each.shape or (1,)) for name, each in self.results.items()}
        return TracedCall(self, self.dtypes[0], args, rules=rules, repeats=repeats)


@dataclass(frozen=True, eq=False)
class TracedCall(Call):
    op: TracedOp

    @cached_property
    def elements(self) -> int:
        return max(self[arg.name].size for arg in self.op.arrays)

    @cached_property
    def _evaluation(self) -> ArrayEvaluation:
        wanted = [(each.term, each.fmt, each.shape or (1,)) for each in self.op.results.values()]
        wanted += [(each.term, FP32, each.value.shape) for each in self.op.guards]
        return ArrayEvaluation(ArrayBounds(FP32, self.rules), self.args, wanted)

    def evaluation(self, arithmetic: Any) -> Any:
        return self._evaluation

    @property
    def bounds(self) -> dict[str, Bounded]:
        """Each output's value and error."""
        found = self._evaluation.results
        return {name: found[each.term] for name, each in self.op.results.items()}

    def broken_guard(self) -> Guard | None:
        for guard in self.op.guards:
            found = self._evaluation.results[guard.term]
            if np.any(found.unjudged | (found.error > 0) | (found.value != guard.value)):
                return guard
        return None
