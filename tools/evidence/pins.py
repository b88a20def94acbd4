"""The diagnoses that faults have had, which the tests hold them to. `make evidence` writes them."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import compact
from catalogue import FAULTS
from opconform import files

PATH = Path(__file__).with_name("diagnoses.json")
Pins: TypeAlias = dict[str, dict[str, str]]
"""For each fault, its diagnosis and the clause whose failure gave it, on seed 0."""


def read(path: Path = PATH) -> Pins:
    return {pin["fault"]: pin for pin in json.loads(path.read_bytes())}


def refresh(rows: Iterable[Mapping[str, Any]], unpin: bool, path: Path = PATH) -> list[str]:
    """Pins the rows' diagnoses. Gives the faults that lost theirs, unless it may `unpin` those."""
    pins, lost = read(path), []
    for row in rows:
        name, diagnosis = row["name"], row["diagnosis"]
        if diagnosis and not row["misdiagnosed"]:
            pins[name] = {"fault": name, "clause": row["caught_by"][0], "diagnosis": diagnosis}
        elif unpin:
            pins.pop(name, None)
        elif name in pins:
            lost.append(name)
    kept = sorted(pins.keys() & {fault.name for fault in FAULTS})
    files.write(path, compact.encoded([pins[name] for name in kept]))
    return lost
