"""One legal call of each op's kernel, written apart from the prototypes."""

import numpy as np

from refops.dtypes import E4M3, FP32, INT8, INT64

M, V = (2, 4), (4,)
# Each op's arguments: an array's shape, or a plain value.
CALLS = {
    "clamp": {"y": M, "lo": 2.0, "hi": 5.0},
    "mul_inplace": {"y": M, "x": M},
    "div_inplace": {"y": M, "x": M},
    "axpby_inplace": {"y": M, "x": M, "a": 2.0, "b": 3.0},
    "threshold_u8": {"x": M, "t": 2.0, "y": M},
    "cast": {"src": M, "dst": M},
    "add_row_bias_inplace": {"y": M, "bias": V},
    "modulate": {"x": M, "scale": V, "shift": V, "y": M},
    "broadcast_mul": {"x": M, "v": V, "y": M},
    "rms_norm_forward": {"x": M, "gamma": V, "eps": 0.5, "y": M},
    "rms_norm_backward": {"x": M, "gamma": V, "dy": M, "eps": 0.5, "dx": M, "dgamma": V},
    "rms_norm_vector": {"x": V, "gamma": 2.0, "beta": 3.0, "eps": 0.5, "y": V},
    "rms_norm_strided": {
        "x": (2, 4, 3),
        "scale": V,
        "bias": V,
        "eps": 0.5,
        "y": (2, 4, 3),
        "inv_rms": (2, 3),
        "compute": FP32,
    },
    "softmax": {"x": M, "y": M},
    "log_softmax": {"x": M, "y": M},
    "layer_norm": {"x": M, "gamma": V, "beta": V, "eps": 0.5, "y": M},
    "add_rms_norm": {"x": M, "residual": M, "gamma": V, "eps": 0.5, "y": M},
    "gelu": {"x": M, "y": M},
    "gelu_tanh": {"x": M, "y": M},
    "silu_and_mul": {"gate": M, "up": M, "y": M},
    "rope": {
        "x": (2, 3, 4),
        "cos": (3, 2),
        "sin": (3, 2),
        "positions": (2,),
        "interleaved": False,
        "y": (2, 3, 4),
    },
    "linear": {"x": M, "weight": (3, 4), "bias": (3,), "y": (2, 3)},
    "attention": {
        "q": (2, 3, 4),
        "k": (2, 2, 4),
        "v": (2, 2, 4),
        "mask": (3, 2),
        "scale": 0.5,
        "causal": True,
        "y": (2, 3, 4),
    },
    "quantize_fp8": {"x": M, "scale": 0.5, "y": M},
}
DTYPES = {("threshold_u8", "y"): INT8, ("quantize_fp8", "y"): E4M3, ("rope", "positions"): INT64}
WRITTEN = {"y", "dst", "dx", "dgamma", "inv_rms", "residual"}


def ramp(shape, dtype=FP32):
    return np.arange(1, 1 + np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def arguments(op):
    return {
        name: ramp(v, DTYPES.get((op, name), FP32)) if isinstance(v, tuple) else v
        for name, v in CALLS[op].items()
    }
