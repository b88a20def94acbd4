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
from opconform.ops import OPS
from opconform.ports.claims import parse_claims
from opconform.ports.declaration import Declaration
from opconform.ports.error_names import check_distinct, parse_error_names
from opconform.ports.memory import CupyMemory, Memory, TorchMemory
from opconform.ports.names import near_misses
from opconform.ports.returned import store
from opconform.ports.timing import Run
from opconform.spec import Arg, Args, Dtypes, Op
from opconform.spec.conventions import parse_declared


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
        self.returns = getattr(module, "RETURNS", False)
        if not isinstance(self.returns, bool):
            raise UsageError(f"RETURNS must be True or False, not {self.returns!r}")
        if self.returns and self.tensor:
            raise UsageError("a library port is given its outputs, so it cannot declare RETURNS")
        self.functions: dict[str, Any] = {
            name: f for name in OPS if _is_kernel(f := getattr(module, name, None))
        }
        for name, function in self.functions.items():
            self._check_signature(OPS[name], function)
        self.memory = Memory()
        self.declaration = self._declare()

    def invoke(self, op: Op, dtypes: Dtypes, args: Args, through: Callable[[Run], Any]) -> None:
        values = [
            args[a.name].dtype if a.role == "dtype" else args[a.name] for a in self._passed(op)
        ]
        first = op.outputs[0]
        # A port that returns its output is told the dtype in its own framework's terms.
        output = args[first.name] if self.returns else args.get("dtype", first.format(dtypes))
        positional, named = self._with_dtype(op, values, getattr(output, "dtype", None))
        returned = through(partial(self.functions[op.name], *positional, **named))
        if self.returns:
            store(op, dtypes, returned, args, self.memory)

    def _passed(self, op: Op) -> list[Arg]:
        return [arg for arg in op.args if not (self.returns and arg.role == "out")]

    def _with_dtype(self, op: Op, values: list[Any], dtype: Any) -> tuple[list[Any], Args]:
        """A port that makes its output is told the dtype: by name if it follows another dtype."""
        if not ((self.tensor or self.returns) and op.own_output_type):
            return values, {}
        return (values, {"dtype": dtype}) if op.args[-1].role == "dtype" else ([*values, dtype], {})

    def _check_signature(self, op: Op, function: Any) -> None:
        names, named = self._with_dtype(op, [arg.name for arg in self._passed(op)], "dtype")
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
            lacks = [a for a in op.args if a.role == "out" and a.name not in signature.parameters]
            if lacks and not (self.returns or self.tensor):
                wrong += ". If it returns its result, declare RETURNS = True"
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
        for name in ("CLAIM", "CONVENTION", "RETURN", "ERROR_NAME"):
            if hasattr(self.module, name) and not hasattr(self.module, f"{name}S"):
                raise UsageError(f"it declares {name}; did you mean {name}S?")
        claims = parse_claims(getattr(self.module, "CLAIMS", ()))
        error_names = parse_error_names(getattr(self.module, "ERROR_NAMES", {}))
        for name in self.functions:
            check_distinct(OPS[name], error_names)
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
            conventions=parse_declared(getattr(self.module, "CONVENTIONS", {})),
            returns=self.returns,
            error_names=error_names,
        )


def _is_kernel(value: Any) -> bool:
    """`from typing import cast` and a submodule named `cast` bring no op."""
    from_stdlib = getattr(value, "__module__", None) in ("typing", "typing_extensions", "ctypes")
    return value is not None and not isinstance(value, ModuleType) and not from_stdlib
