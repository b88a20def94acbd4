"""LLVM code that widens a vector of stored elements to FP32, and rounds one back.

Numba has no 16-bit floats, so both travel as 16-bit integers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from refops.dtypes import BF16, E4M3, E5M2, FP16, FP32, FP64, INT8, DType

LANES = 16
I8, I16, I32 = (ir.VectorType(ir.IntType(bits), LANES) for bits in (8, 16, 32))
F16, F32, F64 = (ir.VectorType(t, LANES) for t in (ir.HalfType(), ir.FloatType(), ir.DoubleType()))
Builder: TypeAlias = Any
Value: TypeAlias = Any

_MAGNITUDE, _INFINITY = 0x7FFF_FFFF, 0x7F80_0000
_REBIAS = (127 - 15) << 23  # the difference of the exponent biases of FP32 and FP16
_SUBNORMAL = 1 << 5  # in the mask that VFPCLASSPS takes


class BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


@dataclass(frozen=True)
class Format:
    """How a dtype lies in memory, and the ways from there to FP32 or FP64 and back."""

    stored: ir.VectorType
    exact: ir.VectorType  # holds every stored value
    widen: Callable[[Builder, Value], Value]
    narrow: Callable[[Builder, Value], Value]


def call_external(b: Builder, name: str, result: ir.Type, *args: Value) -> Value:
    """Calls a C function or an LLVM intrinsic."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return b.call(cgutils.get_or_insert_function(b.module, signature, name), args)


def _same(b: Builder, v: Value) -> Value:
    return v


def _shift_to_even(b: Builder, bits: Value, count: int) -> Value:
    """bits / 2^count, to nearest: adding half less 1, plus the quotient's last bit, breaks ties."""
    odd = b.and_(b.lshr(bits, I32(count)), I32(1))
    return b.lshr(b.add(b.add(bits, I32((1 << count - 1) - 1)), odd), I32(count))


def _widen_bf16(b: Builder, v: Value) -> Value:
    return b.bitcast(b.shl(b.zext(v, I32), I32(16)), F32)


def _narrow_bf16_in_software(b: Builder, v: Value) -> Value:
    rounded = _shift_to_even(b, b.bitcast(v, I32), 16)
    return b.trunc(b.select(b.fcmp_unordered("uno", v, v), I32(0x7FC0), rounded), I16)


def _narrow_bf16(b: Builder, v: Value) -> Value:
    """The hardware's conversion flushes subnormals, so a vector with one goes the long way."""
    flags = ir.VectorType(ir.IntType(1), LANES)
    tiny = call_external(b, "llvm.x86.avx512.fpclass.ps.512", flags, v, I32.element(_SUBNORMAL))
    result = cgutils.alloca_once(b, I16)
    with b.if_else(cgutils.is_true(b, b.bitcast(tiny, ir.IntType(LANES))), likely=False) as arms:
        with arms[0]:
            b.store(_narrow_bf16_in_software(b, v), result)
        with arms[1]:
            bfloats = ir.VectorType(BFloat(), LANES)
            rounded = call_external(b, "llvm.x86.avx512bf16.cvtneps2bf16.512", bfloats, v)
            b.store(b.bitcast(rounded, I16), result)
    return b.load(result)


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


def _narrow_to_flags(b: Builder, v: Value) -> Value:
    """INT8 is computed only as 0 or 1. LLVM joins this to the comparison that gave them."""
    return b.zext(b.fcmp_ordered(">", v, F32(0.0)), I8)


def _fp8(dtype: DType) -> Format:
    """No op reads FP8. What lies past its greatest finite value becomes that value."""
    limits = ml_dtypes.finfo(dtype)
    dropped, least_normal = 23 - limits.nmant, (127 + limits.minexp) << 23

    def narrow(b: Builder, v: Value) -> Value:
        size, most = call_external(b, "llvm.fabs.v16f32", F32, v), F32(float(limits.max))
        size = b.select(b.fcmp_ordered("<", most, size), most, size)
        power = b.and_(b.bitcast(size, I32), I32(_INFINITY))
        power = call_external(b, "llvm.umax.v16i32", I32, power, I32(least_normal))
        # FP32 is spaced at the addend as FP8 is at `size`, so the sum ends in the significand.
        addend = b.add(power, I32(dropped << 23))
        significand = b.sub(b.bitcast(b.fadd(size, b.bitcast(addend, F32)), I32), addend)
        code = b.add(b.lshr(b.sub(power, I32(least_normal)), I32(dropped)), significand)
        code = call_external(b, "llvm.umin.v16i32", I32, code, I32(0x7F))  # only NaN's is greater
        sign = b.and_(b.lshr(b.bitcast(v, I32), I32(24)), I32(0x80))
        return b.trunc(b.or_(code, sign), I8)

    return Format(I8, F32, NotImplemented, narrow)


def formats_for(triple: str, features: str) -> dict[DType, Format]:
    """Without hardware for FP16, LLVM would call a routine that the process does not have."""
    has = set(features.split(",")).issuperset
    fp16 = _widen_fp16_in_software, _narrow_fp16_in_software
    if triple.startswith(("aarch64", "arm64")) or has({"+avx", "+f16c"}):
        fp16 = _widen_fp16, _narrow_fp16
    bf16 = _narrow_bf16_in_software
    if has({"+avx", "+avx512f", "+avx512dq", "+avx512bf16"}):
        bf16 = _narrow_bf16
    return {
        FP64: Format(F64, F64, _same, _same),
        FP32: Format(F32, F32, _same, _same),
        FP16: Format(I16, F32, *fp16),
        BF16: Format(I16, F32, _widen_bf16, bf16),
        E4M3: _fp8(E4M3),
        E5M2: _fp8(E5M2),
        INT8: Format(I8, F32, lambda b, v: b.sitofp(v, F32), _narrow_to_flags),
    }


TARGET = _TRIPLE, _CPU, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
FORMATS = formats_for(_TRIPLE, _FEATURES)
