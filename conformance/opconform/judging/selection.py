"""Which clauses a run takes, in which dtypes, and how hard it tries."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from opconform.errors import UsageError
from opconform.inputs.limits import Limits
from opconform.judging.properties import PROFILES, Property
from opconform.numerics.fp_mode import default_mode
from opconform.ops import OPS
from opconform.spec import Clause, Dtypes, Op, Shape
from opconform.spec.arguments import spelled
from opconform.spec.conventions import Conventions, joined

Item: TypeAlias = tuple[Clause, Dtypes]


@dataclass(frozen=True)
class Selection:
    ops: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    """Of the first argument."""
    profile: str = "default"
    seed: int = 0
    exhaustive: bool = False
    large: bool = False
    shapes: Sequence[tuple[str, Shape]] = ()
    """The user's own, each with its op."""
    conventions: Conventions = field(default_factory=dict)

    def following(self, conventions: Conventions) -> "Selection":
        return replace(self, conventions=joined(self.conventions, conventions))

    def op(self, name: str) -> Op:
        return OPS[name].following(self.conventions.get(name, ()))

    def _ops(self) -> list[Op]:
        return [self.op(name) for name in OPS if not self.ops or name in self.ops]

    def _dtypes(self, combinations: Sequence[Dtypes]) -> list[Dtypes]:
        return [each for each in combinations if not self.dtypes or each[0].name in self.dtypes]

    @default_mode()
    def items(self, library: bool = False, claims: Sequence[str] = ()) -> list[Item]:
        tiers = {
            "kernel": True,
            "library": library,
            "exhaustive": self.exhaustive,
            "large": self.large,
            "strided": "strided" in claims,
            "concurrent": "concurrent" in claims,
        }
        everything = PROFILES[self.profile].everything
        return [
            (clause, dtypes)
            for op in self._ops()
            for dtypes in self._dtypes(op.all_dtypes if everything else op.dtypes)
            for clause in op.clauses.values()
            if tiers[clause.tier] and clause.only(dtypes)
        ]

    def property(self, clause: Clause, dtypes: Dtypes, limits: Limits, slow: bool) -> Property:
        own = tuple(shape for op, shape in self.shapes if op == clause.op.name)
        return Property(clause, dtypes, limits, self.seed, PROFILES[self.profile], slow, own)

    def check_limits(self, limits: Limits) -> None:
        for op, shape in self.shapes:
            if not limits.admits(OPS[op], shape):
                raise UsageError(
                    f"--shape {op}={spelled(shape)} is beyond LIMITS = {limits.declared()}"
                )

    def not_applied(self, implemented: Sequence[str], library: bool) -> list[str]:
        """A note that a bare kernel's pass says nothing of errors and resizing."""
        items = () if library else self.items(library=True)
        left = any(c.tier == "library" and c.op.name in implemented for c, _ in items)
        why = "only a Python port that declares TENSOR gets them"
        note = f"The library clauses, on errors, resizing and overlap, did not apply: {why}."
        return [note] if left else []

    def not_asked_for(self, implemented: Sequence[str]) -> list[str]:
        """A note on what a longer run would add."""
        ops = [op for op in self._ops() if op.name in implemented]
        tiers = {clause.tier for op in ops for clause in op.clauses.values()}
        more = sum(len(self._dtypes(op.more_dtypes)) for op in ops)
        left = []
        if more and not PROFILES[self.profile].everything:
            left.append(f"{more} more type combinations (--profile thorough)")
        if "exhaustive" in tiers and not self.exhaustive:
            left.append("all 2³² FP32 values through cast (--exhaustive)")
        if "large" in tiers and not self.large:
            left.append("more than 2²⁴ and 2³¹ elements (--large)")
        return [f"Not asked for: {'; '.join(left)}."] if left else []
