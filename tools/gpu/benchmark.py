"""Parts that time one op each, and gather the times in the report that the site shows."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from bench.summary import summarise
from gpu.parts import NotRun, Outcome, Part, Shell, continues, earlier_report
from opconform import files
from opconform.ops import OPS


def merged(new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """The new report, with the old one's other ops if it continues that one."""
    cells, probes = new["cells"], new["probes"]
    if continues(old, new):
        cells = [*(cell for cell in old["cells"] if cell["op"] not in probes), *cells]
        probes = old["probes"] | probes
    return new | {
        "complete": set(probes) == set(OPS),
        "cells": sorted(cells, key=lambda cell: list(OPS).index(cell["op"])),
        "probes": probes,
        "summary": summarise(cells, probes, new["device"], new["threads"]),
    }


def _time(shell: Shell, op: str, report: Path) -> Outcome:
    path = shell.folder / "times.json"
    code = shell.run([sys.executable, "-m", "bench", "--device=cuda", "--op", op, "--output", path])
    if code == 2:
        raise NotRun(shell.last_line())
    if code:
        return Outcome("failed", shell.last_line())
    files.write_json(report, merged(json.loads(path.read_bytes()), earlier_report(report)))
    return Outcome("passed", "timed; the benchmark's report says which targets were met")


def parts(report: Path) -> dict[str, Part]:
    return {op: partial(_time, op=op, report=report) for op in OPS}
