"""What an op, a call and a clause are. The files under `ops/` fill these in."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from opconform.inputs import shapes as shape_sets
from opconform.inputs.shapes import Shapes
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import FLOATS, FP32, Array, Format
from opconform.numerics.intervals import Formula
from opconform.spec.striding import Striding

if TYPE_CHECKING:
    from opconform.inputs.draw import Draw

Dtypes: TypeAlias = tuple[Format, ...]
"""One format for each of an op's type parameters."""
Args: TypeAlias = dict[str, Any]
Aim: TypeAlias = "Callable[[Draw], Call]"
Tier: TypeAlias = Literal["kernel", "library", "exhaustive", "large", "strided", "concurrent"]

MATRIX = ("rows", "D")
VECTOR = ("D",)
EACH_FLOAT: tuple[Dtypes, ...] = tuple((fmt,) for fmt in FLOATS)


def label(dtypes: Sequence[object]) -> str:
    return "-".join(map(str, dtypes))


@dataclass(frozen=True)
class Arg:
    name: str
    role: Literal["in", "out", "inout", "scalar", "dtype"]
    about: str
    axes: tuple[str, ...] = ()
    typed: int | Format = 0
    """Which of the op's type parameters gives its format, or a fixed format."""
    optional: bool = False

    def format(self, dtypes: Dtypes) -> Format:
        if self.role == "scalar":
            return FP32
        return dtypes[self.typed] if isinstance(self.typed, int) else self.typed


@dataclass(frozen=True)
class Layout:
    """Where a call's arrays lie in memory."""

    offsets: Mapping[str, int] = field(default_factory=dict)
    """Bytes past a page boundary."""
    edge: Literal["start", "end"] | None = None
    """Which end of each array touches a page that cannot be read."""
    alignment: int = 1
    """What the port needs even of an array at such an edge."""
    shared: tuple[str, str] | None = None
    """The first of these arguments lies on the second."""
    shift: int | None = None
    """By how many bytes the two are apart. None makes them the very same object."""
    strides: Mapping[str, Striding] = field(default_factory=dict)
    """Of the arrays that are not dense."""
    concurrent: list[tuple[int, ...]] = field(default_factory=list)
    """The sizes of the calls that other threads make meanwhile, one for each thread."""


@dataclass(frozen=True)
class Misuse:
    """How a call to a library departs from a well-formed one."""

    passed: Args = field(default_factory=dict)
    """What is passed in place of the well-formed arguments. None is an empty tensor.

    It may also hold `dtype`, the output's dtype that a library is told.
    """
    blame: tuple[str, ...] = ()
    """If any, the call must raise an error that names one of these."""
    may_raise: bool = False


@dataclass(frozen=True)
class Call:
    op: Op
    dtypes: Dtypes
    args: Args
    """Every argument before the call. An output holds its poison, or is None if left out."""
    layout: Layout = Layout()
    rules: Rules = Rules()
    misuse: Misuse | None = None

    def __getitem__(self, name: str) -> Any:
        return self.args[name]

    def having(self, **args: Any) -> Call:
        args = self.args | args
        if self.layout.shared and not self.misuse:
            alias, original = self.layout.shared
            args[alias] = args[original]
        return replace(self, args=args)

    @property
    def first(self) -> Array:
        """The first argument, which spans all of the op's axes."""
        array: Array = self.args[self.op.args[0].name]
        return array


@dataclass(frozen=True, eq=False)
class Clause:
    """One statement of the contract: every call that `aim` draws must conform."""

    op: Op = field(repr=False)
    name: str
    sentence: str
    aim: Aim
    shapes: Shapes = shape_sets.spread
    big: Shapes = shape_sets.none
    """Further shapes, which a slow port is spared by default."""
    paths: int = 0
    """How many of its variants get the shapes of `shapes.paths`."""
    any_shape: bool = True
    """Whether Hypothesis may draw shapes beside those listed."""
    narrowable: bool = True
    """Whether a big shape keeps its point when cut to a port's greatest width."""
    only: Callable[[Dtypes], bool] = lambda _: True
    tier: Tier = "kernel"
    repeats: int = 1
    examples: list[tuple[Dtypes, Args]] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"{self.op.name}.{self.name}"


@dataclass(frozen=True)
class Diagnosis:
    """A known kind of fault. It is named only if it explains every output it is shown."""

    key: str
    sentence: str
    """`{dtype}` stands for the first argument's dtype."""
    explains: Callable[[Call, Mapping[str, Array]], bool]
    tested_by: tuple[str, ...] = ()
    """Clauses whose inputs tell this fault from those that look like it, its own clause first."""

    def about(self, call: Call) -> str:
        return f"Matches a known fault: {self.sentence.format(dtype=call.dtypes[0])}"


@dataclass(eq=False)
class Op:
    name: str
    summary: str
    formula: str
    """LaTeX, one equation a line. A run of letters is one name."""
    args: tuple[Arg, ...]
    reference: Callable[[Call], dict[str, Formula]]
    example: Args
    """Small inputs for the spec's worked example."""
    bound: str | None = None
    """E in LaTeX, one output a line. None for an exact op."""
    notes: str = ""
    core: tuple[Dtypes, ...] = ((FP32,),)
    dtypes: tuple[Dtypes, ...] = EACH_FLOAT
    more_dtypes: tuple[Dtypes, ...] = ()
    """Combinations that only the thorough profile runs."""
    sampled: tuple[Dtypes, ...] = ()
    """Combinations that by default get only a share of the sweeps and of the big shapes."""
    type_names: tuple[str, ...] = ("dtype",)
    flat: bool = False
    """Only the number of elements matters, not the shape."""
    may_alias: bool = False
    """`y` may be the very same array as `x`."""
    family: str | None = None
    """Ops of one family may share scratch memory in a port, so each is tried after the others."""
    domain: int = 40
    """A bounded op's inputs lie within 2**-domain and 2**domain."""
    ordinary: Callable[[Draw], Args] = lambda _: {}
    """Defaults for arguments that need more thought than `Draw.ordinary` gives them."""
    confine: Callable[[Draw, Args], Args] = lambda draw, args: {}
    """Replaces drawn arguments that could not be judged."""
    clauses: dict[str, Clause] = field(default_factory=dict)
    diagnoses: list[Diagnosis] = field(default_factory=list)

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def arg(self) -> dict[str, Arg]:
        return {arg.name: arg for arg in self.args}

    @cached_property
    def arrays(self) -> list[Arg]:
        return [arg for arg in self.args if arg.axes]

    @cached_property
    def inputs(self) -> list[Arg]:
        return [arg for arg in self.arrays if arg.role != "out"]

    @cached_property
    def outputs(self) -> list[Arg]:
        return [arg for arg in self.arrays if arg.role != "in"]

    @cached_property
    def scalars(self) -> list[Arg]:
        return [arg for arg in self.args if arg.role == "scalar"]

    @cached_property
    def own_output_type(self) -> bool:
        """Whether the output's dtype is free, so that a library takes it as an argument."""
        typed = self.outputs[0].typed
        return isinstance(typed, int) and all(arg.typed != typed for arg in self.inputs)

    @property
    def axes(self) -> tuple[str, ...]:
        return self.args[0].axes

    @property
    def width_axis(self) -> int:
        """The axis that `LIMITS` speak of: D, or the strided op's inner."""
        return min(1, len(self.axes) - 1)

    def clause(self, sentence: str = "", **options: Any) -> Callable[[Aim], Aim]:
        """Adds a clause. The function's name is its id and the docstring its sentence."""

        def add(aim: Aim) -> Aim:
            text = " ".join((sentence or inspect.getdoc(aim) or "").split())
            self.clauses[aim.__name__] = Clause(self, aim.__name__, text, aim, **options)
            return aim

        return add

    def known_input(self, clause: str, *dtypes: Format, **args: Any) -> None:
        """Gives every port an input on which a real kernel went wrong."""
        self.clauses[clause].examples.append((dtypes, args))
