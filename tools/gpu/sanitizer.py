"""Parts that run our kernels' clauses under compute-sanitizer."""

import re
from collections.abc import Sequence
from functools import partial

from gpu.parts import NotRun, Outcome, Part, Shell
from gpu.suite import judge
from opconform.ops import OPS

TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
_PREFIX = "========= "
_SUMMARY = re.compile(r"(?:ERROR|RACECHECK) SUMMARY: (\d+) ")
_REFUSAL = re.compile(r"Device not supported|before first instrumented API call")
_KEPT_LINES = 20
# An instrumented call is slow, not hung. The step's own limit ends one that is.
_TIMEOUT = ("--timeout", "3600")


def _checked(shell: Shell, tool: str, port: str, options: Sequence[str]) -> Outcome:
    # The suite calls the port in a child process. A failed API call there fails a clause.
    checker = ["compute-sanitizer", f"--tool={tool}", "--target-processes=all"]
    try:
        outcome = judge(shell, port, [*options, *_TIMEOUT], [*checker, "--report-api-errors=no"])
    except NotRun as reason:
        if not (shell.folder / "log").exists():
            raise
        outcome = Outcome("not run", str(reason))
    said = [line.removeprefix(_PREFIX) for line in shell.output() if line.startswith(_PREFIX)]
    if refusal := next(filter(_REFUSAL.search, said), None):
        raise NotRun(f"compute-sanitizer: {refusal}")
    errors = [int(found[1]) for found in map(_SUMMARY.match, said) if found]
    if any(errors):
        failures = [*said[:_KEPT_LINES], *outcome.failures]
        return Outcome("failed", f"{tool} reported {sum(errors)}", outcome.counts, failures)
    if not errors and outcome.status == "passed":
        raise NotRun("compute-sanitizer printed no summary")
    return outcome


def _planted_overrun(shell: Shell) -> Outcome:
    """Clean runs mean something only if the tool sees the process that calls the port."""
    outcome = _checked(shell, "memcheck", "gpu.ports.overrun", ["--op", "clamp", "--dtype", "fp32"])
    if any("Invalid __global__ read" in line for line in outcome.failures):
        return Outcome("passed", "memcheck reported it")
    if outcome.status == "not run":
        return outcome
    return Outcome("failed", "memcheck did not report it", failures=outcome.failures)


def parts(tool: str) -> dict[str, Part]:
    found: dict[str, Part] = {"planted-overrun": _planted_overrun} if tool == "memcheck" else {}
    for op in OPS.values():
        for dtype in dict.fromkeys(dtypes[0].name for dtypes in op.dtypes):
            options = ["--op", op.name, "--dtype", dtype]
            part = partial(_checked, tool=tool, port="gpu.ports.unpooled", options=options)
            found[f"{op.name}.{dtype}"] = part
    return found
