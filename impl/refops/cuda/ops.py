"""The ops as launches: which kernel, on which grid, with which arguments."""

import math
from collections.abc import Collection

import numpy as np

from refops.cuda.device import (
    ELEMENTS,
    MAX_THREADS,
    THREADS,
    Argument,
    Array,
    Block,
    Device,
    Kernel,
)
from refops.dtypes import (
    COMPUTE,
    FLOATS,
    FLOATS_AND_FP64,
    FLOATS_AND_INT8,
    FP32,
    INT8,
    DType,
    require,
)

PACK_BYTES = 16
WARP = 32
TILE = THREADS * ELEMENTS


def _dtype(first: Array, *rest: Array | None, among: Collection[DType] = FLOATS) -> DType:
    """The one dtype that all these arrays must have."""
    dtype: DType = first.dtype
    require(among, dtype)
    require((dtype,), *(array.dtype for array in rest if array is not None))
    return dtype


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _threads_for(items: int, each: int, most: int) -> int:
    """The least power of two of threads that covers the items at `each` a thread, up to `most`."""
    return min(1 << (_ceil_div(items, each) - 1).bit_length(), most)


def _row_block(width: int) -> Block:
    """Enough threads to hold a row in registers, and enough rows to fill a block."""
    x = _threads_for(width, ELEMENTS, MAX_THREADS)
    return Block(x, max(THREADS // x, 1))


def _column_block(height: int, each: int, neighbours: int) -> Block:
    """Half a warp across neighbouring columns, where there are so many, and the rest down them."""
    x = _threads_for(neighbours, 1, WARP // 2)
    y = _threads_for(height, each, MAX_THREADS // x)
    return Block(max(x, THREADS // y), y)


class Ops:
    """The kernels on one device. They check dtypes, and their callers check everything else."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def _pack(self, width: int, *arguments: Argument) -> int:
        """Elements per load: 16 bytes of the widest array if every pack is aligned, else 1."""
        arrays: list[Array] = [a for a in arguments if not isinstance(a, float | None)]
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
            self._launch(kernel, _ceil_div(sizes[0], TILE), Block(THREADS), *sizes, *arguments)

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

    def _rows(
        self, name: str, dtypes: tuple[DType, ...], pack: int, width: int, x: Array, *rest: Argument
    ) -> None:
        kernel = Kernel("rms_norm", name, (pack, *dtypes))
        rows, block = x.size // width, _row_block(width)
        self._launch(kernel, _ceil_div(rows, block.y), block, rows, width, x, *rest)

    def rms_norm_forward(self, x: Array, gamma: Array, eps: float, y: Array) -> None:
        dtype, width = _dtype(x, gamma, y), x.shape[-1]
        if x.size:
            pack = self._pack(width, x, gamma, y)
            self._rows("rms_norm_forward", (dtype,), pack, width, x, gamma, float(eps), y)

    def rms_norm_backward(
        self, x: Array, gamma: Array, dy: Array, eps: float, dx: Array, dgamma: Array
    ) -> None:
        dtype, width = _dtype(x, gamma, dy, dx, dgamma), x.shape[-1]
        if not x.size:
            return
        arguments = (x, gamma, dy, float(eps), dx)
        kernel = Kernel("rms_norm", "rms_norm_backward", (self._pack(width, *arguments), dtype))
        rows, block = x.size // width, _row_block(width)
        # Each block leaves a row of partial sums, so there are no more than keep the device busy.
        blocks = min(_ceil_div(rows, block.y), self.device.resident_blocks(kernel, block))
        partials = self.device.scratch(blocks * width)
        self._launch(kernel, blocks, block, rows, width, *arguments, partials)

        kernel = Kernel("rms_norm", "add_partials", (dtype,))
        block = _column_block(blocks, each=1, neighbours=width)
        self._launch(kernel, _ceil_div(width, block.x), block, blocks, width, partials, dgamma)

    def rms_norm_vector(self, x: Array, gamma: float, beta: float, eps: float, y: Array) -> None:
        dtype, size = _dtype(x, y), x.size
        if not size:
            return
        device, block, tiles = self.device, Block(THREADS), _ceil_div(size, TILE)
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
            pack = self._pack(inner, x, scale, bias, y)
            self._rows("rms_norm_rows", dtypes, pack, inner, x, *rest)
        else:
            pack = self._pack(stride, x, y)
            kernel = Kernel("rms_norm", "rms_norm_columns", (pack, *dtypes))
            block = _column_block(inner, each=4, neighbours=stride // pack)
            blocks = _ceil_div(outer * stride // pack, block.x)
            self._launch(kernel, blocks, block, outer, inner, stride, x, *rest)
