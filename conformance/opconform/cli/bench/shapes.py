"""The shapes that have names, and how a user writes one."""

import argparse
import re

SHAPES: dict[str, tuple[int, ...]] = {
    "decode": (1, 4096),
    "cache": (128, 4096),
    "large": (8192, 4096),
    "odd": (1001, 1237),
    "narrow": (65536, 24),
    "stride3": (64, 4096, 3),
    "stride256": (8, 512, 256),
}
HELP = f"ROWSxD, OUTERxINNERxSTRIDE for the strided op, or one of {', '.join(SHAPES)}"


def parse_shape(word: str) -> tuple[int, ...]:
    if re.fullmatch(r"[1-9]\d*(x[1-9]\d*){1,2}", word.lower()):
        return tuple(map(int, word.lower().split("x")))
    if word.lower() not in SHAPES:
        raise argparse.ArgumentTypeError(f"{word!r} is not ROWSxD, OUTERxINNERxSTRIDE or a name")
    return SHAPES[word.lower()]
