"""The shapes that have names, and how a user writes one."""

import argparse
import math
import re
from collections.abc import Iterable

from opconform.spec import Op, Shape

SHAPES: dict[str, Shape] = {
    "decode": (1, 4096),
    "cache": (128, 4096),
    "large": (8192, 4096),
    "odd": (1001, 1237),
    "narrow": (65536, 24),
}
"""Rows × D."""
_LOGITS = SHAPES | {"vocabulary": (4, 128_256)}
_OWN: dict[str, dict[str, Shape]] = {
    "rms_norm_strided": SHAPES | {"stride3": (64, 4096, 3), "stride256": (8, 512, 256)},
    "softmax": _LOGITS,
    "log_softmax": _LOGITS,
    "rope": {  # tokens, heads, D, P, H
        "decode": (1, 32, 128, 8192, 64),
        "cache": (128, 32, 128, 8192, 64),
        "large": (8192, 32, 128, 8192, 64),
        "odd": (1001, 13, 96, 2048, 20),
        "narrow": (8192, 2, 64, 8192, 32),
    },
    "linear": {  # M, K, N
        "decode": (1, 4096, 4096),
        "decode4": (4, 2048, 5632),
        "decode_odd": (1, 2501, 3001),
        "chunk": (32, 4096, 1024),
        "prefill": (512, 2048, 1024),
        "odd": (197, 777, 1001),
    },
    "attention": {  # H, Lq, D, G, Lk
        "decode": (32, 1, 128, 8, 4096),
        "decode4": (32, 4, 128, 8, 2048),
        "decode_odd": (14, 1, 64, 2, 7001),
        "chunk": (8, 128, 64, 2, 2048),
        "prefill": (8, 1024, 128, 2, 1024),
        "odd": (12, 333, 80, 4, 333),
    },
}
_NAMES = list(dict.fromkeys(name for shapes in _OWN.values() for name in shapes))
HELP = f"an op's sizes, such as ROWSxD or MxKxN, or one of {', '.join(_NAMES)}"


def parse_shape(word: str) -> Shape | str:
    if re.fullmatch(r"[1-9]\d*(x[1-9]\d*)+", word.lower()):
        return tuple(map(int, word.lower().split("x")))
    if word.lower() not in _NAMES:
        raise argparse.ArgumentTypeError(f"{word!r} is not {HELP}")
    return word.lower()


def named(op: Op) -> dict[str, Shape]:
    return _OWN.get(op.name, SHAPES)


def sizes(op: Op, shape: Shape) -> dict[str, int]:
    """Rows × D is one vector to an op with one axis, and has stride 1 in the strided op."""
    whole = (math.prod(shape),) if len(op.axes) == 1 else (*shape, 1)
    return dict(zip(op.axes, whole, strict=False))


def chosen(op: Op, wanted: Iterable[Shape | str]) -> list[Shape]:
    """Those of the shapes and names that the op has."""

    def fits(shape: Shape) -> bool:
        if len(shape) not in map(len, named(op).values()):
            return False
        return op.relate(sizes(op, shape)).items() <= sizes(op, shape).items()

    shapes = (named(op).get(each, ()) if isinstance(each, str) else each for each in wanted)
    return list(filter(fits, dict.fromkeys(shapes)))
