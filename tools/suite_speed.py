"""Times the suite itself, through the interfaces that a porter calls: `make suite-speed`.

Each figure is one run, from the command to the verdict, and its CPU time counts every process.
`assert_conforms` is timed without its imports. The cold `make conformance` runs in a copy of the
checkout with empty caches, and the next in that copy after an edit to a kernel's file.
"""

import argparse
import json
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import provenance
from opconform import files
from opconform.ops import OPS, find_op

Figure: TypeAlias = dict[str, Any]
"""`seconds` and `cpu_seconds`, or `not_run` and why."""
_PORT = "conformance/examples/numpy_port.py"
_EDITED, _EDITED_OP = "impl/refops/jit/elementwise.py", "clamp"
_ALWAYS_WRONG = """
right = widen
def widen(*args): return right(*args) * 1.01
"""
_NOT_SOURCES = shutil.ignore_patterns(".*", "__pycache__", "site", "generated")


@dataclass(frozen=True)
class Checkout:
    root: Path
    scratch: Path

    @property
    def python(self) -> str:
        own = self.root / ".venv/bin/python"
        return str(own) if own.exists() else sys.executable

    def _timed(self, command: Sequence[str], root: Path, code: int = 0) -> tuple[Figure, str]:
        """With the packages under `root`. A run that ends with another `code` gives no time."""
        folders = ("conformance", "impl", "tools", "conformance/tests")
        variables = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(root / folder) for folder in folders),
            # The caches are empty, and found by the default rule, which coverage counts.
            "XDG_CACHE_HOME": str(self.scratch / "cache"),
            "OPCONFORM_CACHE_DIR": "",
            "REFOPS_CACHE_DIR": "",
            "NUMBA_CACHE_DIR": str(self.scratch / "numba"),
            "MAKEFLAGS": "",
        }
        start, cpu = time.perf_counter(), _cpu_seconds()
        done = subprocess.run(
            command, cwd=self.scratch, env=variables, capture_output=True, text=True
        )
        times = {"seconds": time.perf_counter() - start, "cpu_seconds": _cpu_seconds() - cpu}
        if done.returncode == code:
            return times, done.stdout
        words = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        return {"not_run": f"exit status {done.returncode}: {words}"}, done.stdout

    @cached_property
    def ops(self) -> list[str]:
        listing = "from opconform.ops import OPS; print(*OPS)"
        return self._timed([self.python, "-c", listing], self.root)[1].split()

    def run(self, *options: str, wrong: bool = False) -> Figure:
        port = self.scratch / "port.py"
        port.write_text((self.root / _PORT).read_text() + _ALWAYS_WRONG * wrong)
        command = [self.python, "-m", "opconform", "run", "--port", str(port), *options]
        return self._timed(command, self.root, code=int(wrong))[0]

    def spot_check(self, rows: int, dtype: str) -> Figure:
        script = Path(__file__).with_name("spot_check_speed.py")
        figure, printed = self._timed([self.python, "-P", str(script), str(rows), dtype], self.root)
        return figure if "not_run" in figure else json.loads(printed)

    def make(self, op: str = "") -> Figure:
        copy = self.scratch / "copy"
        if op and "$(OP" not in (self.root / "Makefile").read_text():
            return {"not_run": "its Makefile takes no OP"}
        if copy.exists():
            with (copy / _EDITED).open("a") as source:
                source.write("# An edit.\n")
        else:
            shutil.copytree(self.root, copy, ignore=_NOT_SOURCES)
        own = [f"VENV={Path(self.python).parent.parent}", f"RUN={shlex.quote(self.python)} -m"]
        command = ["make", "-C", str(copy), "-o", "install", "conformance", *own, f"OP={op}"]
        figure, printed = self._timed(command, copy)
        if "not_run" in figure:  # The copy is deleted, and its logs with it.
            print(printed, file=sys.stderr)
        return figure


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cases(
    ops: Sequence[str], long: bool, common: Sequence[str]
) -> Iterator[tuple[str, Callable[[Checkout], Figure]]]:
    def run(*options: str) -> tuple[str, Callable[[Checkout], Figure]]:
        return shlex.join(["opconform", "run", *options]), lambda it: it.run(*options)

    if long:
        yield run()
        if len(common) < len(OPS):
            _, measure = run(*(f"--op={op}" for op in common))
            yield f"opconform run, on the {len(common)} ops that both have", measure
        yield run("--jobs", "1")
        yield "opconform run, with every op wrong", partial(Checkout.run, wrong=True)
    for op in map(find_op, ops or OPS):
        for dtype in dict.fromkeys(dtypes[0].name for dtypes in op.dtypes):
            yield run("--op", op.name, "--dtype", dtype)
    for dtype in () if ops else ("fp32", "bf16"):
        for rows in (4096, 40960) if long else (4096,):
            name = f"assert_conforms, {rows} × 4096 RMSNorm in {dtype}"
            yield name, partial(Checkout.spot_check, rows=rows, dtype=dtype)
    if long:
        yield "make conformance, cold", Checkout.make
        yield (
            f"make conformance OP={_EDITED_OP}, after an edit",
            lambda it: it.make(_EDITED_OP),
        )


def spelled(figure: Figure) -> str:
    if "not_run" in figure:
        return f"not run ({figure['not_run']})"
    peak = f", {figure['peak_bytes'] / 2**20:.1f} MiB" if "peak_bytes" in figure else ""
    return f"{figure['seconds']:.2f} s ({figure['cpu_seconds']:.2f} s of CPU){peak}"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("suite_speed", description="Time the suite itself.")
    add = parser.add_argument
    add("--baseline", type=Path, metavar="DIR", help="another checkout, to time beside this one")
    add("--quick", action="store_true", help="leave out the whole runs and make conformance")
    add("--op", action="append", default=[], choices=list(OPS), help="time only this op's runs")
    add("--output", type=Path, default=provenance.ROOT / "reports/suite-speed.json")
    given = parser.parse_args(argv)
    roots = {"ours": provenance.ROOT}
    if given.baseline:
        if not (given.baseline / _PORT).is_file():
            parser.error(f"{given.baseline} is no checkout: it lacks {_PORT}")
        roots["baseline"] = given.baseline.resolve()
    stamp = provenance.stamp(["conformance/opconform", _PORT], ["hypothesis"])
    complete, rows = not (given.quick or given.op), list[dict[str, Any]]()
    with tempfile.TemporaryDirectory() as folder:
        checkouts = {
            key: Checkout(root, Path(tempfile.mkdtemp(dir=folder))) for key, root in roots.items()
        }
        common = [op for op in OPS if all(op in each.ops for each in checkouts.values())]
        for name, measure in cases(given.op, complete, common):
            figures = {key: measure(checkout) for key, checkout in checkouts.items()}
            rows.append({"name": name, **figures})
            print(f"{name}: {'; baseline '.join(map(spelled, figures.values()))}", flush=True)
    problems = [row["name"] for row in rows if "not_run" in row["ours"]]
    findings = {"complete": complete, "problems": problems, "rows": rows}
    if baseline := checkouts.get("baseline"):
        findings["baseline"] = {"commit": provenance.commit([], baseline.root), "ops": len(common)}
    files.write_json(given.output, {"format_version": 1, **stamp, **findings})
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
