"""The conversions for CPUs other than this one."""

import numba
import numpy as np
import pytest
from llvmlite import binding, ir
from numba.extending import intrinsic

from refops.dtypes import BF16, FP16
from refops.jit.formats import F32, I16, LANES, formats_for

X86 = "x86_64-unknown-linux-gnu"
EVERY = np.arange(1 << 16, dtype=np.uint16)


def apply(conversion, values, source, target, dtype):
    @intrinsic
    def convert(typing, origin, to):
        def emit(context, b, signature, args):
            v = conversion(b, b.load(b.inttoptr(args[0], source.as_pointer()), align=1))
            b.store(v, b.inttoptr(args[1], target.as_pointer()), align=1)

        return numba.void(origin, to), emit

    @numba.njit
    def loop(values, results):
        for i in range(0, values.size, LANES):
            convert(values[i:].ctypes.data, results[i:].ctypes.data)

    results = np.empty(values.size, dtype)
    loop(values, results)
    return results


def assert_same(found, right):
    with np.errstate(invalid="ignore"):
        nan = np.isnan(right)
        assert (np.isnan(found) == nan).all()
    assert found[~nan].tobytes() == right[~nan].tobytes()


@pytest.mark.parametrize("dtype", [FP16, BF16], ids=str)
def test_software_widens_every_value(dtype):
    found = apply(formats_for(X86, "")[dtype].widen, EVERY, I16, F32, np.float32)
    assert_same(found, EVERY.view(dtype).astype(np.float32))


@pytest.mark.parametrize("dtype", [FP16, BF16], ids=str)
def test_software_rounds_on_and_beside_every_tie(dtype):
    # A tie of either dtype ends in at least 12 zero bits.
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    values = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    found = apply(formats_for(X86, "")[dtype].narrow, values, F32, I16, np.uint16)
    with np.errstate(all="ignore"):
        assert_same(found.view(dtype), values.astype(dtype))


@pytest.mark.parametrize(
    ("triple", "features", "dtype", "hardware"),
    [
        (X86, "+avx,+f16c", FP16, True),
        (X86, "+avx,-f16c", FP16, False),
        (X86, "-avx,+f16c", FP16, False),
        ("arm64-apple-darwin", "", FP16, True),
        (X86, "+avx,+avx512f,+avx512dq,+avx512bf16", BF16, True),
        (X86, "+avx,+avx512f,+avx512dq,-avx512bf16", BF16, False),
    ],
)
def test_hardware_is_used_only_where_it_exists(triple, features, dtype, hardware):
    form, module = formats_for(triple, features)[dtype], ir.Module()
    function = ir.Function(module, ir.FunctionType(I16, [I16]), "there_and_back")
    b = ir.IRBuilder(function.append_basic_block())
    b.ret(form.narrow(b, form.widen(b, function.args[0])))
    binding.parse_assembly(str(module)).verify()
    assert ("half" in str(module) or "bfloat" in str(module)) == hardware
