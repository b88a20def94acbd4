"""A failing call, saved with its exact bits so that it can be run again."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from opconform import files
from opconform.errors import UsageError
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import FORMAT_OF, FORMATS, Array
from opconform.ops import find_clause
from opconform.ports.arena import LEAD
from opconform.spec import Args, Call, Clause, Layout, Misuse, Op

FORMAT_VERSION = 1
MOST_BYTES = 2**30


@dataclass(frozen=True)
class Settings:
    """All of a call but its arguments."""

    dtypes: list[str]
    layout: Layout
    rules: Rules
    misuse: Misuse | None = None
    """With the name of a format, or None, for whatever it passes that is not an array."""


def pack(call: Call) -> tuple[dict[str, Array], dict[str, Any]]:
    """The call as named tensors, with a scalar as one FP32 element, and JSON for the rest."""
    tensors = {arg.name: call[arg.name] for arg in call.op.arrays if call[arg.name] is not None}
    tensors |= {arg.name: np.array([call[arg.name]], np.float32) for arg in call.op.scalars}
    misuse = call.misuse
    if misuse:
        arrays = {n: a for n, a in misuse.passed.items() if isinstance(a, np.ndarray)}
        tensors |= {f"passed.{name}": array for name, array in arrays.items()}
        others = {n: value and value.name for n, value in misuse.passed.items() if n not in arrays}
        misuse = Misuse(others, misuse.blame, misuse.may_raise)
    settings = Settings([fmt.name for fmt in call.dtypes], call.layout, call.rules, misuse)
    return tensors, asdict(settings)


def unpack(op: Op, tensors: dict[str, Array], described: Any) -> Call:
    """Raises TypeError, KeyError or ValueError unless these make a well-formed call."""
    settings = msgspec.convert(described, Settings)
    dtypes = tuple(FORMATS[name] for name in settings.dtypes)
    if dtypes not in op.dtypes + op.more_dtypes:
        raise ValueError(f"{op} has no dtypes {settings.dtypes}")
    dims = dict(zip(op.axes, tensors[op.args[0].name].shape, strict=True))
    args: Args = {}
    for arg in op.args:
        if arg.role == "dtype" or (arg.optional and arg.name not in tensors):
            args[arg.name] = arg.format(dtypes) if arg.role == "dtype" else None
            continue
        tensor, shape = tensors[arg.name], tuple(dims[axis] for axis in arg.axes) or (1,)
        if (tensor.shape, tensor.dtype) != (shape, arg.format(dtypes).dtype):
            raise ValueError(f"{arg.name} has the wrong shape or dtype")
        args[arg.name] = tensor if arg.axes else float(tensor[0])
    layout, misuse = settings.layout, settings.misuse
    distances = (*layout.offsets.values(), abs(layout.shift or 0), layout.alignment - 1)
    if not all(0 <= distance < LEAD // 2 for distance in distances):
        raise ValueError("an array lies too far from its place")
    if layout.shared and (
        len(set(layout.shared)) != 2
        or not all(op.arg[n].axes and n in tensors for n in layout.shared)
    ):
        raise ValueError("the arguments that share memory are not two arrays")
    if misuse:
        passed: Args = {n: value and FORMATS[value] for n, value in misuse.passed.items()}
        if strange := passed.keys() - {*op.arg, "dtype"}:
            raise ValueError(f"{op} has no argument {min(strange)}")
        for name in op.arg:
            if (array := tensors.get(f"passed.{name}")) is not None:
                passed[name] = array.view(FORMAT_OF[array.dtype].dtype)
        misuse = Misuse(passed, misuse.blame, misuse.may_raise)
    return Call(op, dtypes, args, layout, settings.rules, misuse)


def save(path: Path, clause: Clause, call: Call, port: str = "") -> None:
    tensors, settings = pack(call)
    if sum(tensor.nbytes for tensor in tensors.values()) > MOST_BYTES - 2**20:
        raise UsageError(f"it is over the limit of {MOST_BYTES >> 20} MiB")
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "clause": clause.id,
        "port": port,
        "call": json.dumps(settings),
    }
    files.write_tensors(path, tensors, metadata)


def load(path: Path) -> tuple[Clause, Call]:
    tensors, metadata = files.read_tensors(path, MOST_BYTES)
    files.check_version(path, "failure file", metadata.get("format_version"), FORMAT_VERSION)
    try:
        clause = find_clause(metadata["clause"])
        return clause, unpack(clause.op, tensors, json.loads(metadata["call"]))
    except (TypeError, KeyError, ValueError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not a failure file: {why}") from None
