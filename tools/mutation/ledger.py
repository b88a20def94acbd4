"""The fates found so far, the listed survivors, and the report made from the two."""

import tempfile
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from mutation.mutants import Mutant
from mutation.targets import Target
from mutation.trial import FOUND, Trials
from opconform import files
from opconform.judging.selection import Selection

VERSION = 1
Fates: TypeAlias = dict[Mutant, str]
Listed: TypeAlias = Mapping[tuple[str, str], str]
"""A file and a change, to the reason why it is equivalent."""


def settle(
    target: Target, mutants: Mapping[Mutant, bool], digest: str, folder: Path, selection: Selection
) -> Fates:
    """Tries the mutants whose fate was not found under this digest.

    `mutants` tells of each whether it must survive in every dtype, or only in the core ones.
    """
    path = folder / f"{target.name}.json"
    known: dict[str, Any] = {"format_version": VERSION}
    if path.exists():
        known = files.read_json(path, "list of fates", VERSION, 2**24)
    keys = {mutant: f"{mutant.file} {mutant.change}" for mutant in mutants}

    def stands(mutant: Mutant) -> bool:
        entry = known.get(keys[mutant], {})
        if entry.get("digest") != digest:
            return False
        return bool(entry["fate"] != "survived" or entry["every_dtype"] or not mutants[mutant])

    if todo := [mutant for mutant in mutants if not stands(mutant)]:
        with tempfile.TemporaryDirectory() as scratch:
            trials = Trials(target, Path(scratch), selection)
            for mutant in todo:
                hint = known.get(keys[mutant], {}).get("killer", "")
                fate, killer = trials.fate(mutant, mutants[mutant], hint)
                how = {"digest": digest, "every_dtype": mutants[mutant]}
                known[keys[mutant]] = how | {"fate": fate, "killer": killer}
                files.write_json(path, known)
                print(f"{fate:11} {mutant.file}:{mutant.line} {mutant.change}", flush=True)
    return {mutant: known[keys[mutant]]["fate"] for mutant in mutants}


def read_listed(path: Path) -> Listed:
    document = tomllib.loads(files.read_text(path, 2**20))
    files.check_version(path, "list of survivors", document.get("format_version"), VERSION)
    return {
        (entry["file"], change): " ".join(entry["reason"].split())
        for entry in document["equivalent"]
        for change in entry["changes"]
    }


def summary(found: Mapping[str, Fates], listed: Listed) -> dict[str, Any]:
    """The `targets` and `survivors` of the report."""
    targets, survivors = [], []
    for name, fates in found.items():
        counts = Counter(fates.values())
        for mutant in (mutant for mutant, fate in fates.items() if fate == "survived"):
            reason = listed.get((mutant.file, mutant.change), "")
            kind = "equivalent" if reason else "unexplained"
            counts[kind] += 1
            where = {"file": mutant.file, "line": mutant.line, "change": mutant.change}
            survivors.append(where | {"kind": kind, "reason": reason})
        kinds = (*FOUND[:-1], "equivalent", "unexplained")
        targets.append({"name": name, "mutants": len(fates)} | {k: counts[k] for k in kinds})
    return {"targets": targets, "survivors": survivors}


def complaints(survivors: Sequence[Mapping[str, Any]], listed: Listed) -> list[str]:
    alive = {(survivor["file"], survivor["change"]) for survivor in survivors}
    return [
        *(f"survives unexplained: {file} {change}" for file, change in sorted(alive - {*listed})),
        *(
            f"listed, but no survivor: {file} {change}"
            for file, change in sorted({*listed} - alive)
        ),
    ]
