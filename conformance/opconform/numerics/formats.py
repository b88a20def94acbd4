"""The storage formats, and rounding to them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_EXPONENT_FIELD = np.uint64(0x7FF << 52)
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


@dataclass(frozen=True, eq=False, repr=False)
class Format:
    name: str
    dtype: np.dtype[Any]
    precision: int = 0
    """Significant bits, the hidden one included. 0 for an integer format."""
    emax: int = 0
    has_infinity: bool = True
    """If not, the top binade holds numbers too, all but its last value, which is NaN."""

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def size(self) -> int:
        return self.dtype.itemsize

    @cached_property
    def uint(self) -> np.dtype[Any]:
        return _UNSIGNED[self.size]

    @cached_property
    def sign_bit(self) -> int:
        return 1 << (8 * self.size - 1)

    @cached_property
    def emin(self) -> int:
        return 1 - self.emax + (not self.has_infinity)

    @cached_property
    def u(self) -> float:
        """The unit roundoff."""
        return 2.0**-self.precision

    @cached_property
    def max(self) -> float:
        return (2 - (2 if self.has_infinity else 4) * self.u) * 2.0**self.emax

    @cached_property
    def max_bits(self) -> int:
        return self.bits(self.max)

    @cached_property
    def min_normal(self) -> float:
        return 2.0**self.emin

    @cached_property
    def min_subnormal(self) -> float:
        return self.min_normal * 2 * self.u

    def power_bits(self, exponent: int) -> int:
        """The bits of 2**exponent. For emax + 1 they are those that follow the greatest value."""
        if exponent > self.emax:
            return self.max_bits + 1
        if exponent < self.emin:
            return 1 << (self.precision - 1 + exponent - self.emin)
        return (exponent - self.emin + 1) << (self.precision - 1)

    def ulp(self, values: Array) -> Array:
        """The spacing of this format around each FP64 value."""
        binade: Array = (values.view(np.uint64) & _EXPONENT_FIELD).view(np.float64)
        ulp: Array = binade.clip(self.min_normal, 2.0**self.emax)
        ulp *= 2 * self.u
        return ulp

    def round(self, values: Array, to_integer: Any = np.rint) -> Array:
        """FP64 values rounded once to this format, ties to even, and still held in FP64.

        The libraries' own conversions will not do: ml_dtypes rounds twice on the way to BF16.
        """
        if self is FP64 or not self.precision:
            return values
        if self is FP32 and to_integer is np.rint:
            return values.astype(np.float32).astype(np.float64)
        ulp = self.ulp(values)
        rounded: Array = to_integer(values / ulp)
        rounded *= ulp
        if not self.has_infinity:
            return np.where(np.abs(rounded) > self.max, np.nan, rounded)
        # Scaled like this, FP64 overflows exactly where this format does.
        rounded *= 2.0 ** (FP64.emax - self.emax)
        rounded *= 2.0 ** (self.emax - FP64.emax)
        return rounded

    def array(self, values: Any) -> Array:
        """Any real values as an array of this format."""
        with np.errstate(all="ignore"):
            wide = np.asarray(values, np.float64)
            return self.round(np.atleast_1d(wide)).astype(self.dtype).reshape(wide.shape)

    def bits(self, value: Any) -> int:
        with np.errstate(invalid="ignore"):
            return int(np.asarray(value).astype(self.dtype).view(self.uint))

    def ordinal(self, value: Any) -> int:
        """The place of a value in the format's order, so that neighbours differ by 1."""
        if not self.precision:
            return int(value)
        bits = self.bits(value)
        return self.sign_bit - bits if bits & self.sign_bit else bits


FP64 = Format("fp64", np.dtype(np.float64), 53, 1023)
FP32 = Format("fp32", np.dtype(np.float32), 24, 127)
FP16 = Format("fp16", np.dtype(np.float16), 11, 15)
BF16 = Format("bf16", np.dtype(ml_dtypes.bfloat16), 8, 127)
TF32 = Format("tf32", np.dtype(np.float32), 11, 127)
"""What a tensor core keeps of an FP32 operand. No array has it."""
E4M3 = Format("e4m3", np.dtype(ml_dtypes.float8_e4m3fn), 4, 8, has_infinity=False)
E5M2 = Format("e5m2", np.dtype(ml_dtypes.float8_e5m2), 3, 15)
INT8 = Format("int8", np.dtype(np.int8))
INT32 = Format("int32", np.dtype(np.int32))
INT64 = Format("int64", np.dtype(np.int64))
BOOL = Format("bool", np.dtype(np.bool_))

FLOATS = (FP32, FP16, BF16)
FORMATS = {fmt.name: fmt for fmt in (*FLOATS, FP64, E4M3, E5M2, INT8, INT32, INT64, BOOL)}
FORMAT_OF = {fmt.dtype: fmt for fmt in FORMATS.values()}


def bits_of(array: Array) -> Array:
    return array.view(_UNSIGNED[array.itemsize])


def wide(values: Any) -> Array:
    return np.asarray(values, np.float64)
