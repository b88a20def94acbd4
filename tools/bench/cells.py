"""What is timed: the ops, dtypes and shapes, and each cell's arguments."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opconform.cli.bench import shapes
from opconform.cli.bench.traffic import traffic
from opconform.ops import OPS
from opconform.ports.timing import aligned
from opconform.spec import Arg, Op
from opconform.spec.arguments import spelled

Array = NDArray[Any]
Arguments = dict[str, Any]

# Exact in every dtype, so that a peer which rounds its scalars computes the same thing.
SCALARS = {"lo": -2.0, "hi": 3.0, "a": 0.75, "b": 0.5, "t": 1.5, "gamma": 1.5, "beta": 0.25}
# This scale keeps attention's scores near 1, and FP8's quotients within its range.
SCALARS |= {"eps": 2.0**-20, "scale": 3 / 256}
PRODUCTS = ("linear", "attention")
FP32 = np.dtype(np.float32)
DTYPES = {"fp32": FP32, "fp16": np.dtype(np.float16), "bf16": np.dtype(ml_dtypes.bfloat16)}
CAST_TO = {"fp32": "bf16", "bf16": "fp16", "fp16": "fp32"}
E4M3 = np.dtype(ml_dtypes.float8_e4m3fn)
E4M3_MAX = 448.0
PERIOD = 262_139  # Prime, so no row width lines up with it.


@dataclass(frozen=True)
class Cell:
    op: str
    dtype: str
    shape: tuple[int, ...]
    device: str = "cpu"

    @property
    def spec(self) -> Op:
        return OPS[self.op]

    @property
    def sizes(self) -> dict[str, int]:
        return shapes.sizes(self.spec, self.shape)

    @property
    def shape_name(self) -> str:
        names = {shape: name for name, shape in shapes.named(self.spec).items()}
        return names.get(self.shape, spelled(self.shape))

    @property
    def outputs(self) -> list[str]:
        return [arg.name for arg in self.spec.outputs]

    @property
    def scalars(self) -> Arguments:
        values: Arguments = SCALARS | {"causal": True}
        if self.op == "rope":  # GPT-J interleaves a part of each head, and Llama splits the whole.
            values["interleaved"] = 2 * self.sizes["H"] < self.sizes["D"]
        return {arg.name: values[arg.name] for arg in self.spec.scalars}

    def dtype_of(self, arg: Arg) -> np.dtype[Any]:
        if not isinstance(arg.typed, int):
            return np.dtype(arg.typed.dtype)
        if arg.name == "inv_rms":
            return FP32
        converted: dict[str, np.dtype[Any]] = {
            "cast": DTYPES[CAST_TO[self.dtype]],
            "quantize_fp8": E4M3,
        }
        found: np.dtype[Any] = DTYPES[self.dtype]
        return converted.get(self.op, found) if arg.typed else found

    @property
    def arrays(self) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
        """Each array argument's shape and dtype."""
        return {
            arg.name: (tuple(self.sizes[axis] for axis in arg.axes), self.dtype_of(arg))
            for arg in self.spec.arrays
            if arg.name != "mask"
        }

    @property
    def traffic(self) -> int:
        """The bytes that the op must read plus those that it must write."""
        itemsizes = {name: dtype.itemsize for name, (_, dtype) in self.arrays.items()}
        return traffic(self.spec, self.sizes, itemsizes)

    @property
    def drifts(self) -> bool:
        """Whether repeats would overflow. axpby converges, and a repeated += bias stalls."""
        return self.op in ("mul_inplace", "div_inplace", "rms_norm_backward")

    def arguments(self, steady: bool = False) -> Arguments:
        """Fresh arguments, the same in every process. `steady` ones survive endless repeats."""
        values = self.scalars
        for name, (shape, dtype) in self.arrays.items():
            if axis := self.spec.arg[name].indexes:  # The latest positions, in order.
                values[name] = np.arange(-shape[0], 0, dtype=dtype) % self.sizes[axis]
            elif self.spec.arg[name].role == "out":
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
        return {arg.name: values.get(arg.name) for arg in self.spec.args if arg.role != "dtype"}

    def port_arguments(self, arguments: Arguments) -> list[Any]:
        """The arguments as a kernel port takes them."""
        compute = [FP32] if self.op == "rms_norm_strided" else []
        return [*arguments.values(), *compute]

    def causal_mask(self, folded: bool) -> Array | None:
        """What to add to attention's scores, for a peer whose `causal` starts at the top left.

        With `folded`, the queries of all the heads of a group are those of one head.
        """
        heads, queries, _, groups, keys = self.shape
        if queries == 1 or (queries == keys and not folded):
            return None
        mask = np.where(np.tri(queries, keys, keys - queries, bool), 0, -np.inf)
        return np.tile(mask, (heads // groups if folded else 1, 1)).astype(DTYPES[self.dtype])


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
