"""LLVM code that widens a vector of stored elements to FP32, and rounds one back.

Numba has no 16-bit floats, so both travel as 16-bit integers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core.registry import cpu_target

from refops.dtypes import BF16, FP16, FP32, FP64, INT8, DType

LANES = 16
I8, I16, I32 = (ir.VectorType(ir.IntType(bits), LANES) for bits in (8, 16, 32))
F16, F32, F64 = (ir.VectorType(t, LANES) for t in (ir.HalfType(), ir.FloatType(), ir.DoubleType()))
Builder = Value = Any

_MAGNITUDE, _INFINITY = 0x7FFF_FFFF, 0x7F80_0000
_REBIAS = (127 - 15) << 23  # the difference of the exponent biases of FP32 and FP16


@dataclass(frozen=True)
class Format:
    """How a dtype lies in memory, and the ways from there to FP32 or FP64 and back."""

    stored: ir.VectorType
    exact: ir.VectorType  # holds every stored value
    widen: Callable[[Builder, Value], Value]
    narrow: Callable[[Builder, Value], Value]


def _same(b: Builder, v: Value) -> Value:
    return v


def _shift_to_even(b: Builder, bits: Value, count: int) -> Value:
    """bits / 2^count, to nearest: adding half less 1, plus the quotient's last bit, breaks ties."""
    odd = b.and_(b.lshr(bits, I32(count)), I32(1))
    return b.lshr(b.add(b.add(bits, I32((1 << count - 1) - 1)), odd), I32(count))


def _widen_bf16(b: Builder, v: Value) -> Value:
    return b.bitcast(b.shl(b.zext(v, I32), I32(16)), F32)


def _narrow_bf16(b: Builder, v: Value) -> Value:
    # In integers, because the hardware's conversion flushes subnormals.
    rounded = _shift_to_even(b, b.bitcast(v, I32), 16)
    return b.trunc(b.select(b.fcmp_unordered("uno", v, v), I32(0x7FC0), rounded), I16)


def _widen_fp16(b: Builder, v: Value) -> Value:
    return b.fpext(b.bitcast(v, F16), F32)


def _narrow_fp16(b: Builder, v: Value) -> Value:
    return b.bitcast(b.fptrunc(v, F16), I16)


def _widen_fp16_in_software(b: Builder, v: Value) -> Value:
    bits = b.zext(v, I32)
    size = b.and_(bits, I32(0x7FFF))
    moved = b.shl(size, I32(13))
    subnormal = b.bitcast(b.fmul(b.sitofp(size, F32), F32(2.0**-24)), I32)
    wide = b.select(b.icmp_signed("<", size, I32(0x400)), subnormal, b.add(moved, I32(_REBIAS)))
    wide = b.select(b.icmp_signed("<", size, I32(0x7C00)), wide, b.or_(moved, I32(_INFINITY)))
    return b.bitcast(b.or_(wide, b.shl(b.xor(bits, size), I32(16))), F32)


def _narrow_fp16_in_software(b: Builder, v: Value) -> Value:
    bits = b.bitcast(v, I32)
    size = b.and_(bits, I32(_MAGNITUDE))
    # FP32 is spaced 2⁻²⁴ above ½, so adding ½ rounds to an FP16 subnormal and leaves its bits last.
    subnormal = b.bitcast(b.fadd(b.bitcast(size, F32), F32(0.5)), I32)
    half = _shift_to_even(b, b.sub(size, I32(_REBIAS)), 13)
    half = b.select(b.icmp_signed("<", size, I32(127 - 14 << 23)), subnormal, half)
    half = b.select(b.icmp_signed("<", size, I32(127 + 16 << 23)), half, I32(0x7C00))
    half = b.select(b.icmp_signed(">", size, I32(_INFINITY)), I32(0x7E00), half)
    return b.trunc(b.or_(half, b.lshr(b.xor(bits, size), I32(16))), I16)


def fp16_format(triple: str, features: str) -> Format:
    """FP16 for a target. Without hardware for it LLVM calls a routine that no process has."""
    if triple.startswith(("aarch64", "arm64")) or {"+avx", "+f16c"} <= set(features.split(",")):
        return Format(I16, F32, _widen_fp16, _narrow_fp16)
    return Format(I16, F32, _widen_fp16_in_software, _narrow_fp16_in_software)


TARGET = _TRIPLE, _CPU, _FEATURES = cpu_target.target_context.codegen().magic_tuple()

FORMATS: dict[DType, Format] = {
    FP64: Format(F64, F64, _same, _same),
    FP32: Format(F32, F32, _same, _same),
    FP16: fp16_format(_TRIPLE, _FEATURES),
    BF16: Format(I16, F32, _widen_bf16, _narrow_bf16),
    INT8: Format(I8, F32, lambda b, v: b.sitofp(v, F32), lambda b, v: b.fptosi(v, I8)),
}
