"""Clauses on NaN and infinity for the ops that work element by element."""

from collections.abc import Sequence

from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw
from opconform.spec import Call, Op

_EACH_PAIR = shapes.joined(shapes.spread, shapes.listed(*[(2, 24)] * 10))


def add_nan(op: Op, sentence: str = "A NaN in any operand gives NaN, even beside a zero.") -> None:
    @op.clause(sentence, shapes=_EACH_PAIR, big=shapes.fast_paths, paths=3)
    def nan(draw: Draw) -> Call:
        names = [arg.name for arg in op.inputs]
        return draw.call(**draw.columns(values.nans, names, [values.zeros, values.ones]))


def add_infinity(op: Op, sentence: str, among: Sequence[str] = ()) -> None:
    @op.clause(sentence, shapes=_EACH_PAIR, big=shapes.fast_paths, paths=3)
    def infinity(draw: Draw) -> Call:
        names = among or [arg.name for arg in op.inputs]
        return draw.call(**draw.columns(values.infinities, names, [values.zeros]))
