"""Each CPU gets the code that it can run, whichever CPU this is."""

import pytest
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target

from refops.dtypes import BF16, FP16, FP32
from refops.jit import microkernels, pairs
from refops.jit.simd import MemoryType

AVX512 = "+avx,+avx512f,+avx512bw,+avx512vl"
WORD = types.int64


def strided(dtype):
    return types.Tuple([MemoryType(dtype, FP32), WORD, WORD])


def code_of(intrinsic, *kinds):
    context = cpu_target.target_context
    signature, emit = intrinsic.__wrapped__(None, *kinds)
    kind = ir.FunctionType(ir.VoidType(), map(context.get_value_type, kinds))
    function = ir.Function(ir.Module(), kind, "f")
    emit(context, ir.IRBuilder(function.append_basic_block()), signature, function.args)
    return str(function)


@pytest.mark.parametrize(
    ("features", "dtype", "used"),
    [
        (f"{AVX512},+avx512bf16", BF16, True),
        (f"{AVX512},+avx512bf16", FP16, False),
        (f"{AVX512},-avx512bf16", BF16, False),
        ("+avx2", BF16, False),
    ],
)
def test_pairs_are_loaded_and_multiplied_only_where_the_cpu_can(monkeypatch, features, dtype, used):
    for module in pairs, microkernels:
        monkeypatch.setattr(module, "PAIRED", pairs.paired_for(features))
    load = code_of(pairs.load_factors, MemoryType(dtype, FP32), WORD, WORD)
    matrices = [strided(FP32)] * 3
    multiply = code_of(microkernels.multiply_factors, *matrices, WORD, WORD, strided(dtype), WORD)
    assert ("<32 x i16>" in load, "dpbf16ps" in multiply) == (used, used)


@pytest.mark.parametrize(("features", "widths"), [(AVX512, 4 + 2 + 1), ("+avx2", 1)])
def test_only_the_tiles_that_fit_the_registers_are_built(monkeypatch, features, widths):
    monkeypatch.setattr(microkernels, "_SUMS", microkernels.sums_for(features))
    code = code_of(microkernels.multiply_panel, *[strided(FP32)] * 3, WORD, WORD)
    assert code.count("fmuladd") == microkernels.PANEL * widths


@pytest.mark.parametrize(("paired", "count"), [({BF16}, 2), (set(), 1)])
def test_a_lane_holds_two_factors_if_they_are_paired(monkeypatch, paired, count):
    monkeypatch.setattr(pairs, "PAIRED", paired)
    _, emit = pairs.factors_per_lane.__wrapped__(None, MemoryType(BF16, FP32))
    assert emit().constant == count
