"""Chooses the calls that become vectors, and writes them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from opconform import files
from opconform.errors import UsageError
from opconform.inputs.limits import Limits
from opconform.judging.properties import PROFILES, Property
from opconform.judging.selection import Selection
from opconform.spec import Call, Layout, call_file
from opconform.vectors.manifest import FORMAT_VERSION, MOST_FILE_BYTES, Entry, Manifest, digest

SMALL = 2112
"""Elements. Without --big, a clause keeps its calls up to this size and its one largest."""
_HEADER_BYTES = 2**20


def _untestable(prop: Property) -> str:
    clause = prop.clause
    if clause.tier == "library":
        return "vectors cannot test a library's errors and resizing"
    if clause.repeats > 1:
        return "vectors cannot set what ran before a call"
    if clause.name == "inputs_unchanged" or (
        prop.listed and prop.call(prop.listed[0]).layout != Layout()
    ):
        return "vectors cannot place or watch arrays in memory"
    return ""


def _is_wanted(prop: Property, call: Call) -> bool:
    return call.elements <= SMALL or call.shape in prop.own_shapes


def _within_one_file(prop: Property, calls: list[Call]) -> list[Call]:
    """Drops the largest calls. The user's own shapes stay, so that one too large is an error."""
    room, kept = MOST_FILE_BYTES - _HEADER_BYTES, []
    for call in sorted(calls, key=lambda call: call.shape not in prop.own_shapes):
        room -= sum(tensor.nbytes for tensor in call_file.pack(call)[0].values())
        if room >= 0 or call.shape in prop.own_shapes:
            kept.append(call)
    return sorted(kept, key=lambda call: call.elements)


def _calls(prop: Property, big: bool) -> tuple[list[Call], str]:
    """Smallest first, and a reason if any is left out."""
    if reason := _untestable(prop):
        return [], reason
    calls: list[Call] = []
    if prop.listed:
        prop.run(calls.append)
    calls.sort(key=lambda call: call.elements)
    kept = [call for call in calls[:-1] if big or _is_wanted(prop, call)] + calls[-1:]
    left_out = prop.left_out + len(calls) - len(kept)
    why = "beyond the port's LIMITS" if big else "large (opconform vectors --big adds them)"
    some = f"{left_out} of " if kept else ""
    reasons = [f"{some}its inputs are {why}"] * bool(left_out)
    fitting = _within_one_file(prop, kept)
    if dropped := len(kept) - len(fitting):
        reasons.append(f"{dropped} of its inputs do not fit in {MOST_FILE_BYTES >> 20} MiB")
    return fitting, "; ".join(reasons)


def cases(
    selection: Selection, limits: Limits = Limits(), big: bool = False
) -> Iterator[tuple[Entry, list[Call]]]:
    for clause, dtypes in selection.items(library=True):
        prop = selection.property(clause, dtypes, limits, slow=not big)
        if not big:  # however thorough
            small = replace(PROFILES["default"], examples=prop.profile.examples)
            prop = replace(prop, profile=small)
        calls, reason = _calls(prop, big)
        names = [fmt.name for fmt in dtypes]
        yield Entry(clause.op.name, clause.id, names, calls=len(calls), reason=reason), calls


def _write(folder: Path, entry: Entry, calls: list[Call]) -> None:
    tensors = {
        f"{number}.{name}": tensor
        for number, call in enumerate(calls)
        for name, tensor in call_file.pack(call)[0].items()
    }
    if sum(tensor.nbytes for tensor in tensors.values()) > MOST_FILE_BYTES - _HEADER_BYTES:
        raise UsageError(f"{entry.file_name} would be over {MOST_FILE_BYTES >> 20} MiB")
    entry.rules = calls[0].rules
    if any(call.rules != entry.rules for call in calls):
        raise UsageError(f"{entry.clause} cannot be exported: its calls differ in their rules")
    entry.file = entry.file_name
    files.write_tensors(folder / entry.file, tensors, {"format_version": str(FORMAT_VERSION)})
    entry.sha256 = digest(folder / entry.file)


def export(folder: Path, selection: Selection, limits: Limits, big: bool) -> Manifest:
    """The manifest comes last, so an export that was cut short cannot be checked."""
    if not selection.items():
        raise UsageError("no op that was asked for has a dtype that was asked for")
    selection.check_limits(limits)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{folder} exists and is not an empty folder")
    entries = []
    for entry, calls in cases(selection, limits, big):
        if calls:
            _write(folder, entry, calls)
        entries.append(entry)
    ops, dtypes = list(selection.ops), list(selection.dtypes)
    manifest = Manifest(ops, dtypes, selection.profile, selection.seed, limits.declared(), entries)
    manifest.conventions = selection.conventions
    manifest.write(folder)
    return manifest
