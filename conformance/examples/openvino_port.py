"""OpenVINO's CPU plugin, on graphs of a few nodes in the storage dtype.

By default the plugin runs an FP32 graph in BF16 where the CPU has AVX512-BF16. This port sets the
execution mode ACCURACY, in which a node keeps the graph's dtype if the CPU has kernels for it, and
is otherwise FP32. Every array is a parameter, so `linear` runs as MatMul, and not as the
FullyConnected that constant weights would give.

OpenVINO does not promise this contract, so a failed clause is a difference, not a verdict on it.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # Otherwise the import sends Intel a usage event.

import openvino as ov
from openvino import opset16 as ops

Array = NDArray[Any]
Node = Any
Graph = Callable[..., Node]
Signature = tuple[str, tuple[int, ...]]

CONVENTIONS = {"attention": ["top_left"]}

TYPES = {
    "float64": ov.Type.f64,
    "float32": ov.Type.f32,
    "float16": ov.Type.f16,
    "bfloat16": ov.Type.bf16,
    "float8_e4m3fn": ov.Type.f8e4m3,
    "float8_e5m2": ov.Type.f8e5m2,
    "int32": ov.Type.i32,
    "int8": ov.Type.i8,
    "uint8": ov.Type.u8,
}
REQUESTS: dict[object, Any] = {}
CORE = ov.Core()
CORE.set_property("CPU", {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_NUM_THREADS": 1})


def convert(node: Node, dtype: Any) -> Node:
    return node if node.get_element_type() == dtype else ops.convert(node, dtype)


def compile_graph(
    graph: Graph, inputs: list[Signature | None], outputs: list[Array], attributes: dict[str, Any]
) -> Any:
    parameters = [each and ops.parameter(list(each[1]), TYPES[each[0]]) for each in inputs]
    nodes = graph(*parameters, **attributes)
    pairs = zip(nodes if isinstance(nodes, tuple) else (nodes,), outputs, strict=False)
    results = [convert(node, TYPES[out.dtype.name]) for node, out in pairs]
    model = ov.Model(results, [each for each in parameters if each is not None])
    return CORE.compile_model(model, "CPU").create_infer_request()


def run(
    graph: Graph,
    inputs: Sequence[Array | None],
    outputs: list[Array],
    fixed_width: bool = False,
    **attributes: Any,
) -> None:
    """Evaluate graph(*inputs, **attributes) into the outputs, converted to their dtypes.

    Shapes are left open, so one compilation serves them all. But the plugin fuses some patterns
    only if the last axis is fixed, as it is in a model.
    """

    def signature(a: Array) -> Signature:
        fixed = a.shape[-1:] if fixed_width and a.dtype.kind != "i" else ()
        return a.dtype.name, (-1,) * (a.ndim - len(fixed)) + fixed

    signatures = [None if a is None else signature(a) for a in inputs]
    # Attributes are compared as text, which tells −0 from +0.
    key = graph.__qualname__, *signatures, *(out.dtype for out in outputs), repr(attributes)
    request = REQUESTS.pop(key, None) or compile_graph(graph, signatures, outputs, attributes)
    REQUESTS[key] = request
    if len(REQUESTS) > 64:
        del REQUESTS[next(iter(REQUESTS))]  # the least recently used
    # OpenVINO shows BF16 and FP8 data to NumPy as another dtype of the same size.
    for index, a in enumerate(a for a in inputs if a is not None):
        tensor = ov.Tensor(TYPES[a.dtype.name], list(a.shape))
        tensor.data.view(a.dtype)[...] = a
        request.set_input_tensor(index, tensor)
    request.infer(share_outputs=True)
    for out, tensor in zip(outputs, request.output_tensors, strict=True):
        out[...] = tensor.data.view(out.dtype).reshape(out.shape)


def scalar(value: float) -> Array:
    return np.array(value, np.float32)


def like(node: Node, other: Node) -> Node:
    """The operands of a node share one dtype, so a scalar must take the tensor's."""
    return ops.convert_like(node, other)


def widen(node: Node) -> Node:
    return convert(node, ov.Type.f32)


def inverse_rms(x: Node, eps: float) -> Node:
    """OpenVINO has no RMSNorm operator. The plugin fuses x times this into its RMS kernel."""
    mean_square = ops.reduce_mean(ops.power(x, scalar(2)), [-1], keep_dims=True)
    return ops.power(ops.sqrt(mean_square + scalar(eps)), scalar(-1))


def normalise(x: Node, gain: Node, bias: Node | None, eps: float) -> Node:
    """In FP32, as the RMSNorm of a model is written."""
    x = widen(x)
    scaled = x * inverse_rms(x, eps) * widen(gain)
    return scaled if bias is None else scaled + widen(bias)


def clamp(y: Array, lo: float, hi: float) -> None:
    run(ops.clamp, [y], [y], min_value=lo, max_value=hi)


def mul_inplace(y: Array, x: Array) -> None:
    run(ops.multiply, [y, x], [y])


def div_inplace(y: Array, x: Array) -> None:
    run(ops.divide, [y, x], [y])


def axpby_inplace(y: Array, x: Array, a: float, b: float) -> None:
    run(lambda y, x, a, b: like(a, y) * y + like(b, x) * x, [y, x, scalar(a), scalar(b)], [y])


def threshold_u8(x: Array, t: float, y: Array) -> None:
    run(lambda x, t: ops.greater(x, like(t, x)), [x, scalar(t)], [y])


def cast(src: Array, dst: Array) -> None:
    run(lambda src: src, [src], [dst])


def add_row_bias_inplace(y: Array, bias: Array) -> None:
    run(ops.add, [y, bias], [y])


def modulate(x: Array, scale: Array, shift: Array, y: Array) -> None:
    run(lambda x, scale, shift: x * (like(scalar(1), x) + scale) + shift, [x, scale, shift], [y])


def broadcast_mul(x: Array, v: Array, y: Array) -> None:
    run(ops.multiply, [x, v], [y])


def rms_norm_forward(x: Array, gamma: Array, eps: float, y: Array) -> None:
    run(normalise, [x, gamma, None], [y], fixed_width=True, eps=eps)


def rms_norm_backward(
    x: Array, gamma: Array, dy: Array, eps: float, dx: Array, dgamma: Array
) -> None:
    def graph(*inputs: Node) -> Node:  # OpenVINO has no gradients, so this is the formula.
        x, gamma, dy, dgamma, eps = map(widen, inputs)
        r = ops.power(ops.sqrt(ops.reduce_mean(x * x, [1], keep_dims=True) + eps), scalar(-1))
        scaled = gamma * dy
        mean = ops.reduce_mean(x * scaled, [1], keep_dims=True)
        return r * (scaled - x * (r * r * mean)), dgamma + ops.reduce_sum(dy * x * r, [0])

    if x.size:  # Even adding an empty sum would change dgamma: −0 + 0 is +0.
        run(graph, [x, gamma, dy, dgamma, scalar(eps)], [dx, dgamma])


def rms_norm_vector(x: Array, gamma: float, beta: float, eps: float, y: Array) -> None:
    run(normalise, [x[None], scalar(gamma), scalar(beta)], [y], fixed_width=True, eps=eps)


def rms_norm_strided(
    x: Array,
    scale: Array,
    bias: Array | None,
    eps: float,
    y: Array,
    inv_rms: Array | None,
    compute: DTypeLike,
) -> None:
    def graph(x: Node, scale: Node, bias: Node | None, eps: Node) -> Node:
        x = widen(x)  # The RMS kernel takes only the last axis, and does not return r.
        r = ops.power(ops.sqrt(ops.reduce_mean(x * x, [1], keep_dims=True) + eps), scalar(-1))
        scaled = x * r * widen(scale)
        return scaled if bias is None else scaled + widen(bias), r

    if np.dtype(compute) == np.float64:
        raise NotImplementedError("the CPU plugin would compute FP64 in FP32")
    if x.size:
        inputs = [x, scale[:, None], None if bias is None else bias[:, None], scalar(eps)]
        run(graph, inputs, [y] if inv_rms is None else [y, inv_rms])


def softmax(x: Array, y: Array) -> None:
    run(ops.softmax, [x], [y], axis=1)


def log_softmax(x: Array, y: Array) -> None:
    run(ops.log_softmax, [x], [y], axis=1)


def layer_norm(x: Array, gamma: Array, beta: Array, eps: float, y: Array) -> None:
    def graph(x: Node, gamma: Node, beta: Node, eps: float) -> Node:
        return ops.mvn(x, [1], True, eps, "inside_sqrt") * gamma + beta

    run(graph, [x, gamma, beta], [y], eps=eps)


def add_rms_norm(x: Array, residual: Array, gamma: Array, eps: float, y: Array) -> None:
    def graph(x: Node, residual: Node, gamma: Node, eps: float) -> Node:
        total = widen(x) + widen(residual)
        return total, normalise(total, gamma, None, eps)

    run(graph, [x, residual, gamma], [residual, y], fixed_width=True, eps=eps)


def gelu(x: Array, y: Array) -> None:
    run(ops.gelu, [x], [y], approximation_mode="erf")


def gelu_tanh(x: Array, y: Array) -> None:
    run(ops.gelu, [x], [y], approximation_mode="tanh")


def silu_and_mul(gate: Array, up: Array, y: Array) -> None:
    run(lambda gate, up: ops.swish(gate, like(scalar(1), gate)) * up, [gate, up], [y])


def rope(x: Array, cos: Array, sin: Array, positions: Array, interleaved: bool, y: Array) -> None:
    def graph(x: Node, cos: Node, sin: Node, positions: Node, half: int, interleaved: bool) -> Node:
        # These are the forms of Flux and of Llama, which the plugin fuses into its RoPE kernel.
        x, rest = ops.variadic_split(widen(x), 3, [2 * half, -1]).outputs()
        if interleaved:
            a, b = ops.split(ops.reshape(x, [0, 0, 0, half, 2], True), -1, 2).outputs()
            partner = ops.concat([ops.multiply(b, scalar(-1)), a], -1)
            partner = ops.reshape(partner, [0, 0, 0, 2 * half], True)
        else:
            a, b = ops.variadic_split(x, 3, [half, half]).outputs()
            partner = ops.concat([ops.multiply(b, scalar(-1)), a], -1)
        pair = (np.repeat if interleaved else np.tile)(np.arange(half), 2)
        cos, sin = (ops.gather(ops.gather(t, positions, 0), pair, 3) for t in (cos, sin))
        return ops.concat([ops.multiply(x, cos) + partner * sin, rest], -1)

    if x.size:
        inputs = [x[:, :, None], cos[:, None, None], sin[:, None, None], positions]
        run(graph, inputs, [y], fixed_width=True, half=cos.shape[1], interleaved=interleaved)


def linear(x: Array, weight: Array, bias: Array | None, y: Array) -> None:
    def graph(x: Node, weight: Node, bias: Node | None) -> Node:
        product = ops.matmul(x, weight, transpose_a=False, transpose_b=True)
        return product if bias is None else product + bias

    if x.size:
        run(graph, [x, weight, bias], [y])


def attention(
    q: Array, k: Array, v: Array, mask: Array | None, scale: float, causal: bool, y: Array
) -> None:
    def graph(q: Node, k: Node, v: Node, mask: Node | None, scale: Node, causal: bool) -> Node:
        return ops.scaled_dot_product_attention(q, k, v, mask, like(scale, q), causal)

    if q.size == 0:
        return
    if causal and mask is not None:  # OpenVINO takes one or the other
        mask, causal = np.where(np.tri(*mask.shape, dtype=bool), mask, mask.dtype.type("-inf")), False
    # The heads of a group get its keys and values by broadcasting.
    grouped = q.reshape(len(k), -1, *q.shape[1:])
    run(graph, [grouped, k[:, None], v[:, None], mask, scalar(scale)], [y], causal=causal)


def quantize_fp8(x: Array, scale: float, y: Array) -> None:
    def graph(x: Node, scale: Node, greatest: float) -> Node:
        return ops.clamp(widen(x) / scale, -greatest, greatest)

    run(graph, [x, scalar(scale)], [y], greatest=float(ml_dtypes.finfo(y.dtype).max))
