"""The ops as launches: which kernel, on which grid, with which arguments."""

import math
from collections.abc import Collection

import numpy as np

from refops.cuda.device import ELEMENTS, THREADS, Argument, Array, Block, Device, Kernel
from refops.cuda.grids import MATMUL_BLOCK, WARP, ceil_div, column_block, row_block
from refops.dtypes import (
    COMPUTE,
    E5M2,
    FLOATS,
    FLOATS_AND_FP64,
    FLOATS_AND_INT8,
    FP8,
    FP32,
    INT8,
    INT64,
    DType,
    require,
)

PACK_BYTES = 16
TILE = THREADS * ELEMENTS


def _dtype(first: Array, *rest: Array | None, among: Collection[DType] = FLOATS) -> DType:
    """The one dtype that all these arrays must have."""
    dtype: DType = first.dtype
    require(among, dtype)
    require((dtype,), *(array.dtype for array in rest if array is not None))
    return dtype


class Ops:
    """The kernels on one device. They check dtypes, and their callers check everything else."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def _pack(self, width: int, *arguments: Argument) -> int:
        """Elements per load: 16 bytes of the widest array if every pack is aligned, else 1."""
        arrays: list[Array] = [a for a in arguments if not isinstance(a, bool | float | None)]
        addresses = [self.device.address(array) for array in arrays]
        pack: int = PACK_BYTES // max(array.itemsize for array in arrays)
        offsets = (at // array.itemsize for at, array in zip(addresses, arrays, strict=True))
        return 1 if math.gcd(width, *offsets) % pack else pack

    def _launch(self, kernel: Kernel, blocks: int, block: Block, *arguments: Argument) -> None:
        """Launch a kernel that strides over the work of any blocks that the grid cannot have."""
        self.device.launch(kernel, min(blocks, self.device.max_blocks), block, arguments)

    def _map(
        self,
        family: str,
        name: str,
        dtypes: tuple[DType, ...],
        sizes: tuple[int, ...],
        *arguments: Argument,
    ) -> None:
        """Launch over a flat array. `sizes` holds its size, then its width if that matters."""
        if sizes[0]:
            kernel = Kernel(family, name, (self._pack(sizes[-1], *arguments), *dtypes))
            self._launch(kernel, ceil_div(sizes[0], TILE), Block(THREADS), *sizes, *arguments)

    def _elementwise(self, name: str, dtype: DType, first: Array, *rest: Argument) -> None:
        self._map("elementwise", name, (dtype,), (first.size,), first, *rest)

    def _adaln(self, name: str, matrix: Array, *rest: Array) -> None:
        sizes = (matrix.size, matrix.shape[-1])
        self._map("adaln", name, (_dtype(matrix, *rest),), sizes, matrix, *rest)

    def clamp(self, y: Array, lo: float, hi: float) -> None:
        self._elementwise("clamp", _dtype(y), y, float(lo), float(hi))

    def mul_inplace(self, y: Array, x: Array) -> None:
        self._elementwise("mul_inplace", _dtype(y, x), y, x)

    def div_inplace(self, y: Array, x: Array) -> None:
        self._elementwise("div_inplace", _dtype(y, x), y, x)

    def axpby_inplace(self, y: Array, x: Array, a: float, b: float) -> None:
        self._elementwise("axpby_inplace", _dtype(y, x), y, x, float(a), float(b))

    def threshold_u8(self, x: Array, t: float, y: Array) -> None:
        require((INT8,), y.dtype)
        self._elementwise("threshold_u8", _dtype(x), x, float(t), y)

    def cast(self, src: Array, dst: Array) -> None:
        if src.dtype == dst.dtype:
            bits = np.dtype(f"i{_dtype(src, among=FLOATS_AND_INT8).itemsize}")
            dtypes = (bits, bits)
        else:
            dtypes = (_dtype(src), _dtype(dst))
        self._map("cast", "cast", dtypes, (src.size,), src, dst)

    def add_row_bias_inplace(self, y: Array, bias: Array) -> None:
        self._adaln("add_row_bias_inplace", y, bias)

    def modulate(self, x: Array, scale: Array, shift: Array, y: Array) -> None:
        self._adaln("modulate", x, scale, shift, y)

    def broadcast_mul(self, x: Array, v: Array, y: Array) -> None:
        self._adaln("broadcast_mul", x, v, y)

    def gelu(self, x: Array, y: Array) -> None:
        self._map("activations", "gelu", (_dtype(x, y),), (x.size,), x, False, y)

    def gelu_tanh(self, x: Array, y: Array) -> None:
        self._map("activations", "gelu", (_dtype(x, y),), (x.size,), x, True, y)

    def silu_and_mul(self, gate: Array, up: Array, y: Array) -> None:
        self._map("activations", "silu_and_mul", (_dtype(gate, up, y),), (y.size,), gate, up, y)

    def quantize_fp8(self, x: Array, scale: float, y: Array) -> None:
        e5m2 = _dtype(y, among=FP8) == E5M2
        self._map("quantize", "quantize_fp8", (_dtype(x),), (x.size,), x, float(scale), e5m2, y)

    def _launch_rows(self, kernel: Kernel, rows: int, width: int, *arguments: Argument) -> None:
        block = row_block(width)
        self._launch(kernel, ceil_div(rows, block.y), block, rows, width, *arguments)

    def _rows(
        self, family: str, name: str, dtypes: tuple[DType, ...], x: Array, *rest: Argument
    ) -> None:
        """Launch over the rows of x, with every array moved in packs."""
        if x.size:
            width = x.shape[-1]
            kernel = Kernel(family, name, (self._pack(width, x, *rest), *dtypes))
            self._launch_rows(kernel, x.size // width, width, x, *rest)

    def softmax(self, x: Array, y: Array) -> None:
        self._rows("softmax", "softmax", (_dtype(x, y),), x, False, y)

    def log_softmax(self, x: Array, y: Array) -> None:
        self._rows("softmax", "softmax", (_dtype(x, y),), x, True, y)

    def layer_norm(self, x: Array, gamma: Array, beta: Array, eps: float, y: Array) -> None:
        dtype = _dtype(x, gamma, beta, y)
        self._rows("layer_norm", "layer_norm", (dtype,), x, gamma, beta, float(eps), y)

    def _rms_norm(
        self, name: str, inputs: tuple[Array, ...], eps: float, y: Array, rounds: bool, plus: bool
    ) -> None:
        dtype = _dtype(*inputs, y)
        dtypes = (dtype, dtype if rounds else FP32)
        gamma_offset = 1.0 if plus else -0.0  # adding +0 would change a gamma of −0
        self._rows("rms_norm", name, dtypes, *inputs, gamma_offset, float(eps), y)

    def rms_norm_forward(
        self,
        x: Array,
        gamma: Array,
        eps: float,
        y: Array,
        *,
        round_before_gamma: bool = False,
        one_plus_gamma: bool = False,
    ) -> None:
        self._rms_norm("rms_norm_forward", (x, gamma), eps, y, round_before_gamma, one_plus_gamma)

    def add_rms_norm(
        self,
        x: Array,
        residual: Array,
        gamma: Array,
        eps: float,
        y: Array,
        *,
        round_before_gamma: bool = False,
        one_plus_gamma: bool = False,
    ) -> None:
        inputs = (x, residual, gamma)
        self._rms_norm("add_rms_norm", inputs, eps, y, round_before_gamma, one_plus_gamma)

    def rms_norm_backward(
        self, x: Array, gamma: Array, dy: Array, eps: float, dx: Array, dgamma: Array
    ) -> None:
        dtype, width = _dtype(x, gamma, dy, dx, dgamma), x.shape[-1]
        if not x.size:
            return
        arguments = (x, gamma, dy, float(eps), dx)
        kernel = Kernel("rms_norm", "rms_norm_backward", (self._pack(width, *arguments), dtype))
        rows, block = x.size // width, row_block(width)
        # Each block leaves a row of partial sums, so there are no more than keep the device busy.
        blocks = min(ceil_div(rows, block.y), self.device.resident_blocks(kernel, block))
        partials = self.device.scratch(blocks * width)
        self._launch(kernel, blocks, block, rows, width, *arguments, partials)

        kernel = Kernel("rms_norm", "add_partials", (dtype,))
        block = column_block(blocks, each=1, neighbours=width)
        self._launch(kernel, ceil_div(width, block.x), block, blocks, width, partials, dgamma)

    def rms_norm_vector(self, x: Array, gamma: float, beta: float, eps: float, y: Array) -> None:
        dtype, size = _dtype(x, y), x.size
        if not size:
            return
        device, block, tiles = self.device, Block(THREADS), ceil_div(size, TILE)
        parameters = (self._pack(size, x, y), dtype)
        gamma, beta, eps = float(gamma), float(beta), float(eps)

        kernel = Kernel("rms_norm", "vector_cooperative", parameters)
        if device.cooperates() and tiles <= device.resident_blocks(kernel, block):
            arguments = (size, x, gamma, beta, eps, y, device.scratch(tiles))
            device.launch(kernel, tiles, block, arguments, cooperative=True)
            return

        kernel = Kernel("rms_norm", "vector_squares", parameters)
        blocks = min(tiles, device.resident_blocks(kernel, block))
        partials, r = device.scratch(blocks), device.scratch(1)
        self._launch(kernel, blocks, block, size, x, partials)
        kernel = Kernel("rms_norm", "vector_inverse_rms", (FP32,))
        self._launch(kernel, 1, block, size, blocks, partials, eps, r)
        kernel = Kernel("rms_norm", "vector_normalize", parameters)
        self._launch(kernel, tiles, block, size, x, r, gamma, beta, y)

    def rms_norm_strided(
        self,
        x: Array,
        scale: Array,
        bias: Array | None,
        eps: float,
        y: Array,
        inv_rms: Array | None,
        compute: DType,
    ) -> None:
        compute = np.dtype(compute)
        require(COMPUTE, compute)
        inputs = FLOATS | {compute}
        dtypes = (
            _dtype(x, among=inputs),
            _dtype(scale, bias, among=inputs),
            _dtype(y, among=FLOATS_AND_FP64),
            compute if inv_rms is None else _dtype(inv_rms, among=(compute,)),
        )
        if not x.size:
            return
        outer, inner, stride = x.shape
        rest = (scale, bias, float(eps), y, inv_rms)
        if stride == 1:
            kernel = Kernel(
                "rms_norm", "rms_norm_rows", (self._pack(inner, x, scale, bias, y), *dtypes)
            )
            self._launch_rows(kernel, outer, inner, x, *rest)
        else:
            pack = self._pack(stride, x, y)
            kernel = Kernel("rms_norm", "rms_norm_columns", (pack, *dtypes))
            block = column_block(inner, each=4, neighbours=stride // pack)
            blocks = ceil_div(outer * stride // pack, block.x)
            self._launch(kernel, blocks, block, outer, inner, stride, x, *rest)

    def rope(
        self, x: Array, cos: Array, sin: Array, positions: Array, interleaved: bool, y: Array
    ) -> None:
        kernel = Kernel("rope", "rope", (_dtype(x, y),))
        require((FP32,), cos.dtype, sin.dtype)
        require((INT64,), positions.dtype)
        if x.size and cos.size:
            tokens, heads, width = x.shape
            block = row_block(width, each=4)
            arguments = (*x.shape, cos.shape[1], x, cos, sin, positions, bool(interleaved), y)
            self._launch(kernel, ceil_div(tokens * heads, block.y), block, *arguments)

    def linear(self, x: Array, weight: Array, bias: Array | None, y: Array) -> None:
        kernel = Kernel("linear", "linear", (_dtype(x, weight, bias, y),))
        if x.size and weight.size:
            (m, k), n = x.shape, weight.shape[0]
            tiles = ceil_div(m, WARP) * ceil_div(n, WARP)
            self._launch(kernel, tiles, MATMUL_BLOCK, m, k, n, x, weight, bias, y)

    def attention(
        self, q: Array, k: Array, v: Array, mask: Array | None, scale: float, causal: bool, y: Array
    ) -> None:
        kernel = Kernel("attention", "attention", (_dtype(q, k, v, mask, y),))
        if q.size and k.size:
            heads, queries, _ = q.shape
            arguments = (*q.shape, *k.shape[:2], q, k, v, mask, float(scale), bool(causal), y)
            self._launch(kernel, heads * ceil_div(queries, WARP), MATMUL_BLOCK, *arguments)
