"""The options that `opconform run` and the pytest plugin share."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opconform.errors import UsageError
from opconform.judging import waivers
from opconform.judging.properties import PROFILES
from opconform.judging.selection import Selection
from opconform.judging.verdicts import Result
from opconform.numerics.formats import FORMATS
from opconform.ops import find_op
from opconform.ports.port import TIMEOUT
from opconform.report.results import Report
from opconform.spec import label

Add = Callable[..., Any]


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
    add("--complete", action="store_true", help="fail unless every op has its core dtypes")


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
        default=Path("reports/failures"),
        metavar="DIR",
        help="where failing inputs are saved (default reports/failures)",
    )


def selection(options: Any) -> Selection:
    longer = {name: getattr(options, name, False) for name in ("exhaustive", "large")}
    return Selection(options.op, options.dtype, options.profile, options.seed, **longer)


def waived(options: Any) -> list[waivers.Waiver]:
    return waivers.read(options.waivers) if options.waivers else []


def missing_core(results: Sequence[Result], chosen: Selection) -> list[str]:
    """The core dtypes of the chosen ops in which no clause was judged."""
    judged = {
        (r.op, label(r.dtypes)) for r in results if r.status in ("passed", "failed", "xfailed")
    }
    wanted = dict.fromkeys((c.op.name, label(d)) for c, d in chosen.items() if d in c.op.core)
    return [f"{op} [{dtypes}]" for op, dtypes in wanted if (op, dtypes) not in judged]


def conclude(report: Report, chosen: Selection, options: Any) -> int:
    """Adds the closing notes, writes the JSON and gives the exit code."""
    code = report.exit_code()
    report.notes += waivers.needless(waived(options), report.results)
    if report.declaration.kind != "vectors":
        report.notes += chosen.not_asked_for([r.op for r in report.results if r.calls])
    if options.complete and (missing := missing_core(report.results, chosen)):
        report.notes.append(f"Not complete: it lacks {', '.join(missing)}.")
        code = code or 1
    if code == 2:
        report.notes.append("Nothing passed, so there is no verdict.")
    if options.json:
        report.write(options.json)
    return code
