"""Judges the example ports, for the site's page on frameworks: `PYTHONPATH=tools python -m peers`.

A peer's failed clause is a finding, not an error. A peer that cannot run is recorded as not run.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import provenance
from opconform import files
from opconform.ports import header
from opconform.ports.declaration import Declaration
from opconform.report.results import Report
from opconform.report.terminal import counted
from peer_record import packed

FORMAT_VERSION = 1
EXAMPLES = {
    "NumPy": "conformance/examples/numpy_port.py",
    "C": "conformance/examples/c_port.c",
    "PyTorch": "conformance/examples/torch_port.py",
    "ONNX Runtime": "conformance/examples/onnxruntime_port.py",
    "JAX": "conformance/examples/jax_port.py",
}
PACKAGES = ["torch", "onnxruntime", "jax"]
COMPILER = shlex.split(os.environ.get("CC", "cc"))


class NotRunError(Exception):
    """A peer could not be built or loaded."""


def _run(command: Sequence[str | Path], most_status: int = 0) -> str:
    try:
        done = subprocess.run(command, cwd=provenance.ROOT, capture_output=True, text=True)
    except OSError as error:
        raise NotRunError(f"{command[0]}: {error.strerror}") from None
    if not 0 <= done.returncode <= most_status:
        raise NotRunError(done.stderr.strip().rpartition("\n")[2] or "nothing was judged")
    return done.stdout


def judge(example: str, options: Sequence[str] = ()) -> Report:
    with tempfile.TemporaryDirectory() as name:
        folder, notes = Path(name), []
        port, output = (
            folder / "port.so" if example.endswith(".c") else example,
            folder / "run.json",
        )
        try:
            if port != example:
                files.write(folder / header.FILE_NAME, header.text().encode())
                _run(
                    [
                        *COMPILER,
                        "-O2",
                        "-shared",
                        "-fPIC",
                        f"-I{folder}",
                        example,
                        "-lm",
                        "-o",
                        port,
                    ]
                )
                notes = [f"Built at -O2 by {_run([*COMPILER, '--version']).splitlines()[0]}."]
            places: list[str | Path] = ["--port", port, "--json", output, "--failures", folder]
            _run([sys.executable, "-m", "opconform", "run", *places, *options], most_status=1)
        except NotRunError as error:
            return Report(
                example, Declaration("kernel", [], unavailable=str(error)), 0, "default", []
            )
        report = Report.read(output)
    results = [replace(result, failure_file=None) for result in report.results]
    return replace(report, port=example, results=results, notes=report.notes + notes)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("peers", description="Judge the example ports.")
    parser.add_argument("--peer", action="append", choices=EXAMPLES, help="default: all")
    parser.add_argument("--op", action="append", default=[], help="default: all")
    parser.add_argument("--output", type=Path, default=provenance.ROOT / "reports/peers.json")
    given = parser.parse_args(argv)
    examples = {name: EXAMPLES[name] for name in given.peer or EXAMPLES}
    sources = [*examples.values(), *provenance.SUITE]
    stamp, reports = provenance.stamp(sources, PACKAGES), {}
    for name, example in examples.items():
        report = reports[name] = judge(example, [f"--op={op}" for op in given.op])
        why = report.declaration.unavailable
        print(f"{name}: {f'not run: {why}' if why else counted(report.results)}", flush=True)
    peers = {name: packed(report) for name, report in reports.items()}
    all_ran = all(report.results for report in reports.values())
    findings = {"complete": all_ran and not (given.peer or given.op), "peers": peers}
    files.write_json(given.output, {"format_version": FORMAT_VERSION, **stamp, **findings})
    return 0 if all_ran else 2


if __name__ == "__main__":
    sys.exit(main())
