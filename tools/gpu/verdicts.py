"""Gathers each op's verdicts on `refops.cuda` in the report that the site shows."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpu.parts import continues, earlier_report
from opconform import files
from opconform.ops import OPS
from opconform.report.results import FORMAT_VERSION, Report
from peers.record import packed, unpacked

_writing = threading.Lock()


def add(new: Report, stamp: Mapping[str, Any], path: Path) -> None:
    with _writing:
        if continues(old := earlier_report(path), stamp):
            earlier, ops = unpacked(old), {result.op for result in new.results}
            new = replace(
                new,
                results=[*(r for r in earlier.results if r.op not in ops), *new.results],
                seconds=round(earlier.seconds + new.seconds, 2),
                notes=list(dict.fromkeys([*earlier.notes, *new.notes])),
            )
        new.results.sort(key=lambda result: list(OPS).index(result.op))
        complete = {result.op for result in new.results} == set(OPS)
        report = {"format_version": FORMAT_VERSION, **packed(new), **stamp, "complete": complete}
        files.write_json(path, report)
