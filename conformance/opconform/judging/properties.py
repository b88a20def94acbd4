"""A clause as a property: for each of its listed cases, and each call that Hypothesis draws for it,
`check` holds."""

import contextlib
import functools
import math
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import hypothesis
import numpy as np
from hypothesis.internal.conjecture.providers import HypothesisProvider

from opconform.inputs import shapes
from opconform.inputs.calls import calls
from opconform.inputs.choices import Seeder
from opconform.inputs.draw import Draw, known_call
from opconform.inputs.limits import Limits
from opconform.judging.budget import Budget
from opconform.judging.oracle import Outputs, judge
from opconform.spec import Call, Clause, Dtypes, Shape, label

Check: TypeAlias = Callable[[Call], Outputs | None]
"""Makes a call, and gives the outputs of one that passed."""


@dataclass(frozen=True)
class Profile:
    examples: int
    """The fewest calls that Hypothesis adds to each clause's listed ones."""
    shape_bits: int
    """Those have up to 2 to this power of elements."""
    everything: bool
    """Whether slow ports get the large shapes, the strided op every type combination, and the
    clauses on values the largest arrays."""


PROFILES = {"default": Profile(0, 13, False), "thorough": Profile(100, 20, True)}
_SIZES_SHAPE_BITS, _SLOW_SHAPE_BITS = 24, 16
"""In the thorough profile: for the clause on sizes, and for any clause of a slow port."""
_LEAST_STEERED = 20
"""Hypothesis does not steer a run of fewer calls."""
_SWEEP = 50
"""A clause with more shapes than this is a sweep over sizes."""
_MOST_COST_IF_SLOW, _MOST_COST_IF_EMULATED = 2**17, 2**21
_MOST_ROWS_IF_EMULATED = 2**13
"""Each may take a whole block of threads."""
_MODEL_VARIANTS = 2


class Case(NamedTuple):
    shape: Shape
    case_index: int
    """Counts a clause's cases, so that it can go through its variants."""
    known: int | None = None
    """Which of the clause's known inputs it is."""
    large: bool = False
    bare: bool = False
    """Whether it leaves out the optional arguments."""


class Stop(BaseException):
    """Ends a property at once. Hypothesis would take an ordinary exception as its cue to shrink."""


class _Falsified(Exception):
    pass


@dataclass(frozen=True)
class Property:
    clause: Clause
    dtypes: Dtypes
    limits: Limits = Limits()
    seed: int = 0
    profile: Profile = PROFILES["default"]
    slow: bool = False
    """Whether the port is spared what takes long."""
    own_shapes: tuple[Shape, ...] = ()
    """The user's."""
    emulated: bool = False
    """Whether a slow port is a .cu file in the emulation, which is spared less."""

    @functools.cached_property
    def _key(self) -> int:
        return self.seed << 32 | zlib.crc32(f"{self.clause.id} {label(self.dtypes)}".encode())

    @functools.cached_property
    def _seeder(self) -> Seeder:
        return Seeder()

    @property
    def _sampled(self) -> bool:
        reduced = self.clause.tier == "kernel" and not self.profile.everything
        return reduced and self.dtypes in self.clause.op.sampled

    @property
    def has_large_shapes(self) -> bool:
        return not self.slow or self.profile.everything or self.clause.tier == "large"

    def _cases(self, listed: Sequence[Shape], large: bool = False) -> list[Case]:
        op = self.clause.op
        return [Case(shapes.fold(op, each, n), n, None, large) for n, each in enumerate(listed)]

    @functools.cached_property
    def _listed(self) -> tuple[list[Case], int]:
        clause, op, dtypes = self.clause, self.clause.op, self.dtypes
        known = [
            Case(known_call(op, *each).shape, 0, number)
            for number, each in enumerate(clause.known_inputs)
            if each[0] == dtypes
        ]
        small = self._cases((clause.shapes or shapes.spread)(op, dtypes))
        large = self._cases((clause.large_shapes or shapes.none)(op, dtypes), large=True)
        large += [
            Case(shapes.fold(op, shape, index), index, None, True)
            for shape, index in shapes.threaded_paths(op, clause.large_shape_variants)
        ]
        large += [
            Case(shape, index, None, True, bare=True)
            for shape in op.model_shapes
            for index in range(min(clause.large_shape_variants, _MODEL_VARIANTS))
        ]
        if self.profile.everything and clause.large_shape_variants and not self.slow:
            large += self._cases(shapes.past_caches(op, dtypes), large=True)
        if self._sampled:
            phase = self._key + self.seed
            step = 7 if len(small) > _SWEEP else 2
            small = small[phase % step :: step]
            step = 6 if small or len(large) > _SWEEP else min(len(large), 3)
            large = large[phase % step :: step]
        takes_any = clause.any_shape and clause.tier == "kernel"
        variants = range(max(clause.large_shape_variants, 1) if takes_any else 0)
        own = [Case(shape, index) for shape in self.own_shapes for index in variants]
        cases = [case for case in known + small + large if self._fits(case)]
        return cases + own, len(known) + len(small) + len(large) - len(cases)

    def _fits(self, case: Case) -> bool:
        """Whether `Limits.fit` can narrow the case and still reach the size under test."""
        op = self.clause.op
        width, widest = case.shape[op.width_axis], self.limits.size(op, op.width).most or math.inf
        if case.known is not None:
            wider = self._known_width(case)
            shape = dict(zip(op.axes, case.shape, strict=True)) | {op.width: wider}
            return bool(wider) and self.limits.admits(op, tuple(shape.values()))
        if shapes.outgrows(op, case.shape):
            return False
        if self.limits.sizes and not self.limits.admits(op, self._shape(case)):
            return False
        if not self.has_large_shapes and self._takes_long(case):
            return False
        return not case.large or width <= widest or (self.clause.narrowable and len(op.axes) > 1)

    def _cost(self, case: Case) -> float:
        op = self.clause.op
        return op.cost(dict(zip(op.axes, case.shape, strict=True)))

    def _takes_long(self, case: Case) -> bool:
        clause, cost = self.clause, self._cost(case)
        if not self.emulated:
            return case.large or (cost > _MOST_COST_IF_SLOW and not clause.dense)
        if case.large:
            costly = cost > _MOST_COST_IF_EMULATED or case.shape[0] > _MOST_ROWS_IF_EMULATED
            return costly and clause.shapes is not shapes.none  # or it would make no call
        return cost > _MOST_COST_IF_EMULATED and not clause.dense

    @functools.cached_property
    def _budget(self) -> Budget:
        return Budget(self.clause.name)

    def spend(self, calls: int, steps: int) -> None:
        """Notes the emulation's work in the first calls, which may leave later ones out."""
        if not self.has_large_shapes:
            self._budget.spend(math.ceil(calls / self.clause.repeats), steps)

    def _within_budget(self) -> Iterator[Case]:
        made = 0
        for case in self._listed[0]:
            limited = self.emulated and not self.has_large_shapes
            asked_for = case.shape in self.own_shapes
            if not limited or asked_for or self._budget.allows(made, self._cost(case)):
                made += 1
                yield case

    def _known_width(self, case: Case) -> int:
        op = self.clause.op
        return self.limits.size(op, op.width).whole_copies(case.shape[op.width_axis]) or 0

    def _shape(self, case: Case) -> Shape:
        return shapes.related(self.clause.op, self.limits.fit(self.clause.op, case.shape))

    @property
    def listed(self) -> list[Case]:
        """The cases that every run has, small ones first."""
        return list(self._within_budget()) if self.emulated else self._listed[0]

    @property
    def left_out(self) -> int:
        """How many listed cases the port is spared."""
        return self._listed[1] + len(self._listed[0]) - len(self.listed)

    @property
    def cut_down(self) -> int:
        """How many listed cases the port's limits keep from the size that they are there for."""
        return sum(self._is_cut_down(case) for case in self.listed if case.large)

    def _is_cut_down(self, case: Case) -> bool:
        op = self.clause.op
        if self.limits.admits(op, case.shape):
            return False
        both = case.shape, self.limits.fit(op, case.shape)
        asked, given = (dict(zip(op.axes, shape, strict=True)) for shape in both)
        longest = max(asked, key=asked.__getitem__)
        shortened = longest != op.width and given[longest] < asked[longest]
        return shortened or 2 * op.cost(given) < op.cost(asked)

    @np.errstate(all="ignore")
    def call(self, case: Case) -> Call:
        clause, op = self.clause, self.clause.op
        if case.known is not None:
            known = known_call(op, *clause.known_inputs[case.known], self._known_width(case))
            return replace(known, rules=self.call(Case(case.shape, 0)).rules)
        source = self._seeder.source((self._key, case.shape), case.case_index)
        dense = clause.tier not in ("kernel", "large") or (clause.dense and not case.large)
        seed = None if dense and case.shape not in self.own_shapes else self.seed
        shape = self._shape(case)
        draw = Draw(op, self.dtypes, shape, source, self.limits, seed, clause.unordered, case.bare)
        call: Call = clause.generate(draw)
        return call

    @property
    def examples(self) -> int:
        """How many calls Hypothesis adds."""
        clause = self.clause
        if not clause.any_shape:
            return 0
        if self._sampled:
            return min(clause.examples, 2) if clause.name in ("formula", "sizes") else 0
        return max(clause.examples, self.profile.examples)

    def run(self, check: Check, scores: list[float] | None = None) -> None:
        """Gives `check` each call, until it raises `Stop`.

        Hypothesis steers toward the edge of the bound, so its calls depend on the outputs of the
        earlier ones. `scores` notes how near each came. Given again, it brings the same calls.
        """
        scores = [] if scores is None else scores
        steered = self.examples >= _LEAST_STEERED and not self.clause.op.exact

        def holds(number: int, call: Call) -> float:
            outputs = check(call)
            if number == len(scores):
                near = judge(call, outputs, True).bound_utilisation if steered and outputs else 0.0
                scores.append(near)
            return scores[number]

        with contextlib.suppress(Stop):
            for call in map(self.call, self._within_budget()):
                for _ in range(self.clause.repeats):
                    check(call)
            if self.examples:
                self._draw(holds)

    def shrink(self, scores: Sequence[float], fails: Callable[[Call], bool]) -> None:
        """Lets Hypothesis simplify the call that it drew after those with these scores.

        Each call that `fails` is simpler than the last that did. It may raise `Stop`.
        """

        def holds(number: int, call: Call) -> float:
            if number < len(scores):
                return scores[number]
            if fails(call):
                raise _Falsified
            return 0.0

        with contextlib.suppress(Stop, _Falsified, hypothesis.errors.Flaky):
            self._draw(holds)

    def _draw(self, holds: Callable[[int, Call], float]) -> None:
        bits, count = self.profile.shape_bits, 0
        if self.profile.everything:
            bits = _SIZES_SHAPE_BITS if self.clause.name == "sizes" else bits
            bits = _SLOW_SHAPE_BITS if self.slow else bits

        @_settings(self.examples + 1)
        @hypothesis.seed(self._key)
        @hypothesis.given(calls(self.clause, self.dtypes, self.limits, bits, self.seed))
        def each_call(call: Call) -> None:
            nonlocal count
            count += 1
            hypothesis.target(holds(count - 1, call), label="bound utilisation")

        # A port's limits may leave an op no shape that Hypothesis finds. The verdict says so.
        with (
            _without_local_constants(),
            contextlib.suppress(hypothesis.errors.Unsatisfiable),
            # Of a long repr of a failing call, which is never shown.
            warnings.catch_warnings(action="ignore", category=hypothesis.errors.HypothesisWarning),
        ):
            each_call()


@contextlib.contextmanager
def _without_local_constants() -> Iterator[None]:
    """Hypothesis mixes in numbers from the source of whichever modules are imported, and has no
    setting for that. With those, a seed would not give the same run under pytest as without."""
    original = HypothesisProvider._maybe_draw_constant
    HypothesisProvider._maybe_draw_constant = lambda *_, **__: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        HypothesisProvider._maybe_draw_constant = original  # type: ignore[method-assign]


@functools.cache
def _settings(examples: int) -> hypothesis.settings:
    """Nothing is taken from a profile that the porter's own tests may have loaded."""
    phase = hypothesis.Phase
    return hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        phases=[phase.generate, phase.target, phase.shrink],
        database=None,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
