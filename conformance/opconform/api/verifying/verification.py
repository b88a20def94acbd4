"""What `verify` found."""

from dataclasses import dataclass, field

from opconform.judging.verdicts import Result
from opconform.report import terminal


@dataclass(frozen=True)
class Width:
    """Half the width of an output's bound, before its store, relative to the element: the median
    over the elements that are judged and not 0. None where there is no such element."""

    example: float | None
    sharpest: float | None
    sharp_fraction: float
    """The fraction of the elements that some call bounds to within a quarter of their value."""

    def __str__(self) -> str:
        example, sharpest = (
            "no non-zero element judged" if width is None else f"±{width:.2g}" if width else "exact"
            for width in (self.example, self.sharpest)
        )
        loose = f"; {1 - self.sharp_fraction:.1%} of its elements are never bounded closely"
        text = f"{example} on the example, {sharpest} at the sharpest"
        return text + loose if self.sharp_fraction < 0.999 else text


@dataclass(repr=False)
class Verification:
    name: str
    results: list[Result] = field(default_factory=list)
    """One for each clause."""
    widths: dict[str, Width] = field(default_factory=dict)
    """By output."""
    left_out: int = 0
    """Calls on which the reference overflows, is singular or raises, in whole or in part."""
    calls: int = 0
    notes: list[str] = field(default_factory=list)
    failure: str = ""
    failed_in: str = ""
    """The clause that drew the failing call."""
    not_judged: str = ""
    """Why a kernel that did not fail has not passed."""

    def remarks(self) -> list[str]:
        widths = [f"Relative bound on {name}: {width}." for name, width in self.widths.items()]
        reasons = [f"{each.clause}: {each.reason}." for each in self.results if each.reason]
        return [*widths, *reasons, *self.notes]

    def __repr__(self) -> str:
        heading = f"{self.name}: {terminal.counted(self.results)}, in {self.calls} calls"
        return "\n  ".join(map(terminal.printable, [heading, *self.remarks()]))
