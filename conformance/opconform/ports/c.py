"""Ports that are shared libraries, behind the generated header."""

import ctypes
import difflib
import json
import math
import re
from collections.abc import Callable
from ctypes import c_char_p, c_float, c_int32, c_int64, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

from opconform.errors import UsageError
from opconform.inputs.limits import GENERAL, Limits
from opconform.ops import OPS
from opconform.ports import header
from opconform.ports.claims import CLAIMS
from opconform.ports.cuda_driver import OUT_OF_MEMORY, DriverMemory, OutOfMemoryError
from opconform.ports.declaration import Declaration
from opconform.ports.emulated import EmulatedMemory
from opconform.ports.header import PREFIX
from opconform.ports.memory import Memory
from opconform.ports.names import meant_ops, not_an_op
from opconform.ports.timing import Run
from opconform.spec import Arg, Args, Dtypes, Op
from opconform.spec.conventions import parse_declared

_SOURCES = (".c", ".cc", ".cpp", ".h", ".o", ".a")
_SEARCHED_BYTES = 2**22
"""A linker puts the exported names near the start of the file."""
_SETTINGS = (
    "abi",
    "cuda",
    "slow",
    "concurrent",
    "last_error",
    "limits",
    "conventions",
    *GENERAL,
)


def is_native(source: str) -> bool:
    """Whether `--port` names something other than a Python file or module."""
    versioned = re.search(r"\.so(\.\d+)+$", source)
    return bool(versioned) or (Path(source).is_file() and Path(source).suffix.lower() != ".py")


def _scalar(arg: Arg, value: float) -> Any:
    """A boolean or a small integer is promoted, as C would pass it."""
    fmt = arg.format(())
    return c_float(value) if fmt.precision else (c_int64 if fmt.size == 8 else c_int32)(int(value))


class CKernels:
    tensor: Any = None
    error: Any = ()

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() in _SOURCES:
            raise UsageError("build it into a shared library first, as with cc -shared -fPIC")
        self.path, self.memory = path.resolve(), Memory()
        try:
            self.library = ctypes.CDLL(str(self.path))
        except OSError as error:
            why = str(error).removeprefix(f"{self.path}: ")
            raise UsageError(f"it does not load as a shared library: {why}") from None
        self.functions = {op: f for op in OPS if (f := getattr(self.library, PREFIX + op, None))}
        if self.functions and (abi := self._constant("abi")) != header.ABI:
            was = f"without {header.FILE_NAME}" if abi is None else "against another header"
            raise UsageError(f"it was built {was}; include the one that `opconform header` writes")
        self._takes_streams = bool(self._constant("cuda"))
        self.declaration = self._declare()

    def invoke(self, op: Op, dtypes: Dtypes, args: Args, through: Callable[[Run], Any]) -> None:
        sizes = dict.fromkeys(op.axes, 0)
        for arg in (arg for arg in op.arrays if args[arg.name] is not None):
            sizes.update(zip(arg.axes, args[arg.name].shape, strict=True))
        values: list[Any] = [c_int32(header.CODES[fmt]) for fmt in dtypes]
        values += map(c_int64, [math.prod(sizes.values())] if op.flat else sizes.values())
        for arg in header.passed(op):
            value = args[arg.name]
            values.append(self._pointer(value) if arg.axes else _scalar(arg, value))
        memory, on_device = self.memory, {}
        if self._takes_streams:
            values.append(memory.stream)
            on_device = {a.name: args[a.name] for a in op.arrays if args[a.name] is not None}
        with memory.lent(on_device):
            status = through(partial(self.functions[op.name], *values))
            lost = memory.lost_a_launch()
        if status == header.UNSUPPORTED:
            raise NotImplementedError(f"{PREFIX}{op} returned OPCONFORM_UNSUPPORTED")
        if status:
            raise self._error(op, status)
        if lost:
            raise RuntimeError(f"{PREFIX}{op} returned 0 though a launch had failed")

    def _error(self, op: Op, status: int) -> RuntimeError:
        text, error = f"{PREFIX}{op} returned status {status}", RuntimeError
        if name := self.memory.error_name(status):
            text += f", which in CUDA is {name}"
            error = OutOfMemoryError if status == OUT_OF_MEMORY else RuntimeError
        if last_error := getattr(self.library, f"{PREFIX}last_error", None):
            last_error.restype = c_char_p
            if words := last_error():
                text += f": {words.decode(errors='replace')}"
        return error(text)

    def _pointer(self, array: Any) -> c_void_p:
        return c_void_p(None if array is None else self.memory.address(array))

    def _constant(self, name: str) -> int | None:
        exported = hasattr(self.library, PREFIX + name)
        return c_int64.in_dll(self.library, PREFIX + name).value if exported else None

    def _json(self, name: str) -> dict[str, Any]:
        if not hasattr(self.library, PREFIX + name):
            return {}
        text = ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(self.library, PREFIX + name)))
        try:
            return dict(json.loads(text))
        except (TypeError, ValueError) as error:
            raise UsageError(f"{(PREFIX + name).upper()} takes a JSON object: {error}") from None

    def _declare(self) -> Declaration:
        general = {key: value for key in GENERAL if (value := self._constant(key)) is not None}
        runs_on, unavailable = "cuda" if self._takes_streams else "cpu", None
        if EmulatedMemory.is_for(self.library):
            self.memory = EmulatedMemory(self.library)
            runs_on = self.memory.name()
        elif self._takes_streams:
            try:
                self.memory = DriverMemory()
                runs_on = self.memory.name()
            except RuntimeError as error:
                unavailable = f"no GPU: {error}"
        return Declaration(
            kind="c",
            ops=list(self.functions),
            runs_on=runs_on,
            limits=Limits.parse(general | self._json("limits")).declared(),
            slow=bool(self._constant("slow")),
            unavailable=unavailable,
            notes=self._near_misses(),
            claims=["concurrent"] * bool(self._constant("concurrent")),
            conventions=parse_declared(self._json("conventions")),
        )

    def _near_misses(self) -> list[str]:
        """Any string in the file that the library also exports may have been meant for an op."""
        with self.path.open("rb") as file:
            words = re.findall(rb"\0([A-Za-z_]\w{3,255})(?=\0)", file.read(_SEARCHED_BYTES))
        notes = []
        for symbol in dict.fromkeys(map(bytes.decode, words)):
            mangled = re.match(r"_Z(\d+)(.*)", symbol)
            name = mangled[2][: int(mangled[1])] if mangled else symbol
            bare = name.lower().removeprefix(PREFIX)
            meant = [PREFIX + op for op in meant_ops(bare, self.functions)]
            unknown = name.startswith(PREFIX) and bare not in (*OPS, *_SETTINGS)
            if not ((meant or unknown) and hasattr(self.library, symbol)):
                continue
            if unknown and difflib.get_close_matches(bare, [*CLAIMS, "claims"], 1, 0.8):
                raise UsageError(f"{name} is no claim; a library's only one is {PREFIX}concurrent")
            if mangled and len(meant) == 1:
                stream = " For a stream, #define OPCONFORM_CUDA before the #include."
                notes.append(
                    f"{name} has C++ linkage, so it is not the {meant[0]} of {header.FILE_NAME}:"
                    " include that file, and match its name and parameters exactly."
                    + stream
                    * ("CUstream_st" in symbol and not self._takes_streams)
                )
            else:
                notes.append(not_an_op(name, meant))
        return notes
