"""Ports that are shared libraries, behind the generated header."""

import contextlib
import ctypes
import math
import re
import sys
from collections.abc import Callable, Iterator
from ctypes import c_float, c_int32, c_int64, c_void_p
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from opconform.errors import UsageError
from opconform.inputs.limits import Limits
from opconform.ops import OPS
from opconform.ports import header
from opconform.ports.cuda_driver import DriverMemory
from opconform.ports.declaration import Declaration
from opconform.ports.header import PREFIX
from opconform.ports.memory import Memory
from opconform.ports.python import meant_op
from opconform.ports.timing import Run
from opconform.spec import Args, Dtypes, Op

_SOURCES = (".c", ".cc", ".cpp", ".cu", ".h", ".o", ".a")
_SEARCHED_BYTES = 2**22
"""A linker puts the exported names near the start of the file."""
_FLUSHES = "Loading the library turns on flush-to-zero, as linking with -ffast-math can."


def is_native(source: str) -> bool:
    """Whether `--port` names something other than a Python file or module."""
    versioned = re.search(r"\.so(\.\d+)+$", source)
    return bool(versioned) or (Path(source).is_file() and Path(source).suffix.lower() != ".py")


class _FloatingPointMode:
    """The library's own rounding and flush-to-zero modes, in force only while its code runs.

    Left on, flush-to-zero would turn a subnormal scalar into 0 before the port saw it.
    """

    def __init__(self) -> None:
        self.libm = ctypes.CDLL(None)
        self.ours, self.theirs = (ctypes.create_string_buffer(256) for _ in range(2))  # fenv_t
        self.libm.fegetenv(self.ours)
        self.libm.fegetenv(self.theirs)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        self.libm.fesetenv(self.theirs)
        try:
            yield
        finally:
            self.libm.fegetenv(self.theirs)
            self.libm.fesetenv(self.ours)


class CKernels:
    tensor: Any = None
    error: Any = ()

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() in _SOURCES:
            raise UsageError("build it into a shared library first, as with cc -shared -fPIC")
        self.path, self.mode, self.memory = path.resolve(), _FloatingPointMode(), Memory()
        try:
            with self.mode.applied():
                self.library = ctypes.CDLL(str(self.path))
                flushes = sys.float_info.min / 2 == 0
        except OSError as error:
            why = str(error).removeprefix(f"{self.path}: ")
            raise UsageError(f"it does not load as a shared library: {why}") from None
        self.functions = {op: f for op in OPS if (f := getattr(self.library, PREFIX + op, None))}
        if self.functions and (abi := self._constant("abi")) != header.ABI:
            was = f"without {header.FILE_NAME}" if abi is None else "against another header"
            raise UsageError(f"it was built {was}; include the one that `opconform header` writes")
        self.declaration = self._declare([_FLUSHES] * flushes)

    def invoke(self, op: Op, dtypes: Dtypes, args: Args, through: Callable[[Run], Any]) -> None:
        shape = args[op.args[0].name].shape
        values: list[Any] = [c_int32(header.CODES[fmt]) for fmt in dtypes]
        values += map(c_int64, [math.prod(shape)] if op.flat else shape)
        for arg in header.passed(op):
            value = args[arg.name]
            values.append(self._pointer(value) if arg.axes else c_float(value))
        if isinstance(self.memory, DriverMemory):
            values.append(self.memory.stream)
        with self.mode.applied():
            status = through(partial(self.functions[op.name], *values))
        if status == header.UNSUPPORTED:
            raise NotImplementedError(f"{PREFIX}{op} returned OPCONFORM_UNSUPPORTED")
        if status:
            raise RuntimeError(f"{PREFIX}{op} returned status {status}")

    def _pointer(self, array: Any) -> c_void_p:
        return c_void_p(None if array is None else self.memory.address(array))

    def _constant(self, name: str) -> int | None:
        exported = hasattr(self.library, PREFIX + name)
        return c_int64.in_dll(self.library, PREFIX + name).value if exported else None

    def _declare(self, notes: list[str]) -> Declaration:
        limits = {field.name: self._constant(field.name) for field in fields(Limits)}
        runs_on, unavailable = "cuda" if self._constant("cuda") else "cpu", None
        if runs_on == "cuda":
            try:
                self.memory = DriverMemory()
                runs_on = self.memory.name()
            except RuntimeError as error:
                unavailable = f"no GPU: {error}"
        return Declaration(
            kind="c",
            ops=list(self.functions),
            runs_on=runs_on,
            limits=Limits.parse({k: v for k, v in limits.items() if v is not None}).declared(),
            slow=bool(self._constant("slow")),
            unavailable=unavailable,
            notes=[*self._near_misses(), *notes],
        )

    def _near_misses(self) -> list[str]:
        """Any string in the file that the library also exports may have been meant for an op."""
        with self.path.open("rb") as file:
            words = re.findall(rb"\0([A-Za-z_]\w{3,255})(?=\0)", file.read(_SEARCHED_BYTES))
        notes = []
        for symbol in dict.fromkeys(map(bytes.decode, words)):
            mangled = re.match(r"_Z(\d+)(.*)", symbol)
            name = mangled[2][: int(mangled[1])] if mangled else symbol
            op = meant_op(name.lower().removeprefix(PREFIX), self.functions)
            if op and hasattr(self.library, symbol):
                notes.append(
                    f"{name} has C++ linkage, so it is not the {PREFIX}{op} of {header.FILE_NAME}:"
                    " include that file, and match its name and parameters exactly."
                    if mangled
                    else f"{name} is not an op; did you mean {PREFIX}{op}?"
                )
        return notes
