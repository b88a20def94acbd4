"""Whether a bounded op's non-zero inputs have the magnitudes that its bound assumes."""

import numpy as np

from opconform.numerics.blocks import Index, blocks
from opconform.numerics.formats import bits_of
from opconform.numerics.formula import REDUCTIONS, steps
from opconform.spec import Arg, Call

_PIECE = 2**17


def in_domain(call: Call) -> bool:
    return call.op.exact or all(_within(call, arg, ()) for arg in call.op.operands)


class Domain:
    """The same question for each block of an output."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._read_whole = {
            name: {each.detail for each in steps([term]) if each.step in (*REDUCTIONS, "take")}
            for name, term in call.op.terms(call.dtypes, call.args).items()
        }
        """The axes along which an element of each output can depend on other positions."""
        self._known: dict[tuple[object, ...], bool] = {}

    def covers(self, output: str, index: Index) -> bool:
        """Whether all that this block can depend on lies in the domain."""
        cut = {
            axis: part
            for axis, part in zip(self.call.op.arg[output].axes, index, strict=True)
            if axis not in self._read_whole[output]
        }
        for arg in self.call.op.operands:
            piece = tuple(cut.get(axis, slice(None)) for axis in arg.axes)
            key = arg.name, *((part.start, part.stop) for part in piece)
            if key not in self._known:
                self._known[key] = _within(self.call, arg, piece)
            if not self._known[key]:
                return False
        return True


def _within(call: Call, arg: Arg, piece: Index) -> bool:
    fmt = arg.format(call.dtypes)
    if call[arg.name] is None or not fmt.precision:
        return True
    low = fmt.power_bits(min(max(arg.domain[0], fmt.emin - fmt.precision + 1), fmt.emax))
    high = min(fmt.power_bits(max(arg.domain[1], fmt.emin)), fmt.max_bits)
    bits = bits_of(np.atleast_1d(np.asarray(call[arg.name], fmt.dtype)))[piece]
    for index in blocks(bits.shape, _PIECE):
        size = bits[index] & (fmt.sign_bit - 1)
        if size.max() > high or (size - 1).min() < low - 1:  # a zero wraps round
            return False
    return True
