"""Where each fault is caught, which the tests try first, and its diagnosis, which they hold it to.

`make evidence` writes them.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import compact
from catalogue import FAULTS
from opconform import files

PATH = Path(__file__).with_name("pins.json")
Pins: TypeAlias = dict[str, dict[str, Any]]
"""For each fault, the clause and dtypes of a failure on seed 0, and any diagnosis of that."""


def read(path: Path = PATH) -> Pins:
    return {pin["fault"]: pin for pin in json.loads(path.read_bytes())}


def refresh(rows: Iterable[Mapping[str, Any]], unpin: bool, path: Path = PATH) -> list[str]:
    """Gives the faults that lost their diagnosis, unless it may `unpin` those."""
    pins, lost = read(path), []
    for row in rows:
        name, diagnosis = row["name"], None if row["misdiagnosed"] else row["diagnosis"]
        if pins.get(name, {}).get("diagnosis") and not (diagnosis or unpin):
            lost.append(name)
        elif clause := row["caught_by"][0]:
            where = {"clause": clause, "dtypes": row["dtypes"]}
            pins[name] = {"fault": name, **where, "diagnosis": diagnosis}
    kept = sorted(pins.keys() & {fault.name for fault in FAULTS})
    files.write(path, compact.encoded([pins[name] for name in kept]))
    return lost
