"""ONNX Runtime's CPU operators, in graphs of a few nodes in the storage dtype.

Most operators have no FP16 kernel on x86. ONNX Runtime then casts to FP32 around each run of such
nodes, so that only its end rounds. `Softmax`, `LogSoftmax` and `Gelu` it first expands into simpler
operators. It adds no casts for BF16, which is unsupported wherever a kernel is missing.

ONNX does not promise this contract, so a failed clause is a difference, not a verdict on it.
"""

from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import DTypeLike, NDArray
from onnx.helper import np_dtype_to_tensor_dtype as onnx_type
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

Array = NDArray[Any]

# The FP16 `Attention` kernel stores its scores in FP16.
CONVENTIONS = {"attention": ["top_left", "round_scores"]}


@lru_cache(maxsize=64)
def session(
    nodes: str, inputs: tuple[tuple[str, int], ...], outputs: tuple[str, ...]
) -> ort.InferenceSession:
    """A session for nodes in ONNX's text syntax. Shapes are left open, so one serves them all."""
    graph = onnx.helper.make_graph(
        onnx.parser.parse_graph(f"op () => () {{ {nodes} }}").node,
        "op",
        [onnx.helper.make_tensor_value_info(name, dtype, None) for name, dtype in inputs],
        [onnx.helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    opsets = [onnx.helper.make_opsetid("", 24), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=12)
    options = ort.SessionOptions()
    # Every cached session has its own threads, which would spin while the others work.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except NoKernel as error:
        raise NotImplementedError(str(error)) from error


def run(nodes: str, outputs: Array | dict[str, Array], **inputs: Array | float | None) -> None:
    """Evaluate the nodes into the outputs. A single one is called `out`.

    A Python float takes the first input's dtype, as ONNX wants of an operator's operands.
    """
    outputs = outputs if isinstance(outputs, dict) else {"out": outputs}
    dtype = np.asarray(next(iter(inputs.values()))).dtype
    with np.errstate(over="ignore"):
        arrays = {
            name: np.asarray(value, dtype) if isinstance(value, float) else value
            for name, value in inputs.items()
            if value is not None
        }
    types = tuple((name, onnx_type(a.dtype)) for name, a in arrays.items())
    graph = session(nodes, types, tuple(outputs))
    # ONNX Runtime does not allow an output to share memory with an input.
    results = {name: out.copy() for name, out in outputs.items()}
    # Bound by address, because `run` does not take BF16 arrays.
    binding = graph.io_binding()
    for bind, named in (binding.bind_input, arrays), (binding.bind_output, results):
        for name, a in named.items():
            bind(name, "cpu", 0, onnx_type(a.dtype), a.shape, a.ctypes.data)
    graph.run_with_iobinding(binding)
    for name, out in outputs.items():
        out[...] = results[name]


def cast_to(dtype: DTypeLike) -> str:
    return f"Cast <to = {onnx_type(np.dtype(dtype))}>"


def epsilon(eps: float) -> str:
    return f"<epsilon = {eps:.17e}>"


def inverse_rms(x: str) -> str:
    """Nodes for r along axis 1 of a value, given `eps`."""
    return f"""axis = Constant <value_ints = [1]> ()
        squares = Mul({x}, {x})  mean = ReduceMean(squares, axis)
        padded = Add(mean, eps)  rms = Sqrt(padded)  r = Reciprocal(rms)"""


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
    run(f"out = {cast_to(dst.dtype)} (src)", dst, src=src)


def add_row_bias_inplace(y: Array, bias: Array) -> None:
    run("out = Add(y, bias)", y, y=y, bias=bias)


def modulate(x: Array, scale: Array, shift: Array, y: Array) -> None:
    nodes = "gain = Add(one, scale)  scaled = Mul(x, gain)  out = Add(scaled, shift)"
    run(nodes, y, x=x, scale=scale, shift=shift, one=1.0)


def broadcast_mul(x: Array, v: Array, y: Array) -> None:
    run("out = Mul(x, v)", y, x=x, v=v)


def rms_norm_forward(x: Array, gamma: Array, eps: float, y: Array) -> None:
    # Only ONNX Runtime's own name for this operator has a BF16 kernel.
    name = "SimplifiedLayerNormalization" if x.dtype == ml_dtypes.bfloat16 else "RMSNormalization"
    run(f"out = {name} {epsilon(eps)} (x, gamma)", y, x=x, gamma=gamma)


def rms_norm_backward(
    x: Array, gamma: Array, dy: Array, eps: float, dx: Array, dgamma: Array
) -> None:
    if x.size == 0:
        return  # Even adding a zero gradient would change dgamma: −0 + 0 is +0.
    # There is no operator for this gradient. A model would work it out in FP32.
    wide, narrow = cast_to(np.float32), cast_to(x.dtype)
    nodes = f"""x32 = {wide} (x)  gamma32 = {wide} (gamma)  dy32 = {wide} (dy)
        old = {wide} (dgamma)  {inverse_rms("x32")}
        unit = Mul(x32, r)  scaled = Mul(dy32, gamma32)
        products = Mul(scaled, unit)  overlap = ReduceMean(products, axis)
        along = Mul(unit, overlap)  across = Sub(scaled, along)  dx32 = Mul(across, r)
        rows = Constant <value_ints = [0]> ()  terms = Mul(dy32, unit)
        step = ReduceSum <keepdims = 0> (terms, rows)  new = Add(old, step)
        dx = {narrow} (dx32)  total = {narrow} (new)"""
    outputs = {"dx": dx, "total": dgamma}
    run(nodes, outputs, x=x, gamma=gamma, dy=dy, dgamma=dgamma, eps=np.array(eps, np.float32))


def rms_norm_vector(x: Array, gamma: float, beta: float, eps: float, y: Array) -> None:
    nodes = f"scaled = RMSNormalization {epsilon(eps)} (x, gamma)  out = Add(scaled, beta)"
    run(nodes, y, x=x, gamma=gamma, beta=beta)


def rms_norm_strided(
    x: Array,
    scale: Array,
    bias: Array | None,
    eps: float,
    y: Array,
    inv_rms: Array | None,
    compute: DTypeLike,
) -> None:
    if x.size == 0:
        return
    # The fused operators normalise only the last axes, and have no r in FP64.
    wide = cast_to(compute)
    nodes = f"""values = {wide} (x)  gain = {wide} (scale)
        {inverse_rms("values")}  unit = Mul(values, r)  scaled = Mul(unit, gain)"""
    if bias is None:
        nodes += f" out = {cast_to(y.dtype)} (scaled)"
    else:
        nodes += (
            f" offset = {wide} (bias)  sum = Add(scaled, offset)  out = {cast_to(y.dtype)} (sum)"
        )
        bias = bias[:, None]
    outputs = {"out": y} if inv_rms is None else {"out": y, "r": inv_rms[:, None]}
    run(nodes, outputs, x=x, scale=scale[:, None], bias=bias, eps=np.array(eps, compute))


def softmax(x: Array, y: Array) -> None:
    run("out = Softmax(x)", y, x=x)


def log_softmax(x: Array, y: Array) -> None:
    run("out = LogSoftmax(x)", y, x=x)


def layer_norm(x: Array, gamma: Array, beta: Array, eps: float, y: Array) -> None:
    run(f"out = LayerNormalization {epsilon(eps)} (x, gamma, beta)", y, x=x, gamma=gamma, beta=beta)


def add_rms_norm(x: Array, residual: Array, gamma: Array, eps: float, y: Array) -> None:
    operator = f"com.microsoft.SkipSimplifiedLayerNormalization {epsilon(eps)}"
    nodes = f'out, "", "", sum = {operator} (x, residual, gamma)'
    run(nodes, {"out": y, "sum": residual}, x=x, residual=residual, gamma=gamma)


def gelu(x: Array, y: Array) -> None:
    run("out = Gelu(x)", y, x=x)


def gelu_tanh(x: Array, y: Array) -> None:
    run('out = Gelu <approximate = "tanh"> (x)', y, x=x)


def silu_and_mul(gate: Array, up: Array, y: Array) -> None:
    # In FP32 the optimiser fuses the first two nodes into QuickGelu.
    nodes = "share = Sigmoid(gate)  silu = Mul(gate, share)  out = Mul(silu, up)"
    run(nodes, y, gate=gate, up=up)


def rope(x: Array, cos: Array, sin: Array, positions: Array, interleaved: bool, y: Array) -> None:
    # The operator wants tables of x's dtype. Each token is a sequence of its own in the batch.
    pairing = f"<interleaved = {interleaved:d}, rotary_embedding_dim = {2 * cos.shape[1]}>"
    nodes = f"""c = {cast_to(x.dtype)} (cos)  s = {cast_to(x.dtype)} (sin)
        out = RotaryEmbedding {pairing} (x, c, s, ids)"""
    ids = positions.astype(np.int64)[:, None]
    run(nodes, y[:, :, None], x=x[:, :, None], cos=cos, sin=sin, ids=ids)


def linear(x: Array, weight: Array, bias: Array | None, y: Array) -> None:
    operands = "x, weight" if bias is None else "x, weight, bias"
    run(f"out = Gemm <transB = 1> ({operands})", y, x=x, weight=weight, bias=bias)


def attention(
    q: Array, k: Array, v: Array, mask: Array | None, scale: float, causal: bool, y: Array
) -> None:
    operands = "q, k, v" if mask is None else "q, k, v, mask"
    nodes = f"out = Attention <scale = {scale:.17e}, is_causal = {causal:d}> ({operands})"
    run(nodes, y[None], q=q[None], k=k[None], v=v[None], mask=mask)


def quantize_fp8(x: Array, scale: float, y: Array) -> None:
    nodes = f"out = QuantizeLinear <output_dtype = {onnx_type(y.dtype)}> (x, scale)"
    run(nodes, y, x=x, scale=np.array(scale, np.float32))
