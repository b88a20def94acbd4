"""Six bounded ops in exact rationals, with bounds derived by hand: the oracle's yardstick."""

import math
from fractions import Fraction

import numpy as np

_ROOT_BITS = 300


def round_exactly(value, fmt):
    if value == 0:
        return 0.0
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    ulp = Fraction(2) ** (max(exponent, fmt.emin) - fmt.precision + 1)
    nearest = round(size / ulp) * ulp  # Python rounds a Fraction's ties to even
    if not fmt.has_infinity and nearest > fmt.max:
        return math.nan
    magnitude = math.inf if nearest >= 2 ** (fmt.emax + 1) else float(nearest)
    return magnitude if value > 0 else -magnitude


def rational(array):
    return np.vectorize(Fraction, [object])(np.asarray(array, np.float64))


def gamma(n, u):
    return n * u / (1 - n * u)


def exactly_summable(row, u):
    """By the definition: q is the greatest power of two that divides every element."""
    lowest_bits = [Fraction(v.numerator & -v.numerator, v.denominator) for v in row if v]
    return not lowest_bits or sum(row * row) < min(lowest_bits) ** 2 / u


def r_and_rho(row, eps, u, exact_sums):
    mean = sum(row * row) / len(row) + eps
    r = Fraction(math.isqrt(mean.denominator * 4**_ROOT_BITS // mean.numerator), 2**_ROOT_BITS)
    n = 0 if exact_sums and exactly_summable(row, u) else int(np.count_nonzero(row))
    return r, 6 * u + gamma(n, u) / 2


def bounds(call):
    """For each output, v and the first-order terms of E."""
    a = {
        name: rational(value)[()]
        for name, value in call.args.items()
        if value is not None and call.op.arg[name].role not in ("out", "dtype")
    }
    u = Fraction(1, 2**53 if str(call.args.get("compute")) == "fp64" else 2**24)
    x = a["x"]
    if call.op.name == "axpby_inplace":
        left, right = a["a"] * a["y"], a["b"] * x
        return {"y": (left + right, 2 * u * (abs(left) + abs(right)))}
    if call.op.name == "modulate":
        error = 3 * u * (abs(x) + abs(x * a["scale"]) + abs(a["shift"]))
        return {"y": (x * (1 + a["scale"]) + a["shift"], error)}

    axis = min(1, x.ndim - 1)
    both = np.apply_along_axis(
        lambda row: np.array(r_and_rho(row, a["eps"], u, call.rules.exact_sums)), axis, x
    )
    r, rho = both.take([0], axis), both.take([1], axis)
    if call.op.name == "rms_norm_backward":
        return backward(x, a["gamma"], a["dy"], a["dgamma"], r, rho, u)
    if call.op.name == "rms_norm_strided":
        scale, bias = a["scale"][:, None], a["bias"][:, None] if "bias" in a else 0
    else:
        scale, bias = a["gamma"], a.get("beta", 0)
    y = x * r * scale + bias, abs(x * r * scale) * (rho + 3 * u) + u * abs(bias)
    return {"y": y} | ({"inv_rms": (r[:, 0], (r * rho)[:, 0])} if x.ndim == 3 else {})


def backward(x, g, dy, old, r, rho, u):
    def counted(terms, axis):
        return np.count_nonzero(terms, axis, keepdims=True).astype(object)

    width, terms, t = x.shape[1], x * dy * g, dy * x * r
    p, p_size = terms.sum(1, keepdims=True), abs(terms).sum(1, keepdims=True)
    p_error = abs(p) * (3 * rho + 8 * u) + gamma(counted(terms, 1) + 3, u) * p_size
    dx_error = r * (abs(g * dy) * (rho + 4 * u) + abs(x) * r * r / width * p_error)
    summing = gamma(counted(t, 0)[0] + 1, u) * (abs(old) + abs(t).sum(0))
    return {
        "dx": (r * (g * dy - x * r * r * p / width), dx_error + abs(x) / 2**148),
        "dgamma": (old + t.sum(0), (abs(t) * (rho + 2 * u)).sum(0) + summing),
    }
