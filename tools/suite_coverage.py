"""Runs the unit tests under pytest-cov, and holds the suite's own coverage to a floor.

The arguments are pytest's. With any, the run may be partial, so its figures are only reported.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import provenance
from opconform import files

FLOOR = 95
"""The least percentage of lines, and of branches."""
PACKAGE = "conformance/opconform"
REPORT = provenance.ROOT / "reports/suite-coverage.json"
PYTEST = ["-q", "-n", "auto", "--maxprocesses", "8", "--dist", "loadgroup", "-rfEs"]


def _counts(summary: Mapping[str, int]) -> dict[str, list[int]]:
    return {
        "lines": [summary["covered_lines"], summary["num_statements"]],
        "branches": [summary["covered_branches"], summary["num_branches"]],
    }


def table(measured: Mapping[str, Any]) -> dict[str, Any]:
    """From coverage.py's JSON report. Each count is how many ran, and how many there are."""
    rows = [
        {"path": path, **_counts(file["summary"]), "missed": file["missing_lines"]}
        for path, file in measured["files"].items()
        if file["summary"]["num_statements"]
    ]
    return {"floor": FLOOR, "total": _counts(measured["totals"]), "files": rows}


def below_floor(total: Mapping[str, Sequence[int]]) -> list[str]:
    return [kind for kind, (ran, count) in total.items() if not ran or 100 * ran < FLOOR * count]


def main(arguments: Sequence[str]) -> int:
    stamp = provenance.stamp([PACKAGE, "conformance/tests"], ["coverage"])
    REPORT.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "coverage.json")
        options = [*PYTEST, "--cov", f"--cov-report=json:{path}", *arguments]
        status = subprocess.call([sys.executable, "-m", "pytest", *options], cwd=provenance.ROOT)
        if not path.exists():
            print("The suite's coverage was not measured.")
            return status or int(not arguments)
        found = table(json.loads(path.read_bytes()))
    complete = not (arguments or status)
    files.write_json(REPORT, {"format_version": 1, **stamp, "complete": complete, **found})
    for kind, (ran, count) in found["total"].items():
        print(f"{PACKAGE}: {ran} of {count} {kind} ran, {ran / max(count, 1):.2%}")
    if not complete:
        print(f"The floor of {FLOOR}% was not checked: that takes a whole run that passes.")
    elif short := below_floor(found["total"]):
        print(f"The {' and '.join(short)} are below the floor of {FLOOR}%: see {REPORT}.")
        return 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
