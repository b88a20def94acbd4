"""Ports written in Python: a module of kernels, or of a library's ops."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from opconform.errors import UsageError
from opconform.importing import import_file
from opconform.inputs.limits import Limits
from opconform.numerics.formats import Format
from opconform.ops import OPS
from opconform.ports.claims import parse_claims
from opconform.ports.declaration import Declaration
from opconform.ports.memory import CupyMemory, Memory, TorchMemory
from opconform.ports.names import near_misses
from opconform.ports.timing import Run
from opconform.spec import Args, Dtypes, Op


def import_port(source: str) -> ModuleType:
    if source.lower().endswith(".py"):
        return import_file(Path(source))
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(source)


class PythonKernels:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.tensor: Any = getattr(module, "TENSOR", None)
        self.error: Any = getattr(module, "ERROR", ()) if self.tensor else ()
        if self.tensor and not (isinstance(self.error, type) and issubclass(self.error, Exception)):
            raise UsageError("a library port declares ERROR, its exception class, beside TENSOR")
        self.functions: dict[str, Any] = {
            name: f for name in OPS if _is_kernel(f := getattr(module, name, None))
        }
        for name, function in self.functions.items():
            self._check_signature(OPS[name], function)
        self.memory = Memory()
        self.declaration = self._declare()

    def invoke(self, op: Op, dtypes: Dtypes, args: Args, through: Callable[[Run], Any]) -> None:
        values = [args[a.name].dtype if a.role == "dtype" else args[a.name] for a in op.args]
        output: Format = args.get("dtype", op.outputs[0].format(dtypes))
        positional, named = self._with_dtype(op, values, output.dtype)
        through(partial(self.functions[op.name], *positional, **named))

    def _with_dtype(self, op: Op, values: list[Any], dtype: Any) -> tuple[list[Any], Args]:
        """A library is told the output's dtype: by name if it follows another dtype."""
        if not (self.tensor and op.own_output_type):
            return values, {}
        return (values, {"dtype": dtype}) if op.args[-1].role == "dtype" else ([*values, dtype], {})

    def _check_signature(self, op: Op, function: Any) -> None:
        names, named = self._with_dtype(op, list(op.arg), "dtype")
        expected = f"{op.name}({', '.join([*names, *(f'{name}=' for name in named)])})"
        if not callable(function):
            raise UsageError(f"{op.name} is not callable; the suite calls {expected}")
        try:
            # A decorator may supply arguments of its own, so only the outermost signature counts.
            signature = inspect.signature(
                getattr(function, "py_func", function), follow_wrapped=False
            )
            signature.bind(*names, **named)
        except ValueError:  # a builtin that does not tell
            pass
        except TypeError:
            wrong = f"wrong signature {op.name}{signature}; the suite calls {expected}"
            raise UsageError(wrong) from None

    def _choice(self, name: str, *choices: str) -> str:
        value = str(getattr(self.module, name, choices[0])).lower()
        if value not in choices:
            raise UsageError(f"{name} is {value!r}; it may be {' or '.join(map(repr, choices))}")
        return value

    def _declare(self) -> Declaration:
        device = self._choice("DEVICE", "cpu", "cuda")
        arrays = self._choice("ARRAYS", "numpy", "cupy", "torch")
        limits = Limits.parse(getattr(self.module, "LIMITS", None) or {})
        if hasattr(self.module, "CLAIM") and not hasattr(self.module, "CLAIMS"):
            raise UsageError("it declares CLAIM; did you mean CLAIMS?")
        claims = parse_claims(getattr(self.module, "CLAIMS", ()))
        runs_on, unavailable = device, None
        try:
            getattr(self.module, "self_check", lambda: None)()
            if arrays == "torch":
                self.memory = TorchMemory(device)
            elif device == "cuda" or arrays == "cupy":
                self.memory = CupyMemory()
            runs_on = self.memory.name()
        except Exception as error:
            unavailable = str(error) or type(error).__name__
        callables = [name for name in dir(self.module) if _is_kernel(vars(self.module).get(name))]
        return Declaration(
            kind="library" if self.tensor else "kernel",
            ops=list(self.functions),
            runs_on="emulated" if getattr(self.module, "EMULATED", False) is True else runs_on,
            limits=limits.declared(),
            slow=getattr(self.module, "SLOW", False) is True,
            unavailable=unavailable,
            notes=near_misses(callables, self.functions),
            claims=claims,
            arrays="cupy" if (device, arrays) == ("cuda", "numpy") else arrays,
        )


def _is_kernel(value: Any) -> bool:
    """`from typing import cast` and a submodule named `cast` bring no op."""
    from_stdlib = getattr(value, "__module__", None) in ("typing", "typing_extensions", "ctypes")
    return value is not None and not isinstance(value, ModuleType) and not from_stdlib
