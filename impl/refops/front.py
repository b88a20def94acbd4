"""The public ops. Each is checked against its prototype, and says here only what that does not."""

from collections.abc import Callable

from numpy.typing import DTypeLike

from refops import shortcut
from refops.checks import one_of
from refops.dispatch import dtype_of, run
from refops.dtypes import (
    COMPUTE,
    FLOATS,
    FLOATS_AND_FP64,
    FLOATS_AND_INT8,
    FP8,
    FP32,
    FP64,
    INT8,
    INT64,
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
    run("clamp", backend, (y, lo, hi))


@with_shortcut
def mul_inplace(y: Tensor, x: Tensor, *, backend: str | None = None) -> None:
    """y = y·x"""
    run("mul_inplace", backend, (y, x))


@with_shortcut
def div_inplace(y: Tensor, x: Tensor, *, backend: str | None = None) -> None:
    """y = y / x"""
    run("div_inplace", backend, (y, x))


@with_shortcut
def axpby_inplace(y: Tensor, x: Tensor, a: float, b: float, *, backend: str | None = None) -> None:
    """y = a·y + b·x"""
    run("axpby_inplace", backend, (y, x, a, b))


@with_shortcut
def threshold_u8(x: Tensor, t: float, y: Tensor, *, backend: str | None = None) -> None:
    """y = 1 where x > t, else 0, as INT8."""
    op = "threshold_u8"
    run(op, backend, (x, t, y), (dtype_of(op, "x", x), INT8))


@with_shortcut
def cast(src: Tensor, dst: Tensor, dtype: DTypeLike, *, backend: str | None = None) -> None:
    """dst = src, rounded to `dtype`. The same dtype, INT8 too, copies the bytes."""
    op = "cast"
    source = dtype_of(op, "src", src, FLOATS_AND_INT8)
    dtype = one_of(op, "dtype", dtype, FLOATS if source in FLOATS else (INT8,))
    run(op, backend, (src, dst), (source, dtype))


@with_shortcut
def add_row_bias_inplace(y: Tensor, bias: Tensor, *, backend: str | None = None) -> None:
    """y[i,j] += bias[j]"""
    run("add_row_bias_inplace", backend, (y, bias))


@with_shortcut
def modulate(
    x: Tensor, scale: Tensor, shift: Tensor, y: Tensor, *, backend: str | None = None
) -> None:
    """y[i,j] = x[i,j]·(1 + scale[j]) + shift[j]"""
    run("modulate", backend, (x, scale, shift, y))


@with_shortcut
def broadcast_mul(x: Tensor, v: Tensor, y: Tensor, *, backend: str | None = None) -> None:
    """y[i,j] = x[i,j]·v[j]"""
    run("broadcast_mul", backend, (x, v, y))


@with_shortcut
def rms_norm_forward(
    x: Tensor,
    gamma: Tensor,
    eps: float,
    y: Tensor,
    *,
    round_before_gamma: bool = False,
    one_plus_gamma: bool = False,
    backend: str | None = None,
) -> None:
    """y = x·r·gamma, where each row has r = 1/√(Σx²/D + eps).

    `round_before_gamma` rounds x·r to x's dtype, as Llama does. `one_plus_gamma` multiplies by
    1 + gamma, as Gemma does.
    """
    run(
        "rms_norm_forward",
        backend,
        (x, gamma, eps, y),
        round_before_gamma=round_before_gamma,
        one_plus_gamma=one_plus_gamma,
    )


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
    run("rms_norm_backward", backend, (x, gamma, dy, eps, dx, dgamma))


@with_shortcut
def rms_norm_vector(
    x: Tensor, gamma: float, beta: float, eps: float, y: Tensor, *, backend: str | None = None
) -> None:
    """y = x·r·gamma + beta, with one r for the whole of a 1-D x."""
    run("rms_norm_vector", backend, (x, gamma, beta, eps, y))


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
    of_x = dtype_of(op, "x", x, FLOATS_AND_FP64)
    of_scale = dtype_of(op, "scale", scale, FLOATS_AND_FP64)
    narrow = of_x in FLOATS and of_scale in FLOATS
    compute = one_of(op, "compute", compute, COMPUTE if narrow else (FP64,))
    dtype = of_x if dtype is None else one_of(op, "dtype", dtype, FLOATS_AND_FP64)
    dtypes = of_x, of_scale, of_scale, dtype, compute
    run(op, backend, (x, scale, bias, eps, y, inv_rms, compute), dtypes)


@with_shortcut
def softmax(x: Tensor, y: Tensor, *, backend: str | None = None) -> None:
    """y = exp(x − max) / Σ exp(x − max) in each row."""
    run("softmax", backend, (x, y))


@with_shortcut
def log_softmax(x: Tensor, y: Tensor, *, backend: str | None = None) -> None:
    """y = (x − max) − log Σ exp(x − max) in each row."""
    run("log_softmax", backend, (x, y))


@with_shortcut
def layer_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, eps: float, y: Tensor, *, backend: str | None = None
) -> None:
    """y = (x − mean) / √(variance + eps)·gamma + beta in each row."""
    run("layer_norm", backend, (x, gamma, beta, eps, y))


@with_shortcut
def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    gamma: Tensor,
    eps: float,
    y: Tensor,
    *,
    round_before_gamma: bool = False,
    one_plus_gamma: bool = False,
    backend: str | None = None,
) -> None:
    """residual += x, and y is `rms_norm_forward` of that sum before it is rounded."""
    run(
        "add_rms_norm",
        backend,
        (x, residual, gamma, eps, y),
        round_before_gamma=round_before_gamma,
        one_plus_gamma=one_plus_gamma,
    )


@with_shortcut
def gelu(x: Tensor, y: Tensor, *, backend: str | None = None) -> None:
    """y = x/2·(1 + erf(x/√2))"""
    run("gelu", backend, (x, y))


@with_shortcut
def gelu_tanh(x: Tensor, y: Tensor, *, backend: str | None = None) -> None:
    """y = x/2·(1 + tanh(√(2/π)·(x + 0.044715·x³)))"""
    run("gelu_tanh", backend, (x, y))


@with_shortcut
def silu_and_mul(gate: Tensor, up: Tensor, y: Tensor, *, backend: str | None = None) -> None:
    """y = gate / (1 + exp(−gate))·up"""
    run("silu_and_mul", backend, (gate, up, y))


@with_shortcut
def rope(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor,
    interleaved: bool,
    y: Tensor,
    *,
    backend: str | None = None,
) -> None:
    """Rotates pairs in x, of tokens × heads × D, by row `positions[token]` of the P × H tables.

    Pair i is elements (2i, 2i + 1) if `interleaved`, else (i, i + H). Those from 2H on are copied.
    """
    dtype = dtype_of("rope", "x", x)
    dtypes = dtype, FP32, FP32, INT64, dtype
    run("rope", backend, (x, cos, sin, positions, interleaved, y), dtypes)


@with_shortcut
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, y: Tensor, *, backend: str | None = None
) -> None:
    """y = x·weightᵀ + bias, for x of M × K and weight of N × K."""
    run("linear", backend, (x, weight, bias, y))


@with_shortcut
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float,
    causal: bool,
    y: Tensor,
    *,
    backend: str | None = None,
) -> None:
    """y = softmax(scale·q·kᵀ + mask)·v, for q of H × Lq × D, and k and v of G × Lk × D.

    Head h uses group h // (H/G). If `causal`, query i sees the keys up to i + Lk − Lq. A query
    that sees no key gives 0.
    """
    run("attention", backend, (q, k, v, mask, scale, causal, y))


@with_shortcut
def quantize_fp8(
    x: Tensor, scale: float, y: Tensor, dtype: DTypeLike, *, backend: str | None = None
) -> None:
    """y = x / scale, rounded to `dtype`, E4M3 or E5M2, and held within its finite range."""
    op = "quantize_fp8"
    run(op, backend, (x, scale, y), (dtype_of(op, "x", x), one_of(op, "dtype", dtype, FP8)))
