"""A failing call, saved with its exact bits so that it can be run again."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from opconform import files
from opconform.errors import UsageError
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import FORMAT_OF, FORMATS, Array
from opconform.spec import Args, Call, Clause, Layout, Misuse, Op
from opconform.spec.claimed_layout import check_claimed_layout
from opconform.spec.registry import find_clause, find_op

FORMAT_VERSION = 1
LATEST_VERSION = 2
"""Of a file with earlier calls or conventions, which a reader of version 1 would misjudge."""
MOST_BYTES = 2**30
MOST_DISTANCE = 2**16
"""Bytes that an array may lie from its place. A port's arena has room for two such."""


@dataclass(frozen=True)
class Settings:
    """All of a call but its arguments."""

    dtypes: list[str]
    layout: Layout
    rules: Rules
    misuse: Misuse | None = None
    """With the name of a format, or None, for whatever it passes that is not an array."""
    conventions: tuple[str, ...] = ()


def pack(call: Call) -> tuple[dict[str, Array], dict[str, Any]]:
    """The call as named tensors, with a scalar as one element, and JSON for the rest."""
    call = call.expanded()
    tensors = {arg.name: call[arg.name] for arg in call.op.arrays if call[arg.name] is not None}
    tensors |= {a.name: np.array([call[a.name]], a.format(()).dtype) for a in call.op.scalars}
    misuse = call.misuse
    if misuse:
        arrays = {n: a for n, a in misuse.passed.items() if isinstance(a, np.ndarray)}
        tensors |= {f"passed.{name}": array for name, array in arrays.items()}
        others = {n: value and value.name for n, value in misuse.passed.items() if n not in arrays}
        misuse = Misuse(others, misuse.blame, misuse.may_raise)
    names = [fmt.name for fmt in call.dtypes]
    return tensors, asdict(Settings(names, call.layout, call.rules, misuse, call.op.followed))


def unpack(op: Op, tensors: dict[str, Array], described: Any) -> Call:
    """Raises TypeError, KeyError or ValueError unless these make a well-formed call."""
    settings = msgspec.convert(described, Settings)
    op, dtypes = op.following(settings.conventions), tuple(FORMATS[n] for n in settings.dtypes)
    if dtypes not in op.all_dtypes:
        raise ValueError(f"{op} has no dtypes {settings.dtypes}")
    dims: dict[str, int] = {}
    for arg in (arg for arg in op.arrays if not arg.optional):
        dims = dict(zip(arg.axes, tensors[arg.name].shape, strict=True)) | dims
    args: Args = {}
    for arg in op.args:
        if arg.role == "dtype" or (arg.optional and arg.name not in tensors):
            args[arg.name] = arg.format(dtypes) if arg.role == "dtype" else None
            continue
        tensor, shape = tensors[arg.name], tuple(dims[axis] for axis in arg.axes) or (1,)
        if (tensor.shape, tensor.dtype) != (shape, arg.format(dtypes).dtype):
            raise ValueError(f"{arg.name} has the wrong shape or dtype")
        args[arg.name] = tensor if arg.axes else tensor.item()
    layout, misuse = settings.layout, settings.misuse
    distances = (*layout.offsets.values(), abs(layout.shift or 0), layout.alignment - 1)
    if not all(0 <= distance < MOST_DISTANCE for distance in distances):
        raise ValueError("an array lies too far from its place")
    if layout.shared and (
        len(set(layout.shared)) != 2
        or not all(op.arg[n].axes and n in tensors for n in layout.shared)
    ):
        raise ValueError("the arguments that share memory are not two arrays")
    check_claimed_layout(Call(op, dtypes, args, layout))
    Call(op, dtypes, args).check_sizes()
    if misuse:
        passed: Args = {n: value and FORMATS[value] for n, value in misuse.passed.items()}
        if strange := passed.keys() - {*op.arg, "dtype"}:
            raise ValueError(f"{op} has no argument {min(strange)}")
        for name in op.arg:
            if (array := tensors.get(f"passed.{name}")) is not None:
                passed[name] = array.view(FORMAT_OF[array.dtype].dtype)
        misuse = Misuse(passed, misuse.blame, misuse.may_raise)
    return Call(op, dtypes, args, layout, settings.rules, misuse)


def save(
    path: Path, clause: Clause, call: Call, earlier: Sequence[Call] = (), port: str = ""
) -> None:
    tensors, settings = pack(call)
    plain = not (earlier or call.op.followed)
    metadata = {
        "format_version": str(FORMAT_VERSION if plain else LATEST_VERSION),
        "clause": clause.id,
        **({"port": port} if port else {}),
        "call": json.dumps(settings),
    }
    described = []
    for number, each in enumerate(earlier):
        own, settings = pack(each)
        tensors |= {f"earlier.{number}/{name}": tensor for name, tensor in own.items()}
        described.append({"op": each.op.name, "call": settings})
    if not plain:
        metadata["earlier"] = json.dumps(described)
    if sum(tensor.nbytes for tensor in tensors.values()) > MOST_BYTES - 2**20:
        raise UsageError(f"it is over the limit of {MOST_BYTES >> 20} MiB")
    files.write_tensors(path, tensors, metadata)


def load(path: Path) -> tuple[Clause, Call, list[Call]]:
    """The clause, the failing call, and the calls to make before it."""
    tensors, metadata = files.read_tensors(path, MOST_BYTES)
    found = metadata.get("format_version")
    version = FORMAT_VERSION if found == str(FORMAT_VERSION) else LATEST_VERSION
    files.check_version(path, "failure file", found, version)
    by_call: defaultdict[str, dict[str, Array]] = defaultdict(dict)
    for key, tensor in tensors.items():
        prefix, _, name = key.rpartition("/")
        by_call[prefix][name] = tensor
    try:
        clause = find_clause(metadata["clause"])
        described = json.loads(metadata["earlier"]) if version == LATEST_VERSION else []
        earlier = [
            unpack(find_op(str(each["op"])), by_call.pop(f"earlier.{number}"), each["call"])
            for number, each in enumerate(described)
        ]
        if stray := by_call.keys() - {""}:
            raise ValueError(f"it does not describe the call {min(stray)}")
        call = unpack(clause.op, by_call[""], json.loads(metadata["call"]))
        return call.op.clauses[clause.name], call, earlier
    except UsageError as error:
        raise UsageError(f"cannot use {path}: {error}") from None
    except (TypeError, KeyError, ValueError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not a failure file: {why}") from None
