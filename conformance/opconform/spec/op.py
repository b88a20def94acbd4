"""An op: its arguments, its formula and its clauses. Each file under `ops/` defines one."""

import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

from opconform.errors import UsageError
from opconform.numerics.formats import BOOL, FP32, FP64, Format
from opconform.numerics.formula import Term, argument, in_integers, steps, term_of
from opconform.spec.arguments import EACH_FLOAT, Arg, Args, Dtypes, Shape

Generate = TypeVar("Generate", bound=Callable[[Any], Any])
Formula: TypeAlias = Callable[..., Any]
"""Takes a `Term` for each input and scalar, by name, and returns one for each output, in order.
A boolean scalar arrives as a `bool`, and an argument that is left out as None. It may also take
`dtypes`, the call's."""
Shapes: TypeAlias = Callable[["Op", Dtypes], Sequence[Shape]]
Tier: TypeAlias = Literal["kernel", "library", "exhaustive", "large", "strided", "concurrent"]

MOST_ARRAYS = 8
# fmt: off
RESERVED_NAMES = {
    "abi", "alignment", "bits", "concurrent", "cuda", "dtype", "float", "from_bf16", "from_e4m3",
    "from_e5m2", "from_fp16", "last_error", "load", "max_width", "round", "self_check", "slow",
    "conventions", "limits", "store", "to_bf16", "to_e4m3", "to_e5m2", "to_fp16",
    "width_multiple",
}
"""These already mean something in a port: in Python, or in C after `opconform_`."""
# fmt: on
# What IEEE 754 defines bit for bit in any order, and what the oracle has in 104 bits for FP64.
_MOVES = {"argument", "constant", "size", "negate", "take"}
_EXACT_STEPS = _MOVES | {"position", "add", "subtract", "shift", "multiply", "divide", "sqrt"}
_EXACT_STEPS |= {"absolute", "maximum", "minimum", "amax", "where", "round_to", "equal"}
_EXACT_STEPS |= {"greater", "greater_equal", "less", "less_equal"}
_FP64_STEPS = _MOVES - {"take"} | {
    "add",
    "subtract",
    "multiply",
    "divide",
    "total",
    "mean",
    "rsqrt",
}


@dataclass(frozen=True, eq=False)
class Clause:
    """One statement of the contract: every call that `generate` draws must conform."""

    op: "Op" = field(repr=False)
    name: str
    sentence: str
    generate: Callable[[Any], Any]
    """Takes a `Draw` and returns a `Call`."""
    shapes: Shapes | None = None
    """Those that every run has. None gives a spread of small ones."""
    large_shapes: Shapes | None = None
    """Further shapes, which a slow port is spared by default."""
    large_shape_variants: int = 0
    """How many of its variants also get a shape at which kernels take their threaded paths."""
    any_shape: bool = True
    """Whether it holds for any shape, so that Hypothesis and the user may add their own."""
    examples: int = 2
    """How many calls Hypothesis adds in the default profile."""
    dense: bool = False
    """Whether its `shapes` need all their values distinct, however many."""
    narrowable: bool = True
    """Whether a large shape still reaches the size under test when cut to a port's widest."""
    unordered: tuple[str, ...] = ()
    """Axes along which position matters to the op, but not to these calls, so slices may repeat."""
    only: Callable[[Dtypes], bool] = lambda _: True
    tier: Tier = "kernel"
    repeats: int = 1
    on_output_buffers: bool = False
    """It does not apply to a port that returns its outputs."""

    @property
    def id(self) -> str:
        return f"{self.op.name}.{self.name}"

    @property
    def known_inputs(self) -> list[tuple[Dtypes, Args]]:
        return self.op.known_inputs.get(self.name, [])


@dataclass(frozen=True)
class Diagnosis:
    """A known kind of fault. It is named only if it explains every output it is shown."""

    key: str
    sentence: str
    """`{dtype}` stands for the first argument's dtype."""
    tested_by: tuple[str, ...]
    """Clauses whose inputs tell this fault from those that look like it, its own clause first."""
    formula: Formula | None = None
    """What a kernel with this fault computes."""
    explains: Callable[[Any, Any], bool] | None = None
    """For a fault that has no formula, whether it would give these outputs for this call."""

    def about(self, dtypes: Dtypes) -> str:
        return f"Matches a known fault: {self.sentence.format(dtype=dtypes[0])}"


@dataclass(frozen=True)
class Convention:
    """A named variant of an op, which respected kernels follow. It is judged as tightly."""

    name: str
    """The op's formula gets a keyword of this name, set to True, unless only types change."""
    sentence: str
    followed_by: str = ""
    in_fp32: tuple[str, ...] = ()
    """The arguments that are FP32 under it, whatever the op's dtype."""


@dataclass(eq=False)
class Op:
    name: str
    formula: Formula
    args: Sequence[Arg]
    _: KW_ONLY
    summary: str = ""
    sentence: str = ""
    """The formula in words. This and the summary default to the formula's docstring."""
    exact: bool = False
    """Each step rounds as IEEE 754 does in FP32, and the result is judged bit for bit."""
    example: Args = field(default_factory=dict)
    """Small inputs for the spec's worked example."""
    notes: str = ""
    dtypes: tuple[Dtypes, ...] = EACH_FLOAT
    core: tuple[Dtypes, ...] = ()
    """Those that a complete port has. By default the first of `dtypes`."""
    more_dtypes: tuple[Dtypes, ...] = ()
    """Combinations that only the thorough profile runs."""
    sampled: tuple[Dtypes, ...] = ()
    """Combinations that by default get only a share of the sweeps and of the large shapes."""
    type_names: tuple[str, ...] = ("dtype",)
    width: str = ""
    """The size that `LIMITS` speak of. By default the first argument's last."""
    relate: Callable[[dict[str, int]], Mapping[str, int]] = lambda sizes: {}
    """Gives new values for those of the sizes that do not fit the others."""
    shapes: Sequence[Shape] = ()
    """Shapes that matter to this op, which its clause on sizes adds to the common ones."""
    model_shapes: Sequence[Shape] = ()
    """Those of a model's plainest calls, for which a library has kernels of their own. The clauses
    on values get them too, with the optional arguments left out."""
    cost: Callable[[dict[str, int]], float] = lambda sizes: math.prod(sizes.values())
    """The work of a call, in elements. It sets the time limit, and what a slow port is spared."""
    may_be_empty: tuple[str, ...] | None = None
    """The sizes that may be 0. By default those that every output has."""
    flat: bool = False
    """Only the number of elements matters, not the shape."""
    aliases: tuple[str, str] | None = None
    """An output, and the input that may be the very same array."""
    left_open: tuple[str, ...] = ()
    """The arguments whose infinities have no defined result."""
    left_open_where: Callable[[Any], Any] = lambda call: None
    """Gives None, or a mask over a call's only output of further elements that are left open."""
    fold: Callable[[int, int, int], Shape] | None = None
    """Its own shape for a common one, from that one's rows, its width and the case's index."""
    without: tuple[str, ...] = ()
    """The shared clauses that do not fit it."""
    conventions: Sequence[Convention] = ()
    followed: tuple[str, ...] = ()
    """The conventions that this variant of the op follows: see `following`."""
    family: str | None = None
    """Ops of one family may share scratch memory in a port, so each is tried after the others."""
    clauses: dict[str, Clause] = field(default_factory=dict)
    known_inputs: dict[str, list[tuple[Dtypes, Args]]] = field(default_factory=dict)
    diagnoses: list[Diagnosis] = field(default_factory=list)
    shortcuts: ClassVar[bool] = True
    """Whether the oracle can also work the formula out in less detail."""

    def __post_init__(self) -> None:
        self.summary = self.summary or _one_line(inspect.getdoc(self.formula) or "")
        self.sentence = _one_line(
            self.sentence or self.summary or "The outputs follow the formula."
        )
        self._variants: dict[tuple[str, ...], Op] = {(): self}
        self._traced: dict[tuple[Any, ...], dict[str, Term]] = {}
        try:
            self._check_arguments()
            self.core, self.width = (
                self.core or self.dtypes[:1],
                self.width or self.args[0].axes[-1],
            )
            self._check_names()
            for dtypes in self.dtypes:
                self._check_formula(dtypes)
        except UsageError as error:
            named = UsageError(f"the op {self.name}: {error}")
            raise named.with_traceback(error.__traceback__) from None  # for the formula's line

    def __repr__(self) -> str:
        return self.name

    def following(self, names: Iterable[str]) -> "Op":
        """The op under just these conventions. The same names give the same object."""
        known = {convention.name: convention for convention in self.conventions}
        if strange := set(names := tuple(names)) - known.keys():
            have = f"its conventions are {', '.join(known)}" if known else "it has none"
            raise UsageError(f"{self} has no convention {min(strange)!r}; {have}")
        if (followed := tuple(name for name in known if name in names)) not in self._variants:
            plain = self._variants[()]
            flags = {name: True for name in followed if not known[name].in_fp32}
            in_fp32 = {arg for name in followed for arg in known[name].in_fp32}
            args = [replace(a, typed=FP32) if a.name in in_fp32 else a for a in plain.args]
            formula = partial(plain.formula, **flags)
            variant = replace(plain, formula=formula, args=args, followed=followed, diagnoses=[])
            variant.clauses = {n: replace(c, op=variant) for n, c in plain.clauses.items()}
            variant._variants, self._variants[followed] = self._variants, variant
        return self._variants[followed]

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
    def operands(self) -> list[Arg]:
        """What the formula takes."""
        return [*self.inputs, *self.scalars]

    @cached_property
    def all_dtypes(self) -> tuple[Dtypes, ...]:
        return self.dtypes + self.more_dtypes

    @cached_property
    def own_output_type(self) -> bool:
        """Whether the output's dtype is free, so that a library takes it as an argument."""
        typed = self.outputs[0].typed
        return isinstance(typed, int) and all(arg.typed != typed for arg in self.inputs)

    @cached_property
    def axes(self) -> tuple[str, ...]:
        """The names of its sizes, in the order of a shape."""
        return tuple(dict.fromkeys(axis for arg in self.args for axis in arg.axes))

    @cached_property
    def width_axis(self) -> int:
        return self.axes.index(self.width)

    @cached_property
    def steps(self) -> list[Term]:
        """Every step that the formula can take."""
        return self._steps(self.dtypes[0])

    @cached_property
    def summed_axes(self) -> set[str]:
        return {term.detail for term in self.steps if term.step in ("total", "dot")}

    @cached_property
    def ordered_axes(self) -> set[str]:
        """Those along which the result depends on where an element lies."""
        used = {term.detail for term in self.steps if term.step in ("position", "take")}
        return used | {arg.indexes for arg in self.args if arg.indexes}

    def compute(self, dtypes: Dtypes) -> Format:
        return next((arg.format(dtypes) for arg in self.args if arg.role == "dtype"), FP32)

    def terms(self, dtypes: Dtypes, args: Args, formula: Formula | None = None) -> dict[str, Term]:
        """Each output's formula. Only which arguments are None, and the booleans, matter."""
        fixed = {
            arg.name: args[arg.name]
            for arg in self._switches
            if arg.name in args and (args[arg.name] is None or not arg.axes)
        }
        key = formula, dtypes, *fixed.items()
        if key not in self._traced:
            given: Args = {
                a.name: argument(a.name, a.axes, a.format(dtypes)) for a in self.operands
            }
            traced = formula or self.formula
            if "dtypes" in inspect.signature(traced).parameters:
                given["dtypes"] = dtypes
            found = _traced(traced, given | fixed)
            results = [term_of(each) for each in (found if isinstance(found, tuple) else [found])]
            if len(results) != len(self.outputs):
                raise UsageError(f"the formula gives {len(results)} of {len(self.outputs)} outputs")
            self._traced[key] = {
                a.name: term if a.format(dtypes).precision else in_integers(term)
                for a, term in zip(self.outputs, results, strict=True)
            }
        return self._traced[key]

    def clause(self, sentence: str = "", **options: Any) -> Callable[[Generate], Generate]:
        """Adds a clause. The function's name is its id and the docstring its sentence."""

        def add(generate: Generate) -> Generate:
            name, text = generate.__name__, _one_line(sentence or inspect.getdoc(generate) or "")
            self.clauses[name] = Clause(self, name, text, generate, **options)
            return generate

        return add

    def known_input(self, clause: str, *dtypes: Format, **args: Any) -> None:
        """Gives every port an input on which a real kernel went wrong."""
        if dtypes not in self.all_dtypes:
            raise UsageError(f"{self} has a known input in {dtypes}, which are not its dtypes")
        self.known_inputs.setdefault(clause, []).append((dtypes, args))

    @cached_property
    def _switches(self) -> list[Arg]:
        return [a for a in self.operands if a.optional or (a.typed is BOOL and not a.axes)]

    @cached_property
    def cases(self) -> list[Args]:
        """Each way to give (`...`) or leave out the optional inputs, and to set the booleans."""
        choices = [(..., None) if arg.axes else (True, False) for arg in self._switches]
        names = [arg.name for arg in self._switches]
        return [dict(zip(names, each, strict=True)) for each in itertools.product(*choices)]

    def _steps(self, dtypes: Dtypes) -> list[Term]:
        terms = (term for args in self.cases for term in self.terms(dtypes, args).values())
        return list(steps(terms))

    def _check_arguments(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch("[a-z][a-z0-9_]*", self.name)):
            raise UsageError("its name must be a lower-case identifier")
        if self.name in RESERVED_NAMES:
            raise UsageError("its name already has a meaning in a port; choose another")
        if not callable(self.formula):
            raise UsageError("its second argument must be the formula, a function")
        if not isinstance(self.args, Sequence) or not all(isinstance(a, Arg) for a in self.args):
            raise UsageError("its third argument must be a list of `Arg`")
        if len(self.arg) < len(self.args):
            raise UsageError("two of its arguments have one name")
        if not (self.outputs and self.inputs and self.args[0] is self.inputs[0]):
            raise UsageError("it needs an output, and an input array as its first argument")
        if len(self.arrays) > MOST_ARRAYS:
            raise UsageError(f"it may have at most {MOST_ARRAYS} arrays")
        listed = self.dtypes, self.more_dtypes, self.core, self.sampled
        if not all(isinstance(each, tuple) for each in listed):
            raise UsageError("its dtypes must be a tuple of tuples, such as ((FP32,), (BF16,))")
        if not self.dtypes or not all(
            isinstance(dtypes, tuple)
            and len(dtypes) == len(self.type_names)
            and all(isinstance(fmt, Format) for fmt in dtypes)
            for dtypes in self.all_dtypes
        ):
            raise UsageError(
                f"each of its dtypes must be a tuple of formats, for {self.type_names}"
            )
        if not all(each in self.dtypes for each in self.core):
            raise UsageError("its core dtypes must be among its dtypes")
        if any(
            a.typed not in range(len(self.type_names)) for a in self.args if type(a.typed) is int
        ):
            raise UsageError(f"an argument is typed by a place that {self.type_names} lacks")
        parameters, names = inspect.signature(self.formula), [arg.name for arg in self.operands]
        try:
            parameters.bind(**dict.fromkeys([*names, *({"dtypes"} & parameters.parameters.keys())]))
        except TypeError:
            wanted = ", ".join(names)
            raise UsageError(f"its formula takes {parameters}, and must take ({wanted})") from None

    def _check_names(self) -> None:
        sized = {axis for arg in self.arrays if not arg.optional for axis in arg.axes}
        axes = (*self.axes, self.width, *(self.may_be_empty or ()), *(a.indexes for a in self.args))
        if strange := [axis for axis in axes if axis and axis not in sized]:
            raise UsageError(f"no array that is always given has the axis {strange[0]!r}")
        if strange := [n for n in (*(self.aliases or ()), *self.left_open) if n not in self.arg]:
            raise UsageError(f"it has no argument {strange[0]!r}")
        if any(len(shape) != len(self.axes) for shape in (*self.shapes, *self.model_shapes)):
            raise UsageError(f"each of its shapes must give {' × '.join(self.axes)}")
        if self.aliases and len({(self.arg[n].axes, self.arg[n].typed) for n in self.aliases}) > 1:
            raise UsageError("its aliases must have the same axes and type")
        if self.flat and len({arg.axes for arg in self.arrays}) > 1:
            raise UsageError("it cannot be flat, since its arrays differ in their axes")
        related = self.relate(dict.fromkeys(self.axes, 1))
        if not isinstance(related, Mapping) or not related.keys() <= set(self.axes):
            raise UsageError(f"`relate` must give a dict of some of the sizes {self.axes}")

    def _check_formula(self, dtypes: Dtypes) -> None:
        used = self._steps(dtypes)
        for term in used:
            if isinstance(term.detail, str) and term.detail not in self.axes:
                raise UsageError(f"its formula names the axis {term.detail!r}, which it lacks")
            if self.exact and not term.integer and term.step not in _EXACT_STEPS:
                raise UsageError(f"it cannot be exact, since kernels differ in {term.step}")
            if self.compute(dtypes) is FP64 and (self.exact or term.step not in _FP64_STEPS):
                raise UsageError(f"the oracle has no {term.step} precise enough to judge FP64")
        taken = [(t.operands[1], t.detail) for t in used if t.step == "take"]
        for arg in (arg for arg in self.operands if arg.values is None):
            axes = [axis for at, axis in taken if (at.step, at.name) == ("argument", arg.name)]
            if axes and arg.indexes not in axes:
                raise UsageError(f"{arg.name} is an index, so it needs indexes={axes[0]!r}")
        for name, term in self.terms(dtypes, dict.fromkeys(self.arg, True)).items():
            if extra := term.axes - set(self.arg[name].axes):
                raise UsageError(
                    f"the formula for {name} has the axis {min(extra)}, which it lacks"
                )


def _traced(formula: Formula, operands: Args) -> Any:
    try:
        return formula(**operands)
    except (TypeError, AttributeError) as error:
        if "Term" not in str(error):
            raise
        why = "a formula takes arithmetic and the functions of opconform.spec, not those of NumPy"
        foreign = UsageError(f"{why}, PyTorch or math: {error}")
        raise foreign.with_traceback(error.__traceback__) from None


def _one_line(text: str) -> str:
    return " ".join(text.split())
