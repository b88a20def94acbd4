"""Parts that judge a port: our kernels, the front and the starters."""

import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpu import verdicts
from gpu.parts import NotRun, Outcome, Part, Shell
from opconform.ops import OPS
from opconform.report.results import Report
from opconform.spec import label

OPCONFORM = (sys.executable, "-m", "opconform")
# With no -arch the driver must compile nvcc's PTX, which one older than nvcc cannot. `native` would
# need a GPU at build time.
_NVCC = "nvcc -arch=all-major -shared -Xcompiler -fPIC port.cu -o port.so"
_RESULTS = "results.json"


def judge(shell: Shell, port: str, options: Sequence[str], under: Sequence[str] = ()) -> Outcome:
    path = shell.folder / _RESULTS
    code = shell.run([*under, *OPCONFORM, "run", "--port", port, "--json", path, *options])
    if not path.exists():
        raise NotRun(shell.last_line())
    report = Report.read(path)
    if report.declaration.unavailable:
        raise NotRun(report.declaration.unavailable)
    if report.declaration.runs_on in ("cpu", "emulated"):
        raise NotRun(f"the port did not use the GPU: it ran as {report.declaration.runs_on!r}")
    results = [result for result in report.results if result.op in report.declaration.ops]
    counts = Counter(f"not run: {r.reason}" if r.status == "not_run" else r.status for r in results)
    failures = [
        f"{result.clause} [{label(result.dtypes)}]: {' '.join(result.failure[-1:])}"
        for result in results
        if result.status == "failed"
    ]
    if failures:
        return Outcome("failed", "", dict(counts), failures)
    if code:
        return Outcome("not run", f"no verdict: exit status {code}", dict(counts))
    return Outcome("passed", "", dict(counts))


def _kernels(shell: Shell, op: str, report: Path) -> Outcome:
    outcome = judge(shell, "refops.cuda", ["--op", op, "--complete"])
    verdicts.add(Report.read(shell.folder / _RESULTS), shell.stamp, report)
    return outcome


def clauses(report: Path) -> dict[str, Part]:
    front = partial(judge, port="gpu.ports.front")
    return {
        **{f"kernels.{op}": partial(_kernels, op=op, report=report) for op in OPS},
        **{f"front.{op}": partial(front, options=["--op", op, "--complete"]) for op in OPS},
    }


def _starter(shell: Shell, kind: str, port: str, build: Sequence[str | Path] = ()) -> Outcome:
    for command in filter(None, [[*OPCONFORM, "init", kind], build]):
        if shell.run(command):
            return Outcome("failed", "it does not build", failures=shell.output()[-10:])
    return judge(shell, port, [])


def _pytorch(shell: Shell, op: str) -> Outcome:
    """PyTorch does not promise the contract, so what it fails is a difference."""
    outcome = judge(shell, "gpu.ports.pytorch", ["--op", op])
    if outcome.status == "failed":
        outcome.status = "differs"
    return outcome


def starters() -> dict[str, Part]:
    return {
        "triton": partial(_starter, kind="triton", port="port.py"),
        "cuda": partial(_starter, kind="cuda", port="port.so", build=shlex.split(_NVCC)),
        **{f"pytorch.{op}": partial(_pytorch, op=op) for op in OPS},
    }
