"""The public ops. Each checks its arguments, then resizes its outputs, then runs a kernel."""

from collections.abc import Callable

from numpy.typing import DTypeLike

from refops import shortcut
from refops.backends import choose
from refops.checks import (
    alike,
    apart,
    fits,
    leading,
    mismatch,
    one_of,
    same_or_apart,
    scalar,
    vector,
)
from refops.dtypes import (
    COMPUTE,
    FLOATS,
    FLOATS_AND_FP64,
    FLOATS_AND_INT8,
    FP64,
    INT8,
    Array,
    Matrix,
)
from refops.shortcut import P
from refops.tensor import Tensor


def _connect() -> object:
    """Numba is imported only when an op is called on the CPU."""
    from refops.jit.shortcut import Shortcut

    return Shortcut()


def with_shortcut(op: Callable[P, None]) -> Callable[P, None]:
    return shortcut.with_shortcut(op, _connect)


@with_shortcut
def clamp(y: Tensor, lo: float, hi: float, *, backend: str | None = None) -> None:
    """In place: values below `lo` become `lo`, then values above `hi` become `hi`."""
    op = "clamp"
    ys = leading(op, "y", y, FLOATS, written=True)
    lo, hi = scalar(op, "lo", lo), scalar(op, "hi", hi)
    port = choose(op, backend, y._device)
    if ys.size:
        port.clamp(ys, lo, hi)


@with_shortcut
def mul_inplace(y: Tensor, x: Tensor, *, backend: str | None = None) -> None:
    """y = y·x"""
    ys, xs = _pair("mul_inplace", y, x)
    port = choose("mul_inplace", backend, y._device)
    if ys.size:
        port.mul_inplace(ys, xs)


@with_shortcut
def div_inplace(y: Tensor, x: Tensor, *, backend: str | None = None) -> None:
    """y = y / x"""
    ys, xs = _pair("div_inplace", y, x)
    port = choose("div_inplace", backend, y._device)
    if ys.size:
        port.div_inplace(ys, xs)


@with_shortcut
def axpby_inplace(y: Tensor, x: Tensor, a: float, b: float, *, backend: str | None = None) -> None:
    """y = a·y + b·x"""
    op = "axpby_inplace"
    ys, xs = _pair(op, y, x)
    a, b = scalar(op, "a", a), scalar(op, "b", b)
    port = choose(op, backend, y._device)
    if ys.size:
        port.axpby_inplace(ys, xs, a, b)


@with_shortcut
def threshold_u8(x: Tensor, t: float, y: Tensor, *, backend: str | None = None) -> None:
    """y = 1 where x > t, else 0, as INT8."""
    op = "threshold_u8"
    xs = leading(op, "x", x, FLOATS)
    t = scalar(op, "t", t)
    keep = fits(op, "y", y, x, xs.shape, INT8)
    apart(op, "y x", y, x)
    port = choose(op, backend, x._device)
    ys = y._array if keep else y._resize(xs.shape, INT8, x)
    if xs.size:
        port.threshold_u8(xs, t, ys)


@with_shortcut
def cast(src: Tensor, dst: Tensor, dtype: DTypeLike, *, backend: str | None = None) -> None:
    """dst = src, rounded to `dtype`. The same dtype, INT8 too, copies the bytes."""
    op = "cast"
    source = leading(op, "src", src, FLOATS_AND_INT8)
    dtype = one_of(op, "dtype", dtype, FLOATS if source.dtype in FLOATS else (INT8,))
    keep = fits(op, "dst", dst, src, source.shape, dtype)
    apart(op, "dst src", dst, src)
    port = choose(op, backend, src._device)
    target = dst._array if keep else dst._resize(source.shape, dtype, src)
    if source.size:
        port.cast(source, target)


@with_shortcut
def add_row_bias_inplace(y: Tensor, bias: Tensor, *, backend: str | None = None) -> None:
    """y[i,j] += bias[j]"""
    op = "add_row_bias_inplace"
    ys = leading(op, "y", y, FLOATS, written=True)
    biases = vector(op, "bias", bias, y, _width(op, "y", ys.shape), (ys.dtype,))
    apart(op, "y bias", y, bias)
    port = choose(op, backend, y._device)
    if ys.size:
        port.add_row_bias_inplace(_matrix(ys), biases)


@with_shortcut
def modulate(
    x: Tensor, scale: Tensor, shift: Tensor, y: Tensor, *, backend: str | None = None
) -> None:
    """y[i,j] = x[i,j]·(1 + scale[j]) + shift[j]"""
    op = "modulate"
    xs, scales, keep = _row_op(op, x, "scale", scale, y)
    shifts = vector(op, "shift", shift, x, scales.size, (xs.dtype,))
    apart(op, "y scale shift", y, scale, shift)
    port = choose(op, backend, x._device)
    ys = y._array if keep else y._resize(xs.shape, xs.dtype, x)
    if xs.size:
        port.modulate(_matrix(xs), scales, shifts, _matrix(ys))


@with_shortcut
def broadcast_mul(x: Tensor, v: Tensor, y: Tensor, *, backend: str | None = None) -> None:
    """y[i,j] = x[i,j]·v[j]"""
    op = "broadcast_mul"
    xs, vs, keep = _row_op(op, x, "v", v, y)
    apart(op, "y v", y, v)
    port = choose(op, backend, x._device)
    ys = y._array if keep else y._resize(xs.shape, xs.dtype, x)
    if xs.size:
        port.broadcast_mul(_matrix(xs), vs, _matrix(ys))


@with_shortcut
def rms_norm_forward(
    x: Tensor, gamma: Tensor, eps: float, y: Tensor, *, backend: str | None = None
) -> None:
    """y = x·r·gamma, where each row has r = 1/√(Σx²/D + eps)."""
    op = "rms_norm_forward"
    xs, gammas, keep = _row_op(op, x, "gamma", gamma, y)
    apart(op, "y gamma", y, gamma)
    eps = scalar(op, "eps", eps)
    port = choose(op, backend, x._device)
    ys = y._array if keep else y._resize(xs.shape, xs.dtype, x)
    if xs.size:
        port.rms_norm_forward(_matrix(xs), gammas, eps, _matrix(ys))


@with_shortcut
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
    xs = leading(op, "x", x, FLOATS)
    shape, dtype = xs.shape, xs.dtype
    width = _width(op, "x", shape)
    gammas = vector(op, "gamma", gamma, x, width, (dtype,))
    dys = alike(op, "dy", dy, x)
    eps = scalar(op, "eps", eps)
    keep = fits(op, "dx", dx, x, shape, dtype)
    dgammas = vector(op, "dgamma", dgamma, x, width, (dtype,), written=True)
    apart(op, "dx x gamma dy dgamma", dx, x, gamma, dy, dgamma)
    apart(op, "dgamma x gamma dy", dgamma, x, gamma, dy)
    port = choose(op, backend, x._device)
    dxs = dx._array if keep else dx._resize(shape, dtype, x)
    if xs.size:
        if len(shape) != 2:
            xs, dys, dxs = _matrix(xs), _matrix(dys), _matrix(dxs)
        port.rms_norm_backward(xs, gammas, dys, eps, dxs, dgammas)


@with_shortcut
def rms_norm_vector(
    x: Tensor, gamma: float, beta: float, eps: float, y: Tensor, *, backend: str | None = None
) -> None:
    """y = x·r·gamma + beta, with one r for the whole of a 1-D x."""
    op = "rms_norm_vector"
    xs = leading(op, "x", x, FLOATS)
    shape = xs.shape
    if len(shape) != 1:
        raise mismatch(op, "x", "shape", shape, "one axis")
    gamma, beta, eps = scalar(op, "gamma", gamma), scalar(op, "beta", beta), scalar(op, "eps", eps)
    keep = fits(op, "y", y, x, shape, xs.dtype)
    apart(op, "y x", y, x)
    port = choose(op, backend, x._device)
    ys = y._array if keep else y._resize(shape, xs.dtype, x)
    if xs.size:
        port.rms_norm_vector(xs, gamma, beta, eps, ys)


@with_shortcut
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
    shape = xs.shape
    if len(shape) != 3:
        raise mismatch(op, "x", "shape", shape, "three axes")
    outer, inner, stride = shape
    scales = vector(op, "scale", scale, x, inner, FLOATS_AND_FP64)
    biases = None if bias is None else vector(op, "bias", bias, x, inner, (scales.dtype,))
    eps = scalar(op, "eps", eps)
    narrow = xs.dtype in FLOATS and scales.dtype in FLOATS
    compute = one_of(op, "compute", compute, COMPUTE if narrow else (FP64,))
    dtype = xs.dtype if dtype is None else one_of(op, "dtype", dtype, FLOATS_AND_FP64)
    keep = fits(op, "y", y, x, shape, dtype)
    if inv_rms is not None:
        keep_rs = fits(op, "inv_rms", inv_rms, x, (outer, stride), compute)
        apart(op, "inv_rms x scale bias", inv_rms, x, scale, bias)
    apart(op, "y x scale bias inv_rms", y, x, scale, bias, inv_rms)
    port = choose(op, backend, x._device)
    ys, rs = y._array if keep else y._resize(shape, dtype, x), None
    if inv_rms is not None:
        rs = inv_rms._array if keep_rs else inv_rms._resize((outer, stride), compute, x)
    if xs.size:
        port.rms_norm_strided(xs, scales, biases, eps, ys, rs, compute)


def _pair(op: str, y: Tensor, x: Tensor) -> tuple[Array, Array]:
    """Checks an op that updates y from x."""
    ys = leading(op, "y", y, FLOATS, written=True)
    xs = alike(op, "x", x, y)
    same_or_apart(op, y, x)
    return ys, xs


def _row_op(op: str, x: Tensor, name: str, v: Tensor, y: Tensor) -> tuple[Array, Array, bool]:
    """Checks an op from the rows of x and a vector to y, and says whether y fits."""
    xs = leading(op, "x", x, FLOATS)
    shape, dtype = xs.shape, xs.dtype
    vs = vector(op, name, v, x, _width(op, "x", shape), (dtype,))
    keep = fits(op, "y", y, x, shape, dtype)
    same_or_apart(op, y, x)
    return xs, vs, keep


def _width(op: str, name: str, shape: tuple[int, ...]) -> int:
    if not shape:
        raise mismatch(op, name, "shape", shape, "at least one axis")
    return shape[-1]


def _matrix(array: Array) -> Matrix:
    return array if array.ndim == 2 else array.reshape(-1, array.shape[-1])
