"""Strategies for the values of one argument. They work on bits, so no conversion has a say."""

import math
from collections.abc import Callable
from ctypes import c_float
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from opconform.inputs.choices import Choices
from opconform.numerics.formats import BOOL, FP32, Array, Format, bits_of, wide
from opconform.spec import Shape
from opconform.spec.arguments import Window

Values: TypeAlias = Callable[[Choices, Format, Shape], Array]

ORDINARY: Window = (-3, 3)
"""No sum, product or quotient of two such values is subnormal or overflows, even in FP16."""


def magnitudes(low: int, high: int, subnormal: bool = False) -> Values:
    """Either sign, from 2**low up to 2**high, or as near as the format's normal values come."""

    def values(choose: Choices, fmt: Format, shape: Shape) -> Array:
        least = fmt.emin - (fmt.precision - 1 if subnormal else 0)
        window = min(max(low, least), fmt.emax), max(min(high, fmt.emax + 1), least + 1)
        return choose.floats(fmt, *window, shape)

    return values


def ordinary(choose: Choices, fmt: Format, shape: Shape) -> Array:
    """Magnitudes from 1/8 to 8, any INT8, or either boolean."""
    if fmt.precision:
        return choose.floats(fmt, *ORDINARY, shape)
    return (integers(0, 1) if fmt is BOOL else integers(-128, 127))(choose, fmt, shape)


def integers(least: int, greatest: int) -> Values:
    """Whole numbers, and often one of the two ends."""

    def values(choose: Choices, fmt: Format, shape: Shape) -> Array:
        spare = (greatest - least) // 8
        drawn = choose.integers(least - spare, greatest + spare + 1, shape)
        return np.asarray(drawn.clip(least, greatest).astype(fmt.dtype))

    return values


def one_of(*numbers: float) -> Values:
    return lambda choose, fmt, shape: fmt.array(choose.picks(numbers, shape))


def positive(values: Values) -> Values:
    return lambda choose, fmt, shape: _masked(values(choose, fmt, shape), fmt.sign_bit - 1)


def negative(values: Values) -> Values:
    return lambda choose, fmt, shape: -positive(values)(choose, fmt, shape)


def subnormals(choose: Choices, fmt: Format, shape: Shape) -> Array:
    bits = choose.integers(1, fmt.power_bits(fmt.emin), shape)
    return signed(choose, fmt, np.maximum(bits >> choose.integers(0, fmt.precision, shape), 1))


def nans(choose: Choices, fmt: Format, shape: Shape) -> Array:
    """Quiet and signalling NaNs, among them those that truncation or a carry would destroy."""
    full = fmt.power_bits(fmt.emin) - 1
    payloads = [full // 2 + 1, 1, full, full // 2, *choose.integers(1, full, (4,))]
    payload = choose.picks(payloads, shape) * fmt.has_infinity
    return signed(choose, fmt, fmt.max_bits + 1 + payload)


def infinities(choose: Choices, fmt: Format, shape: Shape) -> Array:
    """The greatest values, in a format that has no infinity."""
    return signed(choose, fmt, np.full(shape, fmt.max_bits + fmt.has_infinity))


def zeros(choose: Choices, fmt: Format, shape: Shape) -> Array:
    return signed(choose, fmt, np.zeros(shape, fmt.uint))


def ones(choose: Choices, fmt: Format, shape: Shape) -> Array:
    return signed(choose, fmt, np.full(shape, fmt.power_bits(0)))


def normals(choose: Choices, fmt: Format, shape: Shape) -> Array:
    """Normal values from end to end of the range: all of them, where the shape has room."""
    if fmt.size <= 2 and math.prod(shape) >= 256**fmt.size:
        every = every_value(fmt)
        return sampled_from(every[is_normal(wide(every), fmt)])(choose, fmt, shape)
    ends = one_of(fmt.min_normal, fmt.max, -fmt.min_normal, -fmt.max)(choose, fmt, shape)
    return blend(choose.flags(0.1, shape), ends, choose.floats(fmt, fmt.emin, fmt.emax + 1, shape))


def near(centre: float) -> Values:
    """The normal values within two steps of `centre`."""

    def values(choose: Choices, fmt: Format, shape: Shape) -> Array:
        bits = fmt.bits(fmt.array(abs(centre))) + choose.integers(-2, 3, shape)
        bits = bits.clip(fmt.power_bits(fmt.emin), fmt.max_bits).astype(fmt.uint)
        return np.asarray(bits | (fmt.sign_bit if centre < 0 else 0)).view(fmt.dtype)

    return values


def representable_in(other: Format, values: Values) -> Values:
    """Values that a narrower format holds, as for a scalar that is compared with an array."""
    return lambda choose, fmt, shape: values(choose, other, shape).astype(fmt.dtype)


def ties_of(other: Format, values: Values) -> Values:
    """Values halfway between two of a narrower format, just outside those that `values` gives."""

    def halfway(choose: Choices, fmt: Format, shape: Shape) -> Array:
        representable = wide(values(choose, other, shape))
        return fmt.array(representable + np.copysign(other.ulp(representable) / 2, representable))

    return halfway


def shortened(values: Values, bits: int | None = None) -> Values:
    """Normal values with so many significant bits, or with any number of them, which makes exact
    results and ties common."""

    def short(choose: Choices, fmt: Format, shape: Shape) -> Array:
        drawn = bits_of(values(choose, fmt, shape))
        if bits is None:
            dropped = choose.integers(0, fmt.precision, shape).astype(fmt.uint)
        else:
            dropped = fmt.uint.type(max(fmt.precision - bits, 0))
        return np.asarray(drawn >> dropped << dropped).view(fmt.dtype)

    return short


def sprinkled(special: Values, probability: float = 0.3, among: Values = ordinary) -> Values:
    """Special values among others, and at least one."""

    def values(choose: Choices, fmt: Format, shape: Shape) -> Array:
        where = choose.flags(probability, shape)
        where.flat[choose.pick(-1, 0)] = True
        return blend(where, special(choose, fmt, shape[-1:]), among(choose, fmt, shape))

    return values


def sampled_from(pool: Array) -> Values:
    """Values from the pool: all of them, where the shape has room."""

    def values(choose: Choices, fmt: Format, shape: Shape) -> Array:
        if math.prod(shape) < pool.size:
            return choose.picks(bits_of(pool), shape).view(pool.dtype)
        rng = np.random.default_rng(choose.integer(0, 2**24))
        return np.resize(rng.permutation(bits_of(pool)), shape).view(pool.dtype)

    return values


def signed(choose: Choices, fmt: Format, sizes: Any) -> Array:
    """The magnitudes, given as bits, with either sign."""
    bits = np.asarray(sizes).astype(fmt.uint, copy=False)
    signs = choose.integers(0, 2, bits.shape).astype(fmt.uint) << 8 * fmt.size - 1
    return np.asarray(bits | signs).view(fmt.dtype)


def blend(where: Any, chosen: Array, others: Array) -> Array:
    return np.where(where, bits_of(chosen), bits_of(others)).view(others.dtype)


def _masked(array: Array, mask: int) -> Array:
    return np.asarray(bits_of(array) & mask).view(array.dtype)


_POISONS = {"finite": (-21845.333, 85), "nan": (np.nan, 0), "infinite": (np.inf, -86)}


def poison(fmt: Format, shape: Shape, kind: str = "finite") -> Array:
    """What an output holds before the call. It takes no memory."""
    return np.ndarray(shape, fmt.dtype, _poison(fmt, kind), strides=(0,) * len(shape))


@cache
def _poison(fmt: Format, kind: str) -> bytes:
    as_float, as_integer = _POISONS[kind]
    if not fmt.precision:
        return np.array(as_integer).astype(fmt.dtype).tobytes()
    return fmt.array(max(as_float, -fmt.max) if kind == "finite" else as_float).tobytes()


@cache
def every_value(fmt: Format) -> Array:
    return np.arange(2 ** (8 * fmt.size), dtype=fmt.uint).view(fmt.dtype)


def is_normal(values: Array, fmt: Format) -> Array:
    return np.asarray((np.abs(values) >= fmt.min_normal) & (np.abs(values) <= fmt.max))


def as_scalar(value: Any, fmt: Format = FP32) -> Any:
    """A Python float that FP32 holds, an int or a bool."""
    if isinstance(value, float) and fmt is FP32:
        return c_float(value).value
    if isinstance(value, np.ndarray) and value.dtype == fmt.dtype:
        return value.item()
    return fmt.array(value).item() if fmt.precision else np.asarray(value, fmt.dtype).item()
