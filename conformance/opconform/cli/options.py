"""The options that `opconform run` and the pytest plugin share."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from opconform import files
from opconform.cli.own_shapes import parse_own_shape
from opconform.errors import UsageError
from opconform.judging.properties import PROFILES
from opconform.judging.selection import Selection
from opconform.numerics.formats import FORMATS
from opconform.ops import find_op, load_spec
from opconform.ports.cuda_source import CudaOptions
from opconform.ports.port import TIMEOUT, Port
from opconform.spec.conventions import parse_options

T = TypeVar("T")
Add = Callable[..., Any]
"""Adds an option, as argparse's `add_argument` does."""
FAILURES = Path("reports/failures")


def option_type(
    name: str, parse: Callable[[str], T], valid: Callable[[T], object] = lambda _: True
) -> Callable[[str], T]:
    """For argparse, whose error calls a value that is refused an invalid `name`."""

    def convert(text: str) -> T:
        if not valid(value := parse(text)):
            raise ValueError(text)
        return value

    convert.__name__ = name
    return convert


positive_integer = option_type("positive integer", int, lambda count: count > 0)
_seconds = option_type("positive number", float, lambda seconds: 0 < seconds < math.inf)
_seed = option_type("non-negative integer", int, lambda seed: seed >= 0)
_macro = option_type("macro", str, re.compile(r"[A-Za-z_]\w*($|[=(])").match)


def add_repeated(add: Add, *flags: str, help: str, **settings: Any) -> None:
    add(*flags, action="append", default=[], help=f"{help}; may be repeated", **settings)


def add_port(add: Add, required: bool = True) -> None:
    add("--port", required=required, metavar="FILE|MODULE", help="the port to judge")
    add_timeout(add, TIMEOUT, "limit on a call, or on each million elements of a larger one")
    add("--emulate", action="store_true", help="run a .cu file on the CPU, even if there is a GPU")
    help = "a folder of headers for a .cu file"
    add_repeated(add, "--include", "-I", type=Path, metavar="DIR", help=help)
    help = "a macro for a .cu file"
    add_repeated(add, "--define", "-D", type=_macro, metavar="NAME[=VALUE]", help=help)
    add("--std", choices=["c++17", "c++20"], help="the dialect of a .cu file (default c++17)")


def add_timeout(add: Add, default: float, help: str) -> None:
    help = f"{help} (default {default:g})"
    add("--timeout", type=_seconds, default=default, metavar="SECONDS", help=help)


def cuda_options(given: Any) -> CudaOptions:
    return CudaOptions(given.emulate, given.include, given.define, given.std)


def open_port(given: Any) -> Port:
    return Port.open(given.port, given.timeout, cuda_options(given))


def add_spec(add: Add) -> None:
    help = "a Python file that defines ops of your own"
    add_repeated(add, "--spec", type=Path, metavar="FILE", help=help)


def add_convention(add: Add) -> None:
    help = "judge an op by a named variant, as in attention=top_left"
    add_repeated(add, "--convention", metavar="OP=NAME", help=help)


def add_selection(add: Add) -> None:
    add_spec(add)
    add_convention(add)
    add_repeated(add, "--op", metavar="NAME", help="only this op")
    help = "only where the first argument has this dtype"
    add_repeated(add, "--dtype", type=str.lower, choices=list(FORMATS), help=help)
    help = "thorough is longer and leaves nothing out"
    add("--profile", type=str.lower, choices=list(PROFILES), default="default", help=help)
    add_seed(add)


def add_seed(add: Add) -> None:
    help = "another seed gives other inputs (default 0)"
    add("--seed", type=_seed, default=0, metavar="N", help=help)


def add_shapes(add: Add) -> None:
    help = "add a shape of your own, as in rms_norm_forward=512x7168"
    add_repeated(add, "--shape", metavar="OP=SIZES", help=help)


def add_json(add: Add) -> None:
    add("--json", type=Path, metavar="FILE", help="write the results here")


def add_verdicts(add: Add) -> None:
    add_json(add)
    add("--waivers", type=Path, metavar="FILE", help="expected failures, each with a reason")
    add("--complete", action="store_true", help="fail unless all clauses ran in the core dtypes")


def add_run(add: Add, port_required: bool = True) -> None:
    add_port(add, port_required)
    add_selection(add)
    add_shapes(add)
    add_verdicts(add)
    help = "add all 2^32 FP32 values through both narrowing casts"
    add("--exhaustive", action="store_true", help=help)
    add("--large", action="store_true", help="add calls past 2^24 and 2^31 elements")
    help = f"where failing inputs are saved (default {FAILURES})"
    add("--failures", type=Path, default=FAILURES, metavar="DIR", help=help)


def add_jobs(add: Add) -> None:
    help = "processes of the port at once (default: one for each core, and one for a GPU port)"
    add("--jobs", "-j", type=positive_integer, metavar="N", help=help)


def resolve(options: Any) -> None:
    """Loads the user's ops, and only then checks the options that name an op."""
    for path in getattr(options, "spec", ()):
        load_spec(path)
    if hasattr(options, "op"):
        options.op = [find_op(name).name for name in options.op]
    parse_options(getattr(options, "convention", ()))


def selection(options: Any, own_shapes: bool = True) -> Selection:
    exhaustive, large = (getattr(options, name, False) for name in ("exhaustive", "large"))
    shapes = list(map(parse_own_shape, getattr(options, "shape", ()) if own_shapes else ()))
    for op, _ in shapes:
        if options.op and op not in options.op:
            raise UsageError(f"--shape is for {op}, which --op leaves out")
    chosen = options.op, options.dtype, options.profile, options.seed
    return Selection(*chosen, exhaustive, large, shapes, parse_options(options.convention))


def path_in(words: Sequence[str], *flags: str) -> Path | None:
    """The value of one option, from a command line that is wrong as a whole."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(*flags, dest="path", nargs="?", type=Path)
    path: Path | None = parser.parse_known_args(words)[0].path
    return path


def forget_json(words: Sequence[str], kind: files.Kind = files.RESULTS) -> None:
    if path := path_in(words, "--json"):
        files.discard(path, kind)
