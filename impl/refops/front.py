"""The public ops. Each checks its arguments, then resizes its outputs, then runs a kernel."""

from numpy.typing import DTypeLike

from refops import checks
from refops.backends import choose
from refops.checks import (
    alike,
    apart,
    axes,
    fits,
    leading,
    rows,
    same_or_apart,
    scalar,
    vector,
    writable,
)
from refops.dtypes import (
    COMPUTE,
    FLOATS,
    FLOATS_AND_FP64,
    FLOATS_AND_INT8,
    FP64,
    INT8,
    Array,
    DType,
    Matrix,
)
from refops.tensor import Tensor

_INT8_ONLY, _FP64_ONLY = frozenset({INT8}), frozenset({FP64})


def clamp(y: Tensor, lo: float, hi: float, *, backend: str | None = None) -> None:
    """In place: values below `lo` become `lo`, then values above `hi` become `hi`."""
    op = "clamp"
    ys = leading(op, "y", y)
    writable(op, "y", y)
    lo, hi = scalar(op, "lo", lo), scalar(op, "hi", hi)
    port = choose(op, backend, y._device)
    if ys.size:
        port.clamp(ys, lo, hi)


def mul_inplace(y: Tensor, x: Tensor, *, backend: str | None = None) -> None:
    """y = y·x"""
    ys, xs = _pair("mul_inplace", y, x)
    port = choose("mul_inplace", backend, y._device)
    if ys.size:
        port.mul_inplace(ys, xs)


def div_inplace(y: Tensor, x: Tensor, *, backend: str | None = None) -> None:
    """y = y / x"""
    ys, xs = _pair("div_inplace", y, x)
    port = choose("div_inplace", backend, y._device)
    if ys.size:
        port.div_inplace(ys, xs)


def axpby_inplace(y: Tensor, x: Tensor, a: float, b: float, *, backend: str | None = None) -> None:
    """y = a·y + b·x"""
    op = "axpby_inplace"
    ys, xs = _pair(op, y, x)
    a, b = scalar(op, "a", a), scalar(op, "b", b)
    port = choose(op, backend, y._device)
    if ys.size:
        port.axpby_inplace(ys, xs, a, b)


def threshold_u8(x: Tensor, t: float, y: Tensor, *, backend: str | None = None) -> None:
    """y = 1 where x > t, else 0, as INT8."""
    op = "threshold_u8"
    xs = leading(op, "x", x)
    t = scalar(op, "t", t)
    keep = fits(op, "y", y, x, xs.shape, INT8)
    apart(op, "y", y, "x", x)
    port = choose(op, backend, x._device)
    ys = y._array if keep else y._resize(xs.shape, INT8, x)
    if xs.size:
        port.threshold_u8(xs, t, ys)


def cast(src: Tensor, dst: Tensor, dtype: DTypeLike, *, backend: str | None = None) -> None:
    """dst = src, rounded to `dtype`. The same dtype, INT8 too, copies the bytes."""
    op = "cast"
    source = leading(op, "src", src, FLOATS_AND_INT8)
    dtype = checks.dtype(op, "dtype", dtype, FLOATS if source.dtype in FLOATS else _INT8_ONLY)
    keep = fits(op, "dst", dst, src, source.shape, dtype)
    apart(op, "dst", dst, "src", src)
    port = choose(op, backend, src._device)
    target = dst._array if keep else dst._resize(source.shape, dtype, src)
    if source.size:
        port.cast(source, target)


def add_row_bias_inplace(y: Tensor, bias: Tensor, *, backend: str | None = None) -> None:
    """y[i,j] += bias[j]"""
    op = "add_row_bias_inplace"
    ys, shape = rows(op, "y", y)
    biases = vector(op, "bias", bias, y, shape[-1])
    writable(op, "y", y)
    apart(op, "y", y, "bias", bias)
    port = choose(op, backend, y._device)
    if ys.size:
        port.add_row_bias_inplace(_matrix(ys), biases)


def modulate(
    x: Tensor, scale: Tensor, shift: Tensor, y: Tensor, *, backend: str | None = None
) -> None:
    """y[i,j] = x[i,j]·(1 + scale[j]) + shift[j]"""
    op = "modulate"
    xs, scales, keep = _row_op(op, x, "scale", scale, y)
    shifts = vector(op, "shift", shift, x, scales.size)
    apart(op, "y", y, "shift", shift)
    port = choose(op, backend, x._device)
    ys = y._array if keep else y._resize(xs.shape, xs.dtype, x)
    if xs.size:
        port.modulate(_matrix(xs), scales, shifts, _matrix(ys))


def broadcast_mul(x: Tensor, v: Tensor, y: Tensor, *, backend: str | None = None) -> None:
    """y[i,j] = x[i,j]·v[j]"""
    op = "broadcast_mul"
    xs, vs, keep = _row_op(op, x, "v", v, y)
    port = choose(op, backend, x._device)
    ys = y._array if keep else y._resize(xs.shape, xs.dtype, x)
    if xs.size:
        port.broadcast_mul(_matrix(xs), vs, _matrix(ys))


def rms_norm_forward(
    x: Tensor, gamma: Tensor, eps: float, y: Tensor, *, backend: str | None = None
) -> None:
    """y = x·r·gamma, where each row has r = 1/√(Σx²/D + eps)."""
    op = "rms_norm_forward"
    xs, gammas, keep = _row_op(op, x, "gamma", gamma, y)
    eps = scalar(op, "eps", eps)
    port = choose(op, backend, x._device)
    ys = y._array if keep else y._resize(xs.shape, xs.dtype, x)
    if xs.size:
        port.rms_norm_forward(_matrix(xs), gammas, eps, _matrix(ys))


def rms_norm_backward(
    x: Tensor,
    gamma: Tensor,
    dy: Tensor,
    eps: float,
    dx: Tensor,
    dgamma: Tensor,
    *,
    backend: str | None = None,
) -> None:
    """The gradients of `rms_norm_forward`: dx is overwritten, dgamma is added to."""
    op = "rms_norm_backward"
    xs, shape = rows(op, "x", x)
    gammas = vector(op, "gamma", gamma, x, shape[-1])
    dys = alike(op, "dy", dy, x)
    eps = scalar(op, "eps", eps)
    keep = fits(op, "dx", dx, x, shape, xs.dtype)
    dgammas = vector(op, "dgamma", dgamma, x, shape[-1])
    writable(op, "dgamma", dgamma)
    apart(op, "dx", dx, "dgamma", dgamma)
    for name, tensor in ("x", x), ("gamma", gamma), ("dy", dy):
        apart(op, "dx", dx, name, tensor)
        apart(op, "dgamma", dgamma, name, tensor)
    port = choose(op, backend, x._device)
    dxs = dx._array if keep else dx._resize(shape, xs.dtype, x)
    if xs.size:
        port.rms_norm_backward(_matrix(xs), gammas, _matrix(dys), eps, _matrix(dxs), dgammas)


def rms_norm_vector(
    x: Tensor, gamma: float, beta: float, eps: float, y: Tensor, *, backend: str | None = None
) -> None:
    """y = x·r·gamma + beta, with one r for the whole of a 1-D x."""
    op = "rms_norm_vector"
    xs = leading(op, "x", x)
    shape = axes(op, "x", xs, 1)
    gamma, beta, eps = scalar(op, "gamma", gamma), scalar(op, "beta", beta), scalar(op, "eps", eps)
    keep = fits(op, "y", y, x, shape, xs.dtype)
    apart(op, "y", y, "x", x)
    port = choose(op, backend, x._device)
    ys = y._array if keep else y._resize(shape, xs.dtype, x)
    if xs.size:
        port.rms_norm_vector(xs, gamma, beta, eps, ys)


def rms_norm_strided(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    eps: float,
    y: Tensor,
    inv_rms: Tensor | None,
    compute: DTypeLike,
    dtype: DTypeLike | None = None,
    *,
    backend: str | None = None,
) -> None:
    """y = x·r·scale[i] + bias[i] for x of outer × inner × stride, with r taken over inner.

    `inv_rms` receives r. `compute` is FP32 or FP64, and FP64 if an input is. y gets `dtype`, by
    default that of x.
    """
    op = "rms_norm_strided"
    xs = leading(op, "x", x, FLOATS_AND_FP64)
    outer, inner, stride = shape = axes(op, "x", xs, 3)
    checks.readable(op, "scale", scale, x)
    leading(op, "scale", scale, FLOATS_AND_FP64)
    scales = vector(op, "scale", scale, scale, inner)
    others = [("x", x), ("scale", scale)]
    biases = None
    if bias is not None:
        biases = vector(op, "bias", bias, scale, inner)
        others.append(("bias", bias))
    eps = scalar(op, "eps", eps)
    wide = xs.dtype not in FLOATS or scales.dtype not in FLOATS
    compute = checks.dtype(op, "compute", compute, _FP64_ONLY if wide else COMPUTE)
    dtype = xs.dtype if dtype is None else checks.dtype(op, "dtype", dtype, FLOATS_AND_FP64)
    outputs: list[tuple[str, Tensor, tuple[int, ...], DType]] = [("y", y, shape, dtype)]
    if inv_rms is not None:
        outputs.append(("inv_rms", inv_rms, (outer, stride), compute))
    misfits = []
    for name, output, its_shape, its_dtype in outputs:
        if not fits(op, name, output, x, its_shape, its_dtype):
            misfits.append((output, its_shape, its_dtype))
        for other_name, other in others:
            apart(op, name, output, other_name, other)
        others.append((name, output))
    port = choose(op, backend, x._device)
    for output, its_shape, its_dtype in misfits:
        output._resize(its_shape, its_dtype, x)
    if xs.size:
        rs = None if inv_rms is None else inv_rms._array
        port.rms_norm_strided(xs, scales, biases, eps, y._array, rs, compute)


def _pair(op: str, y: Tensor, x: Tensor) -> tuple[Array, Array]:
    """Checks an op that updates y from x."""
    ys = leading(op, "y", y)
    xs = alike(op, "x", x, y)
    writable(op, "y", y)
    same_or_apart(op, y, x)
    return ys, xs


def _row_op(op: str, x: Tensor, name: str, v: Tensor, y: Tensor) -> tuple[Array, Array, bool]:
    """Checks an op from the rows of x and a vector to y, and says whether y fits."""
    xs, shape = rows(op, "x", x)
    vs = vector(op, name, v, x, shape[-1])
    keep = fits(op, "y", y, x, shape, xs.dtype)
    same_or_apart(op, y, x)
    apart(op, "y", y, name, v)
    return xs, vs, keep


def _matrix(array: Array) -> Matrix:
    return array if array.ndim == 2 else array.reshape(-1, array.shape[-1])
