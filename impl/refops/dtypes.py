"""The element types, and the names under which the kernels speak of arrays."""

from collections.abc import Collection
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Array  # rows × D
Vector: TypeAlias = Array  # D

FP64: DType = np.dtype(np.float64)
FP32: DType = np.dtype(np.float32)
FP16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
INT8: DType = np.dtype(np.int8)
INT64: DType = np.dtype(np.int64)  # of indices

FLOATS = frozenset({FP32, FP16, BF16})
FLOATS_AND_FP64 = FLOATS | {FP64}
FLOATS_AND_INT8 = FLOATS | {INT8}
FP8 = frozenset({E4M3, E5M2})
COMPUTE = frozenset({FP32, FP64})


def require(supported: Collection[DType], *dtypes: DType) -> None:
    """Decline, in the way a kernel port does, unless all the dtypes are supported."""
    for dtype in dtypes:
        if dtype not in supported:
            raise NotImplementedError(f"no kernel for dtype {dtype}")
