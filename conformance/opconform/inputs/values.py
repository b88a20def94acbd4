"""Arrays of chosen kinds of value, built from bits so that no conversion has a say."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from opconform.inputs.shapes import Shape
from opconform.numerics.formats import Array, Format, bits_of, wide

_PERIOD = 70_019
"""A larger array repeats its values. No tile or wrapped index is a multiple of this prime."""


def repeated(array: Array, shape: Shape) -> Array:
    """The array's elements, over and over in C order."""
    size = math.prod(shape)
    return (
        np.tile(bits_of(array).ravel(), -(-size // array.size))[:size]
        .view(array.dtype)
        .reshape(shape)
    )


def signed(rng: Generator, fmt: Format, magnitudes: Any) -> Array:
    """The magnitudes, given as bits, with random signs."""
    bits = np.asarray(magnitudes).astype(fmt.uint, copy=False)
    noise = rng.bit_generator.random_raw(bits.nbytes // 8 + 1).view(fmt.uint)[: bits.size]
    return np.asarray(bits | (noise & fmt.sign_bit).reshape(bits.shape)).view(fmt.dtype)


def between(rng: Generator, fmt: Format, shape: Shape, low: int, high: int) -> Array:
    """Values of either sign from 2**low up to 2**high, with every bit pattern as likely."""
    if math.prod(shape) > _PERIOD:
        return repeated(between(rng, fmt, (_PERIOD,), low, high), shape)
    bits = rng.integers(fmt.power_bits(low), fmt.power_bits(high), shape, fmt.uint)
    return signed(rng, fmt, bits)


def subnormals(rng: Generator, fmt: Format, shape: Shape) -> Array:
    bits = rng.integers(1, fmt.power_bits(fmt.emin), shape) >> rng.integers(0, fmt.precision, shape)
    return signed(rng, fmt, np.maximum(bits, 1))


def nans(rng: Generator, fmt: Format, shape: Shape) -> Array:
    """Quiet and signalling NaNs, among them those that truncation or a carry would destroy."""
    full = fmt.power_bits(fmt.emin) - 1
    payloads = np.array([1, full, full // 2 + 1, full // 2, *rng.integers(1, full, 4)])
    return signed(rng, fmt, fmt.power_bits(fmt.emax + 1) + rng.choice(payloads, shape))


def infinities(rng: Generator, fmt: Format, shape: Shape) -> Array:
    return signed(rng, fmt, np.full(shape, fmt.power_bits(fmt.emax + 1)))


def zeros(rng: Generator, fmt: Format, shape: Shape) -> Array:
    return signed(rng, fmt, np.zeros(shape, fmt.uint))


def ones(rng: Generator, fmt: Format, shape: Shape) -> Array:
    return signed(rng, fmt, np.full(shape, fmt.power_bits(0)))


def normals(rng: Generator, fmt: Format, shape: Shape) -> Array:
    """Normal values from end to end of the range: all of them, where the shape has room."""
    if fmt.size == 2 and math.prod(shape) >= 2**16:
        return sample(rng, every_value(fmt)[is_normal(wide(every_value(fmt)), fmt)], shape)
    ends = fmt.array([fmt.min_normal, fmt.max, -fmt.min_normal, -fmt.max])
    anywhere = between(rng, fmt, shape, fmt.emin, fmt.emax + 1)
    return blend(rng.random(shape) < 0.1, rng.choice(ends, shape), anywhere)


def around(rng: Generator, fmt: Format, shape: Shape, centre: float) -> Array:
    """The normal values nearest to `centre`, within two steps."""
    bits = fmt.bits(fmt.array(abs(centre))) + rng.integers(-2, 3, shape)
    bits = bits.clip(fmt.power_bits(fmt.emin), fmt.power_bits(fmt.emax + 1) - 1).astype(fmt.uint)
    return np.asarray(bits | (fmt.sign_bit if centre < 0 else 0)).view(fmt.dtype)


def shortened(rng: Generator, fmt: Format, array: Array) -> Array:
    """Normal values with some low bits cleared, which makes exact results and ties common."""
    dropped = rng.integers(0, fmt.precision, array.shape, fmt.uint)
    return np.asarray(bits_of(array) >> dropped << dropped).view(fmt.dtype)


def sample(rng: Generator, pool: Array, shape: Shape) -> Array:
    """Values from the pool: all of them, where the shape has room."""
    if math.prod(shape) < pool.size:
        return rng.choice(pool, shape)
    return repeated(rng.permutation(bits_of(pool)).view(pool.dtype), shape)


def blend(where: Any, chosen: Array, others: Array) -> Array:
    return np.where(where, bits_of(chosen), bits_of(others)).view(others.dtype)


def positions(rng: Generator, length: int, count: int) -> Array:
    """The ends of a row, places where a chunk of it may begin or end, and `count` others."""
    chunk = 2 ** rng.integers(1, length.bit_length() + 1, 4)
    seams = np.concatenate([chunk, (length - 1) // chunk * chunk, length // np.arange(2, 5)])
    anywhere = rng.integers(0, length, count)
    return np.concatenate([[0, length - 1], seams, seams - 1, anywhere]).clip(0, length - 1)


_POISONS = {"finite": (-21845.333, 85), "nan": (np.nan, 0), "infinite": (np.inf, -86)}


def poison(fmt: Format, shape: Shape, kind: str = "finite") -> Array:
    """What an output holds before the call. It takes no memory."""
    as_float, as_integer = _POISONS[kind]
    return np.broadcast_to(_constant(fmt, as_float if fmt.precision else as_integer), shape)


@cache
def _constant(fmt: Format, value: float) -> Array:
    return fmt.array(value)


@cache
def every_value(fmt: Format) -> Array:
    return np.arange(2 ** (8 * fmt.size), dtype=fmt.uint).view(fmt.dtype)


def is_normal(values: Array, fmt: Format) -> Array:
    return np.asarray((np.abs(values) >= fmt.min_normal) & (np.abs(values) <= fmt.max))
