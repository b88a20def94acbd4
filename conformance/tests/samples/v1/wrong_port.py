"""The port whose failures are the samples. Each op has one fault."""

import numpy as np

quiet = np.errstate(all="ignore")


def widen(array):
    return array.astype(np.float32)


@quiet
def clamp(y, lo, hi):
    """The FP16 path drops a NaN, and there is no BF16."""
    if y.dtype not in (np.float32, np.float16):
        raise NotImplementedError
    v = np.where(widen(y) < lo, lo, widen(y))
    if y.dtype == np.float16:
        v[np.isnan(v)] = lo
    y[...] = np.where(v > hi, hi, v)


@quiet
def threshold_u8(x, t, y):
    """The comparison is not strict."""
    y[...] = widen(x) >= t


@quiet
def mul_inplace(y, x):
    """A y that is not aligned to 16 bytes is left as it was."""
    if y.ctypes.data % 16 == 0:
        y[...] = widen(y) * widen(x)


@quiet
def broadcast_mul(x, v, y):
    """y is cleared before x is read."""
    y[...] = 0
    y[...] = widen(x) * widen(v)


@quiet
def rms_norm_backward(x, gamma, dy, eps, dx, dgamma):
    """An empty call clears dgamma."""
    if x.size == 0:
        dgamma[...] = 0
        return
    x, dy = widen(x), widen(dy)
    r = 1 / np.sqrt(np.mean(x * x, 1, keepdims=True) + eps)
    scaled = widen(gamma) * dy
    dx[...] = r * (scaled - x * (r * r * np.mean(x * scaled, 1, keepdims=True)))
    dgamma[...] = widen(dgamma) + np.sum(dy * x * r, 0)


@quiet
def rms_norm_vector(x, gamma, beta, eps, y):
    """With 256 non-zero x or more, r is 2⁻¹⁸ too large: within the bound unless sums are exact."""
    x = widen(x)
    r = 1 / np.sqrt(np.sum(x * x) / np.float32(x.size) + eps)
    y[...] = x * r * (1 + 2**-18 * (int(np.count_nonzero(x)) >= 256)) * gamma + beta


@quiet
def rms_norm_strided(x, scale, bias, eps, y, inv_rms, compute):
    """The path with neither bias nor inv_rms forgets the scale."""
    if x.size == 0:
        return
    x = x.astype(compute)
    r = 1 / np.sqrt(np.mean(x * x, 1, keepdims=True) + eps)
    if bias is None and inv_rms is None:
        y[...] = x * r
        return
    scaled = x * r * scale.astype(compute)[:, None]
    y[...] = scaled if bias is None else scaled + bias.astype(compute)[:, None]
    if inv_rms is not None:
        inv_rms[...] = r[:, 0]
