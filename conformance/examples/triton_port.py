"""Conforming Triton kernels for two ops, at any width. Judge with `opconform run --port FILE`.

With no GPU, set TRITON_INTERPRET=1: Triton's interpreter then runs the kernels on the CPU, and the
results are labelled emulated. These kernels pass there and compile for sm_80, with Triton 3.4 or
newer. They have not run on a GPU.
"""

# mypy: allow-untyped-decorators

import triton
import triton.language as tl
from torch import Tensor

ARRAYS = "torch"
EMULATED = SLOW = triton.knobs.runtime.interpret
DEVICE = "cpu" if EMULATED else "cuda"

BLOCK = tl.constexpr(4096)


# On a GPU, `.to()` converts BF16 as the contract asks. The interpreter truncates and misreads
# subnormals, so `load` and `store` convert BF16 in integers, which is right on both.
@triton.jit
def load(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    v = tl.load(pointers, mask, other=0)
    if v.dtype == tl.bfloat16:
        v = (v.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    return v.to(tl.float32)


@triton.jit
def store(pointers: tl.tensor, v: tl.tensor, mask: tl.tensor) -> None:
    if pointers.dtype.element_ty == tl.bfloat16:
        bits = v.to(tl.uint32, bitcast=True)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        # Rounding could carry out of a NaN's payload.
        v = tl.where(v == v, nearest_even, 0x7FC0).to(tl.uint16).to(tl.bfloat16, bitcast=True)
    tl.store(pointers, v, mask)


# On a GPU, Triton's `/` is an approximation in FP32, and before Triton 3.6 `tl.div_rn` flushes
# subnormals. An FP64 quotient, rounded to FP32, is always the IEEE 754 one.
@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return (a.to(tl.float64) / b.to(tl.float64)).to(tl.float32)


@triton.jit
def div_kernel(y: tl.tensor, x: tl.tensor, size: tl.int64) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    store(y + i, divide(load(y + i, i < size), load(x + i, i < size)), i < size)


@triton.jit
def rms_norm_kernel(
    x: tl.tensor,
    gamma: tl.tensor,
    eps: float,
    y: tl.tensor,
    rows: tl.int64,
    width: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    squares = tl.zeros([ROWS, COLUMNS], tl.float32)
    # Not `for start in range(...)`, which Triton 3.4's interpreter cannot run with NumPy 2.4.
    start = tl.zeros([], tl.int64)
    while start < width:
        j = start + columns
        v = load(x + i * width + j, (i < rows) & (j < width))
        squares += v * v
        start += COLUMNS
    mean = tl.sum(squares, 1)[:, None].to(tl.float64) / width
    r = (1 / tl.sqrt(mean + eps)).to(tl.float32)
    start = tl.zeros([], tl.int64)
    while start < width:
        j = start + columns
        inside = (i < rows) & (j < width)
        v = load(x + i * width + j, inside)
        store(y + i * width + j, v * r * load(gamma + j, j < width), inside)
        start += COLUMNS


def div_inplace(y: Tensor, x: Tensor) -> None:
    if size := y.numel():
        div_kernel[(triton.cdiv(size, BLOCK.value),)](y, x, size)


def rms_norm_forward(x: Tensor, gamma: Tensor, eps: float, y: Tensor) -> None:
    rows, width = x.shape
    if x.numel():
        # A block holds several narrow rows, or walks along a wide one.
        columns = min(triton.next_power_of_2(width), BLOCK.value)
        batch = BLOCK.value // columns
        rms_norm_kernel[(triton.cdiv(rows, batch),)](x, gamma, eps, y, rows, width, batch, columns)
