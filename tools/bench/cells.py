"""What is timed: the ops, dtypes and shapes, and each cell's arguments."""

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opconform.cli.bench.shapes import SHAPES
from opconform.ports.timing import aligned
from opconform.spec.arguments import spelled

Array = NDArray[Any]
Arguments = dict[str, Any]


class Op(NamedTuple):
    """Argument names in the contract's order, and which are written or read and written."""

    arguments: str
    written: str = ""
    updated: str = ""


OPS = {
    "clamp": Op("y lo hi", updated="y"),
    "mul_inplace": Op("y x", updated="y"),
    "div_inplace": Op("y x", updated="y"),
    "axpby_inplace": Op("y x a b", updated="y"),
    "threshold_u8": Op("x t y", "y"),
    "cast": Op("x y", "y"),
    "add_row_bias_inplace": Op("y bias", updated="y"),
    "modulate": Op("x scale shift y", "y"),
    "broadcast_mul": Op("x v y", "y"),
    "rms_norm_forward": Op("x gamma eps y", "y"),
    "rms_norm_backward": Op("x gamma dy eps dx dgamma", "dx", updated="dgamma"),
    "rms_norm_vector": Op("x gain beta eps y", "y"),
    "rms_norm_strided": Op("x scale bias eps y inv_rms", "y inv_rms"),
}
# Exact in every dtype, so that a peer which rounds its scalars computes the same thing.
SCALARS = {"lo": -2.0, "hi": 3.0, "a": 0.75, "b": 0.5, "t": 1.5}
SCALARS |= {"gain": 1.5, "beta": 0.25, "eps": 2.0**-20}
FP32 = np.dtype(np.float32)
DTYPES = {"fp32": FP32, "fp16": np.dtype(np.float16), "bf16": np.dtype(ml_dtypes.bfloat16)}
CAST_TO = {"fp32": "bf16", "bf16": "fp16", "fp16": "fp32"}
PERIOD = 262_139  # Prime, so no row width lines up with it.


@dataclass(frozen=True)
class Cell:
    op: str
    dtype: str
    shape: tuple[int, ...]
    device: str = "cpu"

    @property
    def shape_name(self) -> str:
        names = {shape: name for name, shape in SHAPES.items()}
        return names.get(self.shape, spelled(self.shape))

    @property
    def outputs(self) -> list[str]:
        return f"{OPS[self.op].written} {OPS[self.op].updated}".split()

    @property
    def arrays(self) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
        """Each array argument's shape and dtype."""
        rows, width, stride = (*self.shape, 1)[:3]
        whole = {"rms_norm_vector": (rows * width,), "rms_norm_strided": (rows, width, stride)}
        shapes = dict.fromkeys(["x", "y", "dx", "dy"], whole.get(self.op, self.shape))
        shapes["inv_rms"] = (rows, stride)
        other = {"threshold_u8": np.dtype(np.int8), "cast": DTYPES[CAST_TO[self.dtype]]}
        dtypes = {"y": other.get(self.op, DTYPES[self.dtype]), "inv_rms": FP32}
        return {
            name: (shapes.get(name, (width,)), dtypes.get(name, DTYPES[self.dtype]))
            for name in OPS[self.op].arguments.split()
            if name not in SCALARS
        }

    @property
    def traffic(self) -> int:
        """The bytes that the op must read plus those that it must write."""
        return sum(
            math.prod(shape) * dtype.itemsize * (1 + (name == OPS[self.op].updated))
            for name, (shape, dtype) in self.arrays.items()
        )

    @property
    def drifts(self) -> bool:
        """Whether repeats would overflow. axpby converges, and a repeated += bias stalls."""
        return self.op in ("mul_inplace", "div_inplace", "rms_norm_backward")

    def arguments(self, steady: bool = False) -> Arguments:
        """Fresh arguments, the same in every process. `steady` ones survive endless repeats."""
        values: Arguments = dict(SCALARS)
        for name, (shape, dtype) in self.arrays.items():
            if name in OPS[self.op].written.split():
                values[name] = aligned(shape, dtype)
                values[name].fill(7 if dtype == np.int8 else np.nan)
            elif steady and name == "x" and self.drifts and "dy" not in self.arrays:
                values[name] = tiled(np.sign(pool(name, FP32)).astype(dtype), shape)
            else:
                values[name] = tiled(pool(name, dtype), shape)
        if steady and "dy" in values:
            # Pairs of rows cancel in dgamma.
            x, dy, half = values["x"], values["dy"], self.shape[0] // 2
            x[half : 2 * half] = x[:half]
            dy[half : 2 * half] = tiled(-pool("dy", dy.dtype), dy[:half].shape)
        return {name: values[name] for name in OPS[self.op].arguments.split()}

    def port_arguments(self, arguments: Arguments) -> list[Any]:
        """The arguments as a kernel port takes them."""
        return [*arguments.values(), *[FP32] * (self.op == "rms_norm_strided")]


@lru_cache
def pool(name: str, dtype: np.dtype[Any]) -> Array:
    """Magnitudes from 1 to 4, of either sign: far from zero, and with an RMS far from 1."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    values: Array = rng.uniform(1, 4, PERIOD) * rng.choice([-1, 1], PERIOD)
    return values.astype(dtype)


def tiled(values: Array, shape: tuple[int, ...]) -> Array:
    array = aligned(shape, values.dtype)
    for start in range(0, array.size, values.size):
        array.reshape(-1)[start : start + values.size] = values[: array.size - start]
    return array
