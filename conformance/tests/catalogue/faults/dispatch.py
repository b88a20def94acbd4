"""Faults in one of the kernels that a launcher chooses among by shape."""

import numpy as np

from ..base import (
    AXPBY,
    BACKWARD,
    BIAS,
    BROADCAST,
    FORWARD,
    MODULATE,
    STRIDED,
    VECTOR,
    Then,
)
from ..formats import BF16, FP16, FP32
from .kinds import UNWRITTEN, Group, only, summed, when

kind = Group("size")


def last_eighth(c):
    return c.column >= c.D - c.D // 8


# What the chosen kernel does wrong: its words, its diagnoses and its changes.
SHORT_SUM = "leaves the last eighth of a row out of the sum", "", summed(lambda c: ~last_eighth(c))
LAST_VECTOR_UNSUMMED = "does not sum the last 8 squares", "", summed(lambda c: c.column < c.D - 8)
PADDED_MEAN = (
    "divides by the next multiple of 1,024 above D",
    "",
    {"mean": lambda c: c.total / (c.D // 1024 * 1024 + 1024)},
)
SHORT_STORE = (
    "does not write the last 8 columns",
    UNWRITTEN,
    {"written": lambda c: c.column < c.D - 8},
)
STALE_WEIGHTS = (
    "uses the 8 weights before them for the last 8 columns",
    "",
    {"w": Then(lambda w, c: np.concatenate([w[:-8], w[-16:-8]]))},
)
SHORT_P = (
    "leaves the last eighth of a row out of P",
    "",
    {"P": lambda c: c.sum(np.where(last_eighth(c), 0, c.x * c.weighted), 1)},
)
SHORT_DGAMMA = (
    "does not write the last 8 columns of dgamma",
    UNWRITTEN,
    {"side_written": lambda c: c.column[0] < c.D - 8},
)
FIRST_WAVE_DGAMMA = (
    "adds only the first 132 rows to dgamma",
    "",
    {"terms": only(lambda c: c.row < 132)},
)
FIRST_WAVE_STORE = "writes only the first 132 rows", UNWRITTEN, {"written": lambda c: c.row < 132}
NO_EPS = "forgets eps", "eps_ignored", {"radicand": lambda c: c.mean}

DTYPE_NAMES = {FP32: "FP32", FP16: "FP16", BF16: "BF16"}


def entry(name, ops, shapes, taken, dtype, wrong):
    does, diagnoses, changes = wrong
    kind(
        f"{name}_{DTYPE_NAMES[dtype].lower()}" if dtype else name,
        ops,
        f"The {f'{DTYPE_NAMES[dtype]} ' if dtype else ''}kernel for {shapes} {does}.",
        diagnoses,
        **when(lambda c: (dtype is None or c.dtype == dtype) and taken(c), **changes),
    )


def width(D, ops, wrong, dtype=None):
    entry(f"entry_for_{D}", ops, f"D = {D:,}", lambda c: c.D == D, dtype, wrong)


def bucket(above, most, ops, wrong, dtype=None, multiple=1):
    shapes = f"widths from {above + 1:,} to {most:,}"
    entry(
        f"bucket_to_{most}",
        ops,
        shapes if multiple == 1 else f"{shapes} that are multiples of {multiple}",
        lambda c: above < c.D <= most and c.D % multiple == 0,
        dtype,
        wrong,
    )


def ragged_bucket(above, most, ops, wrong):
    shapes = f"widths from {above + 1:,} to {most:,} that are not multiples of 8"
    entry(f"ragged_to_{most}", ops, shapes, lambda c: above < c.D <= most and c.D % 8, None, wrong)


def tall(rows, least, most, ops, wrong, dtype=None):
    entry(
        f"from_{rows}_by_{least}",
        ops,
        f"{rows:,} rows or more and widths from {least:,} to {most:,}",
        lambda c: c.rows >= rows and least <= c.D <= most,
        dtype,
        wrong,
    )


# Hidden and MLP widths of public models.
width(896, FORWARD, PADDED_MEAN, BF16)
width(1152, MODULATE, STALE_WEIGHTS, FP16)
width(2880, FORWARD, PADDED_MEAN)
width(3584, BACKWARD, SHORT_P, BF16)
width(5376, STRIDED, SHORT_SUM)
width(7168, VECTOR, LAST_VECTOR_UNSUMMED)
width(11008, BIAS, SHORT_STORE, FP16)
width(12288, BACKWARD, SHORT_DGAMMA)
width(14336, BROADCAST, STALE_WEIGHTS, BF16)
width(18432, FORWARD + BACKWARD, SHORT_SUM)
width(28672, MODULATE, SHORT_STORE)
width(53248, FORWARD, STALE_WEIGHTS, FP32)
width(65536, FORWARD, LAST_VECTOR_UNSUMMED, FP16)

bucket(1536, 2047, BACKWARD, PADDED_MEAN, multiple=64)
bucket(2560, 3072, MODULATE, STALE_WEIGHTS, BF16)
bucket(4608, 5120, STRIDED, SHORT_STORE)
bucket(6144, 7168, FORWARD, NO_EPS, FP16, multiple=8)
bucket(8704, 9216, FORWARD, SHORT_SUM)
bucket(9216, 10240, BACKWARD, SHORT_P, multiple=1024)
bucket(14336, 15360, BIAS, STALE_WEIGHTS, FP32, multiple=16)
bucket(20480, 24576, FORWARD + VECTOR, LAST_VECTOR_UNSUMMED, multiple=256)
bucket(30720, 31744, BROADCAST, SHORT_STORE)
bucket(40960, 49152, BACKWARD, SHORT_DGAMMA, BF16, multiple=8)
ragged_bucket(5120, 6144, FORWARD, SHORT_STORE)
ragged_bucket(16384, 32768, BACKWARD, SHORT_P)

# An A100 has 108 multiprocessors, an H100 132 and an MI300X 304. Persistent blocks, one or two to
# each, take a second row only in a taller call.
tall(109, 16385, 32768, FORWARD, SHORT_SUM)
tall(133, 4097, 8192, MODULATE + STRIDED, FIRST_WAVE_STORE)
tall(133, 8193, 16384, BACKWARD, FIRST_WAVE_DGAMMA)
tall(133, 32769, 65536, FORWARD, FIRST_WAVE_STORE, FP16)
tall(256, 1025, 2048, BACKWARD, SHORT_P, FP16)
tall(265, 2049, 4096, FORWARD, NO_EPS)
tall(305, 12288, 16384, BIAS, STALE_WEIGHTS)
tall(512, 7168, 8191, FORWARD, SHORT_SUM, BF16)
tall(1024, 4096, 8192, BACKWARD, SHORT_DGAMMA, BF16)
tall(1024, 4096, 8192, AXPBY, SHORT_STORE)
tall(2048, 2048, 4096, BROADCAST, STALE_WEIGHTS, FP32)
tall(4096, 1024, 2048, FORWARD, LAST_VECTOR_UNSUMMED)
tall(8192, 256, 1024, MODULATE, STALE_WEIGHTS)
