"""How closely the calls so far have bounded an output."""

from collections.abc import Sequence

import numpy as np

from opconform.api.tracing.traced_op import Output
from opconform.api.verifying.verification import Width
from opconform.numerics.bounds import Bounded
from opconform.numerics.formats import Array
from opconform.numerics.intervals import FLOOR
from opconform.numerics.repeats import Repeated, Repeats

_LEAST_SHARP_FRACTION = 0.5
_CLOSE = 2.0**-2
"""The relative error up to which an element is bounded closely."""
_NEGLIGIBLE = 2.0**-6
"""The absolute error up to which a zero is."""
_NOISE = 2.0**-20
"""A value within this fraction of its error counts as zero."""
_SAMPLE = 4099
_NONZERO, _SHARP, _ZERO, _ORDINARY_NONZERO, _ORDINARY_SHARP = (np.uint8(1 << n) for n in range(5))


class Sharpness:
    def __init__(self, output: Output) -> None:
        self._floor = max(FLOOR, output.fmt.min_subnormal) if output.fmt.precision else 0.0
        self._seen = np.zeros(output.shape or (1,), np.uint8)
        self._widths: dict[str, list[float]] = {}
        self._judged = False
        self._first = ""
        """The first clause, which is the example unless that is left out."""
        self._resized = 0.0
        """The greatest fraction of elements that a call of another shape has bounded closely."""

    def add(self, x: Bounded, along: Sequence[Repeats | None], clause: str, ordinary: bool) -> None:
        judged = ~np.broadcast_to(x.unjudged, x.value.shape)
        error = np.broadcast_to(np.where(np.isinf(x.size), 0.0, x.error), x.value.shape)
        nonzero = judged & (x.size > error * _NOISE + self._floor)
        sharp = nonzero & (error + self._floor < x.size * _CLOSE)
        seen: Array = nonzero * (_NONZERO | _ORDINARY_NONZERO * ordinary)
        seen |= sharp * (_SHARP | _ORDINARY_SHARP * ordinary)
        if self._first in ("", clause) or clause == "formula":
            self._first = self._first or clause
            seen |= (judged & (error < _NEGLIGIBLE)) * _ZERO
        if (everywhere := np.asarray(Repeated(seen, along))).shape == self._seen.shape:
            self._seen |= everywhere
        elif seen.size:
            self._resized = max(self._resized, float(np.mean(seen & (_SHARP | _ZERO) != 0)))
        self._judged |= bool(judged.any())
        if (places := np.flatnonzero(nonzero)).size:
            places = places[:: -(-places.size // _SAMPLE)]
            width = np.median(error.flat[places] / x.size.flat[places])
            self._widths.setdefault(clause, []).append(float(width))

    def width(self, ordinary: Sequence[str]) -> Width:
        """An element counts where ordinary data make it non-zero, or else wherever any do."""
        seen = self._seen
        sharp = np.where(seen & _NONZERO, seen & _SHARP, seen & _ZERO)
        sharp = np.where(seen & _ORDINARY_NONZERO, seen & _ORDINARY_SHARP, sharp)
        widths = [width for clause in ordinary for width in self._widths.get(clause, [])]
        widths = widths or [width for each in self._widths.values() for width in each]
        example = self._widths.get("example", [None])[0]
        fraction = int(np.count_nonzero(sharp)) / sharp.size if sharp.size else 1.0
        fraction = self._resized if self._first == "sizes" else fraction
        return Width(example, min(widths, default=None), fraction)

    def why_too_wide(self, name: str, width: Width) -> str:
        """Why a pass would mean nothing, if so."""
        if width.sharp_fraction >= _LEAST_SHARP_FRACTION:
            return ""
        if not self._judged:
            return (
                f"no element of {name} was judged in any call. The reference overflows, is singular"
                " to within its rounding errors or leaves it unwritten, or a sum has more than 2¹⁸"
                " terms and no depth is given."
            )
        loose = 1 - width.sharp_fraction
        return (
            f"even on the sharpest inputs, {loose:.0%} of the elements of {name} could be off by"
            " more than a quarter of their value, so a pass would mean nothing. The bound"
            " admits the worst order of each sum, and each rounding that the reference makes. Give"
            " a smaller example, verify the stages one by one, or state the kernel's depth."
        )
