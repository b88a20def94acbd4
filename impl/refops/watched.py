"""A stand-in for a scalar, which shows whether Python code depends on the scalar's value."""

from collections.abc import Callable
from ctypes import c_float
from typing import Any, cast, final

import numpy as np


@final
class Watched:
    """Acts as its float, and adds to `reads` at any use other than being passed on.

    It is no subclass of float, whose value C code would read unseen.
    """

    def __init__(self, value: float, position: int, reads: list[int], fp32: bool = False) -> None:
        self.value, self.position, self.reads, self.is_fp32 = value, position, reads, fp32

    def rounded(self) -> float:
        """In FP32. That is no read, since compiled code rounds each call's scalars too."""
        return cast(float, Watched(c_float(self.value).value, self.position, self.reads, True))

    def __getattr__(self, name: str) -> Any:
        return getattr(_read(self), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(_read(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(_read(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        # As an array it would be FP64, where a float takes the other operand's dtype.
        return getattr(ufunc, method)(*map(_read, inputs), **named)


def _read(value: Any) -> Any:
    if type(value) is not Watched:
        return value
    value.reads.append(value.position)
    return value.value


def _forward(name: str) -> Callable[..., Any]:
    return lambda *operands: getattr(float, name)(*map(_read, operands))


# Python looks for special methods on the type, where `__getattr__` does not see them.
_SPECIAL = {name for name in vars(float) if name.startswith("__")}
for _name in _SPECIAL - {"__doc__", "__getattribute__", "__getformat__", "__new__"}:
    setattr(Watched, _name, _forward(_name))
