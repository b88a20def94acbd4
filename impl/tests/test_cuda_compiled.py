"""The code that NVRTC makes for real GPUs, read without running it."""

import re

import numpy as np
import pytest

from refops.cuda import toolkit
from refops.cuda.host import Host
from refops.cuda.ops import TILE, Ops
from refops.dtypes import BF16, E4M3, FP16, FP32, FP64, INT8, INT64


class Recorder(Host):
    def __init__(self):
        self.recorded = set()

    def launch(self, kernel, blocks, block, arguments, cooperative=False):
        self.recorded.add((kernel, block.x))


def launches(dtype, width):
    """Every kernel that the ops launch on rows of this width."""
    recorder = Recorder()
    ops = Ops(recorder)
    x, v = np.empty((3, width), dtype), np.empty(width, dtype)
    ops.clamp(x, 0, 1)
    ops.mul_inplace(x, x)
    ops.div_inplace(x, x)
    ops.axpby_inplace(x, x, 1, 1)
    ops.threshold_u8(x, 0, np.empty(x.shape, INT8))
    for other in (FP32, FP16, BF16):
        ops.cast(x, np.empty(x.shape, other))
    ops.add_row_bias_inplace(x, v)
    ops.modulate(x, v, v, x)
    ops.broadcast_mul(x, v, x)
    ops.rms_norm_backward(x, v, x, 0, x, v)
    for vector in (v, x.ravel()):
        ops.rms_norm_vector(vector, 1, 0, 0, vector)
    for tensor in (x[:, :, None], x[None]):
        ops.rms_norm_strided(tensor, v, v, 0, tensor, None, FP32)
    for rounds in (False, True):
        ops.rms_norm_forward(x, v, 0, x, round_before_gamma=rounds)
        ops.add_rms_norm(x, x, v, 0, x, round_before_gamma=rounds)
    ops.softmax(x, x)
    ops.layer_norm(x, v, v, 0, x)
    ops.gelu(x, x)
    ops.silu_and_mul(x, x, x)
    ops.quantize_fp8(x, 1, np.empty(x.shape, E4M3))
    heads, table = x[None], np.empty((1, 1), FP32)
    ops.rope(heads, table, table, np.zeros(1, INT64), False, heads)
    ops.linear(x, x, None, np.empty((3, 3), dtype))
    ops.attention(heads, heads, heads, None, 1, False, heads)
    return recorder.recorded


def fp64_launches(width):
    recorder = Recorder()
    x, v = np.empty((3, width), FP64), np.empty(width, FP64)
    for tensor in (x[:, :, None], x[None]):
        Ops(recorder).rms_norm_strided(tensor, v, v, 0, tensor, None, FP64)
    return recorder.recorded


FUSED = ("axpby_inplace", "modulate")
WIDTH = 2 * TILE
LAUNCHES = sorted(
    set().union(
        *(launches(dtype, WIDTH) for dtype in (FP32, FP16, BF16)),
        launches(BF16, WIDTH - 1),
        fp64_launches(WIDTH),
        fp64_launches(WIDTH - 1),
    ),
    key=lambda launch: launch[0].expression,
)


def test_every_kernel_in_the_sources_is_checked():
    sources = "".join(file.read_text("utf-8") for file in toolkit.SOURCES.glob("*.cu"))
    defined = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)", sources)
    assert set(defined) == {kernel.name for kernel, _ in LAUNCHES}


@pytest.mark.parametrize("name", sorted({kernel.name for kernel, _ in LAUNCHES}))
def test_each_template_compiles(name):
    """The short form of the test below, which `make old-toolkits` runs with other compilers."""
    launch = max((pair for pair in LAUNCHES if pair[0].name == name), key=narrowness)
    test_compiled_code(*launch, "sm_90")


def narrowness(launch):
    """The 16-bit dtypes and wide packs ask the most of a compiler and its headers."""
    parameters = launch[0].parameters
    return BF16 in parameters, parameters[0] != 1, FP16 in parameters


def test_the_emulation_compiles_with_these_headers():
    x, y = np.full((1, 8), 3, BF16), np.empty((1, 8), FP16)
    Ops(Host()).cast(x, y)
    assert y.tolist() == [[3] * 8]


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("kernel", "block_x"), LAUNCHES, ids=[k.expression for k, _ in LAUNCHES])
def test_compiled_code(kernel, block_x, architecture):
    binary = toolkit.compile_for_gpu(kernel, block_x, architecture)
    log, ptx = binary.log.read_text(), binary.ptx.read_text()
    assert f"for '{architecture}'" in log
    assert "warning" not in log
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}
    if kernel.family in ("activations", "softmax", "attention"):
        # CUDA's accurate expf and erff are built on ex2, and its tanhf on rcp too.
        allowed = "ex2|rcp" if kernel.name == "gelu" else "ex2"
        ptx = re.sub(rf"({allowed})\.approx(\.ftz)?\.f32", "", ptx)
    assert not re.search(r"\.ftz|\.approx|div\.full", ptx)
    if kernel.family in ("elementwise", "cast", "adaln", "quantize") and kernel.name not in FUSED:
        assert "fma." not in ptx

    pack, *dtypes = kernel.parameters
    if isinstance(pack, int) and pack > 1:
        accesses = re.findall(r"(ld|st)\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", ptx)
        sizes = [(kind, int(count or 1) * int(bits) // 8) for kind, count, bits in accesses]
        assert ("ld", pack * dtypes[0].itemsize) in sizes
        # Only a sum, an r or a column's scale moves alone, and these kernels have none in memory.
        if kernel.family != "rms_norm" or kernel.name.endswith(("ward", "rms_norm")):
            bytewise = kernel.name in ("threshold_u8", "quantize_fp8")
            stored = 1 if bytewise else dtypes[kernel.name == "cast"].itemsize
            assert min(size for kind, size in sizes if kind == "ld") == pack * dtypes[0].itemsize
            assert min(size for kind, size in sizes if kind == "st") == pack * stored
