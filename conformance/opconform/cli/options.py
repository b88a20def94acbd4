"""The options that `opconform run` and the pytest plugin share."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opconform import files
from opconform.errors import UsageError
from opconform.judging.properties import PROFILES
from opconform.judging.selection import Selection
from opconform.numerics.formats import FORMATS
from opconform.ops import find_op
from opconform.ports.port import TIMEOUT

Add = Callable[..., Any]
FAILURES = Path("reports/failures")


def _op(name: str) -> str:
    try:
        return find_op(name).name
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _seed(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


_seconds.__name__, _seed.__name__ = "positive number", "non-negative integer"


def add_port(add: Add, required: bool = True) -> None:
    add("--port", required=required, metavar="FILE|MODULE|LIB.so", help="the port to judge")
    add(
        "--timeout",
        type=_seconds,
        default=TIMEOUT,
        metavar="SECONDS",
        help=f"limit on a call, or on each million elements of a larger one (default {TIMEOUT:g})",
    )


def add_selection(add: Add) -> None:
    add(
        "--op",
        action="append",
        default=[],
        type=_op,
        metavar="NAME",
        help="only this op; may be repeated",
    )
    add(
        "--dtype",
        action="append",
        default=[],
        type=str.lower,
        choices=list(FORMATS),
        help="only where the first argument has this dtype; may be repeated",
    )
    add(
        "--profile",
        type=str.lower,
        choices=list(PROFILES),
        default="default",
        help="thorough is longer and leaves nothing out",
    )
    add(
        "--seed",
        type=_seed,
        default=0,
        metavar="N",
        help="another seed gives other inputs (default 0)",
    )


def add_verdicts(add: Add) -> None:
    add("--json", type=Path, metavar="FILE", help="write the results here")
    add("--waivers", type=Path, metavar="FILE", help="expected failures, each with a reason")
    add("--complete", action="store_true", help="fail unless all clauses ran in the core dtypes")


def add_run(add: Add, port_required: bool = True) -> None:
    add_port(add, port_required)
    add_selection(add)
    add_verdicts(add)
    add(
        "--exhaustive",
        action="store_true",
        help="add all 2^32 FP32 values through both narrowing casts",
    )
    add("--large", action="store_true", help="add calls past 2^24 and 2^31 elements")
    add(
        "--failures",
        type=Path,
        default=FAILURES,
        metavar="DIR",
        help=f"where failing inputs are saved (default {FAILURES})",
    )


def selection(options: Any) -> Selection:
    longer = {name: getattr(options, name, False) for name in ("exhaustive", "large")}
    return Selection(options.op, options.dtype, options.profile, options.seed, **longer)


def path_in(words: Sequence[str], *flags: str) -> Path | None:
    """The value of one option, from a command line that is wrong as a whole."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(*flags, dest="path", nargs="?", type=Path)
    path: Path | None = parser.parse_known_args(words)[0].path
    return path


def forget_json(words: Sequence[str], kind: files.Kind = files.RESULTS) -> None:
    if path := path_in(words, "--json"):
        files.discard(path, kind)
