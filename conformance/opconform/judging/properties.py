"""A clause as a Hypothesis property: for every call that it draws, `check` holds."""

import contextlib
import functools
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import hypothesis
import numpy as np
from hypothesis import strategies as st

from opconform.inputs.draw import Draw
from opconform.inputs.limits import Limits
from opconform.inputs.shapes import Shape, fold, paths
from opconform.numerics.formats import FP32, Array
from opconform.spec import Args, Call, Clause, Dtypes, Op, label


@dataclass(frozen=True)
class Profile:
    drawn: int
    """Calls that Hypothesis adds to each clause's listed ones."""
    everything: bool
    """Whether slow ports get the big shapes, and the strided op every type combination."""


PROFILES = {"default": Profile(4, False), "thorough": Profile(100, True)}


@dataclass(frozen=True)
class Case:
    shape: Shape
    turn: int
    known: int | None = None
    """Which of the clause's known inputs it is."""


class Stop(BaseException):
    """Ends a property at once.

    Hypothesis would take an ordinary exception as the start of its own shrinking, which knows
    nothing of arrays, and would call a fault that shows only now and then a flaky test.
    """


def _unsigned(bits: int) -> st.SearchStrategy[int]:
    """From booleans, since `integers` mixes in constants from whichever modules are imported,
    and a seed would then not always give the same run."""
    drawn = st.tuples(*[st.booleans()] * bits)
    return drawn.map(lambda flags: sum(flag << place for place, flag in enumerate(flags)))


_TURNS = _unsigned(12)
_SWEEP = 50
"""A clause with more shapes than this is a sweep over sizes."""


def _any_shape(rng: np.random.Generator) -> Shape:
    """Each size about as likely as its double, up to 64 rows and 16,384 elements."""
    rows = int(2 ** rng.uniform(0, 6))
    width = int(2 ** rng.uniform(0, 14 - math.log2(rows)))
    return rows, -(-width // 8) * 8 if rng.random() < 0.3 else width


@dataclass(frozen=True)
class Property:
    clause: Clause
    dtypes: Dtypes
    limits: Limits = Limits()
    seed: int = 0
    profile: Profile = PROFILES["default"]
    big: bool = True

    @functools.cached_property
    def _key(self) -> list[int]:
        return [self.seed, zlib.crc32(f"{self.clause.id} {label(self.dtypes)}".encode())]

    @property
    def _sampled(self) -> bool:
        reduced = self.clause.tier == "kernel" and not self.profile.everything
        return reduced and self.dtypes in self.clause.op.sampled

    @functools.cached_property
    def _listed(self) -> tuple[list[Case], int]:
        clause, op = self.clause, self.clause.op
        known = [
            Case(np.shape(args[op.args[0].name]), 0, number)
            for number, (dtypes, args) in enumerate(clause.examples)
            if dtypes == self.dtypes
        ]
        small, big = (
            [
                Case(fold(op, shape, turn), turn)
                for turn, shape in enumerate(shapes(op, self.dtypes))
            ]
            for shapes in (clause.shapes, clause.big)
        )
        big += [Case(fold(op, shape, turn), turn) for shape, turn in paths(op, clause.paths)]
        if self._sampled:
            phase = self._key[1] + self.seed
            step = 7 if len(small) > _SWEEP else 2
            small = small[phase % step :: step]
            big = big[phase % 6 :: 6] if small else big[phase % 3 :: 3]
        cases = [case for case in known + small + big * self.big if self._fits(case, case in big)]
        return cases, len(known) + len(small) + len(big) - len(cases)

    def _fits(self, case: Case, big: bool) -> bool:
        """Whether `Limits.fit` can narrow the case without taking away its point."""
        width, widest = case.shape[self.clause.op.width_axis], self.limits.max_width or math.inf
        if case.known is not None:
            return math.lcm(width, self.limits.width_multiple) <= widest
        return not big or width <= widest or (self.clause.narrowable and len(case.shape) > 1)

    @property
    def listed(self) -> list[Case]:
        """The cases that every run has, small ones first."""
        return self._listed[0]

    @property
    def left_out(self) -> int:
        """How many listed cases the port is spared."""
        return self._listed[1]

    @np.errstate(all="ignore")
    def call(self, case: Case) -> Call:
        op = self.clause.op
        if case.known is not None:
            return known_call(op, *self.clause.examples[case.known], self.limits.width_multiple)
        rng = np.random.default_rng([*self._key, case.turn, *case.shape])
        dims = self.limits.fit(case.shape, op.width_axis)
        return self.clause.aim(Draw(op, self.dtypes, dims, case.turn, rng, self.limits))

    def _drawn(self, turn: int) -> Case:
        if self.clause.any_shape:
            shape = _any_shape(np.random.default_rng([*self._key, turn]))
            return Case(fold(self.clause.op, shape, turn), turn)
        return replace(self.listed[turn // 7 % len(self.listed)], turn=turn, known=None)

    def run(self, check: Callable[[Call], None]) -> None:
        """Gives `check` each call, until it raises `Stop`."""

        @hypothesis.given(turn=_TURNS)
        @hypothesis.example(turn=None)  # the listed cases, far cheaper than an example each
        def holds(turn: int | None) -> None:
            for case in self.listed if turn is None else [self._drawn(turn)]:
                call = self.call(case)
                for _ in range(self.clause.repeats):
                    check(call)

        seeded = hypothesis.seed(self._key[1] + (self.seed << 32))(holds)
        with contextlib.suppress(Stop):
            _settings(self._count_drawn())(seeded)()

    def _count_drawn(self) -> int:
        if self.clause.tier in ("exhaustive", "large"):
            return 0
        only_big = not self.clause.shapes(self.clause.op, self.dtypes)
        return self.profile.drawn // (25 if only_big else 2 if self._sampled else 1)


@functools.cache
def _settings(drawn: int) -> hypothesis.settings:
    """Nothing is taken from a profile that the porter's own tests may have loaded."""
    return hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=max(drawn, 1),
        phases=[hypothesis.Phase.explicit, *([hypothesis.Phase.generate] if drawn else [])],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )


@np.errstate(all="ignore")
def known_call(op: Op, dtypes: Dtypes, given: Args, width_multiple: int = 1) -> Call:
    """A call from plain numbers. Rows are repeated sideways to a width that the port takes."""
    shape = np.shape(given[op.args[0].name])
    copies = math.lcm(shape[-1], width_multiple) // shape[-1]

    def convert(name: str) -> Array | float:
        arg, value = op.arg[name], given[name]
        if not arg.axes:
            return float(FP32.array(value))
        held = getattr(value, "dtype", None) == arg.format(dtypes).dtype
        return np.tile(value if held else arg.format(dtypes).array(value), copies)

    draw = Draw(op, dtypes, (*shape[:-1], shape[-1] * copies), 0, np.random.default_rng(0))
    return draw.call(**{name: convert(name) for name in given})
