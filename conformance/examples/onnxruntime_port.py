"""ONNX Runtime's CPU operators, in graphs of a few nodes in the storage dtype.

It has no RMSNorm gradient, and its RMSNormalization has no stride, bias or r, so those two ops are
left out. ONNX does not promise this contract, so a failed clause is a difference, not a verdict
on it.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx.helper import np_dtype_to_tensor_dtype as onnx_type
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

Array = NDArray[Any]


@lru_cache(maxsize=64)
def session(nodes: str, inputs: tuple[tuple[str, int], ...]) -> ort.InferenceSession:
    """A session for nodes in ONNX's text syntax. Shapes are left open, so one serves them all."""
    graph = onnx.helper.make_graph(
        onnx.parser.parse_graph(f"op () => () {{ {nodes} }}").node,
        "op",
        [onnx.helper.make_tensor_value_info(name, dtype, None) for name, dtype in inputs],
        [onnx.helper.make_empty_tensor_value_info("out")],
    )
    opset = onnx.helper.make_opsetid("", 23)  # The first with RMSNormalization.
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[opset])
    options = ort.SessionOptions()
    # Every cached session has its own threads, which would spin while the others work.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except NoKernel as error:
        raise NotImplementedError(str(error)) from error


def run(nodes: str, out: Array, **inputs: Array | float) -> None:
    """Evaluate the nodes into `out`. ONNX wants a scalar in the dtype of the tensor beside it."""
    first = np.asarray(next(iter(inputs.values())))
    with np.errstate(over="ignore"):
        arrays = {name: np.asarray(value, first.dtype) for name, value in inputs.items()}
    graph = session(nodes, tuple((name, onnx_type(first.dtype)) for name in arrays))
    # ONNX Runtime does not allow an output to share memory with an input.
    result = np.empty_like(out)
    # Bound by address, because `run` does not take BF16 arrays.
    binding = graph.io_binding()
    for name, a in arrays.items():
        binding.bind_input(name, "cpu", 0, onnx_type(a.dtype), a.shape, a.ctypes.data)
    binding.bind_output("out", "cpu", 0, onnx_type(out.dtype), out.shape, result.ctypes.data)
    graph.run_with_iobinding(binding)
    out[...] = result


def rms_normalization(eps: float) -> str:
    return f"RMSNormalization <epsilon = {eps:.17e}>"


def clamp(y: Array, lo: float, hi: float) -> None:
    run("out = Clip(y, lo, hi)", y, y=y, lo=lo, hi=hi)


def mul_inplace(y: Array, x: Array) -> None:
    run("out = Mul(y, x)", y, y=y, x=x)


def div_inplace(y: Array, x: Array) -> None:
    run("out = Div(y, x)", y, y=y, x=x)


def axpby_inplace(y: Array, x: Array, a: float, b: float) -> None:
    run("ay = Mul(a, y)  bx = Mul(b, x)  out = Add(ay, bx)", y, y=y, x=x, a=a, b=b)


def threshold_u8(x: Array, t: float, y: Array) -> None:
    run("out = Greater(x, t)", y.view(np.bool_), x=x, t=t)


def cast(src: Array, dst: Array) -> None:
    run(f"out = Cast <to = {onnx_type(dst.dtype)}> (src)", dst, src=src)


def add_row_bias_inplace(y: Array, bias: Array) -> None:
    run("out = Add(y, bias)", y, y=y, bias=bias)


def modulate(x: Array, scale: Array, shift: Array, y: Array) -> None:
    nodes = "gain = Add(one, scale)  scaled = Mul(x, gain)  out = Add(scaled, shift)"
    run(nodes, y, x=x, scale=scale, shift=shift, one=1.0)


def broadcast_mul(x: Array, v: Array, y: Array) -> None:
    run("out = Mul(x, v)", y, x=x, v=v)


def rms_norm_forward(x: Array, gamma: Array, eps: float, y: Array) -> None:
    run(f"out = {rms_normalization(eps)} (x, gamma)", y, x=x, gamma=gamma)


def rms_norm_vector(x: Array, gamma: float, beta: float, eps: float, y: Array) -> None:
    nodes = f"scaled = {rms_normalization(eps)} (x, gamma)  out = Add(scaled, beta)"
    run(nodes, y, x=x, gamma=gamma, beta=beta)
