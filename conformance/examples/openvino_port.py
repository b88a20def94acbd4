"""OpenVINO's CPU plugin, on graphs of a few nodes in the storage dtype.

By default the plugin runs an FP32 graph in BF16 where the CPU has AVX512-BF16. This port sets the
execution mode ACCURACY, in which a node keeps the graph's dtype if the CPU has arithmetic for it,
and is otherwise FP32. So with no FP16 arithmetic, an FP16 graph rounds only at its end.

Data are parameters, with dynamic shapes. Clamp's bounds, eps and the weights of the fused kernels
must be constants, so those ops compile for most calls. With no KV cache, attention runs as a fused
subgraph, and not as the kernel that a stateful language model gets.

OpenVINO does not promise this contract, so a failed clause is a difference, not a verdict on it.
"""

import os
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # Otherwise the import sends Intel a usage event.

import openvino as ov
from openvino import opset16 as ops

Array = NDArray[Any]
Node = Any
Graph = Callable[..., Node]
Signature = tuple[str, tuple[int, ...]]

CONVENTIONS = {
    "attention": ["top_left", "round_scores"],
    "quantize_fp8": ["reciprocal_scale", "no_saturation"],
}

TYPES = {
    "float64": ov.Type.f64,
    "float32": ov.Type.f32,
    "float16": ov.Type.f16,
    "bfloat16": ov.Type.bf16,
    "float8_e4m3fn": ov.Type.f8e4m3,
    "float8_e5m2": ov.Type.f8e5m2,
    "int64": ov.Type.i64,
    "int8": ov.Type.i8,
}
REQUESTS: dict[bytes, Any] = {}
CORE = ov.Core()
# Many compiled models are kept, and with one thread none of them has workers that spin.
CORE.set_property("CPU", {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_NUM_THREADS": 1})


def convert(node: Node, dtype: Any) -> Node:
    return node if node.get_element_type() == dtype else ops.convert(node, dtype)


def tensor(a: Array) -> Any:
    """A copy. OpenVINO shows BF16 and FP8 data to NumPy as another dtype of the same size."""
    copy = ov.Tensor(TYPES[a.dtype.name], list(a.shape))
    copy.data.view(a.dtype)[...] = a
    return copy


def constant(a: Array) -> Node:
    return ov.op.Constant(tensor(a))


def compile_graph(
    graph: Graph, inputs: Sequence[Signature | None], outputs: list[str], config: dict[str, Any]
) -> Any:
    parameters = [each and ops.parameter(list(each[1]), TYPES[each[0]]) for each in inputs]
    nodes = graph(*parameters)
    pairs = zip(nodes if isinstance(nodes, tuple) else (nodes,), outputs, strict=False)
    results = [convert(node, TYPES[dtype]) for node, dtype in pairs]
    model = ov.Model(results, [each for each in parameters if each is not None])
    return CORE.compile_model(model, "CPU", config).create_infer_request()


def run(
    graph: Graph,
    inputs: Sequence[Array | None],
    outputs: list[Array],
    fused: bool = False,
    **constants: Any,
) -> None:
    """Evaluate graph(*inputs, **constants) into the outputs, converted to their dtypes.

    Shapes are left open, so one compilation serves them all. A `fused` graph is a pattern in FP32
    for which the plugin has a kernel. As in a model, its last axis is fixed, and the inference
    precision gives the kernel its dtype.
    """

    def signature(a: Array) -> Signature:
        fixed = a.shape[-1:] if fused and a.ndim > 1 else ()
        return a.dtype.name, (-1,) * (a.ndim - len(fixed)) + fixed

    signatures = [None if a is None else signature(a) for a in inputs]
    dtypes = [out.dtype.name for out in outputs]
    key = pickle.dumps((graph.__qualname__, signatures, dtypes, constants))
    if key not in REQUESTS:
        if len(REQUESTS) == 16:
            REQUESTS.clear()
        config = {"INFERENCE_PRECISION_HINT": TYPES[dtypes[0]]} if fused else {}
        REQUESTS[key] = compile_graph(partial(graph, **constants), signatures, dtypes, config)
    request = REQUESTS[key]
    request.set_input_tensors(dict(enumerate(tensor(a) for a in inputs if a is not None)))
    request.infer(share_outputs=True)
    for out, result in zip(outputs, request.output_tensors, strict=True):
        out[...] = result.data.view(out.dtype).reshape(out.shape)


def scalar(value: float) -> Array:
    return np.array(value, np.float32)


def like(node: Node, other: Node) -> Node:
    """The operands of a node share one dtype, so a scalar must take the tensor's."""
    return ops.convert_like(node, other)


def widen(node: Node) -> Node:
    return convert(node, ov.Type.f32)


def inverse_rms(x: Node, eps: Node | Array, axis: int) -> Node:
    mean_square = ops.reduce_mean(ops.power(x, scalar(2)), [axis], keep_dims=True)
    return ops.power(ops.sqrt(mean_square + eps), scalar(-1))


def rms_norm(x: Node, gamma: Array, eps: float) -> Node:
    """OpenVINO has no such operator. With constant gamma and eps this becomes its RMS kernel."""
    x = widen(x)
    return x * inverse_rms(x, scalar(eps), -1) * widen(constant(gamma))


def normalise(x: Node, gain: Node, bias: Node | None, eps: Node, axis: int) -> tuple[Node, Node]:
    """y and r, for what the RMS kernel does not take: a vector, or an axis that is not the last."""
    x = widen(x)
    r = inverse_rms(x, eps, axis)
    scaled = x * r * widen(gain)
    return scaled if bias is None else scaled + widen(bias), r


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
    run(rms_norm, [x], [y], fused=True, gamma=gamma, eps=eps)


def rms_norm_backward(
    x: Array, gamma: Array, dy: Array, eps: float, dx: Array, dgamma: Array
) -> None:
    def graph(*inputs: Node) -> Node:  # OpenVINO has no gradients, so this is the formula.
        x, gamma, dy, dgamma, eps = map(widen, inputs)
        r, scaled = inverse_rms(x, eps, 1), gamma * dy
        mean = ops.reduce_mean(x * scaled, [1], keep_dims=True)
        return r * (scaled - x * (r * r * mean)), dgamma + ops.reduce_sum(dy * x * r, [0])

    if x.size:  # Even adding an empty sum would change dgamma: −0 + 0 is +0.
        run(graph, [x, gamma, dy, dgamma, scalar(eps)], [dx, dgamma])


def rms_norm_vector(x: Array, gamma: float, beta: float, eps: float, y: Array) -> None:
    run(normalise, [x, scalar(gamma), scalar(beta), scalar(eps)], [y], axis=0)


def rms_norm_strided(
    x: Array,
    scale: Array,
    bias: Array | None,
    eps: float,
    y: Array,
    inv_rms: Array | None,
    compute: DTypeLike,
) -> None:
    if np.dtype(compute) == np.float64:
        raise NotImplementedError("the CPU plugin would compute FP64 in FP32")
    if x.size:
        inputs = [x, scale[:, None], None if bias is None else bias[:, None], scalar(eps)]
        run(normalise, inputs, [y] if inv_rms is None else [y, inv_rms], axis=1)


def softmax(x: Array, y: Array) -> None:
    run(ops.softmax, [x], [y], axis=1)


def log_softmax(x: Array, y: Array) -> None:
    run(ops.log_softmax, [x], [y], axis=1)


def layer_norm(x: Array, gamma: Array, beta: Array, eps: float, y: Array) -> None:
    def graph(x: Node, gamma: Node, beta: Node, eps: float) -> Node:
        return ops.mvn(x, [1], True, eps, "inside_sqrt") * gamma + beta

    run(graph, [x, gamma, beta], [y], eps=eps)


def add_rms_norm(x: Array, residual: Array, gamma: Array, eps: float, y: Array) -> None:
    def graph(x: Node, residual: Node, gamma: Array, eps: float) -> Node:
        total = x + residual
        return total, rms_norm(total, gamma, eps)

    run(graph, [x, residual], [residual, y], fused=True, gamma=gamma, eps=eps)


def gelu(x: Array, y: Array) -> None:
    run(ops.gelu, [x], [y], approximation_mode="erf")


def gelu_tanh(x: Array, y: Array) -> None:
    run(ops.gelu, [x], [y], approximation_mode="tanh")


def silu_and_mul(gate: Array, up: Array, y: Array) -> None:
    run(lambda gate, up: ops.swish(gate, like(scalar(1), gate)) * up, [gate, up], [y])


def rope_by_halves(x: Node, cos: Node, sin: Node, half: int) -> Node:
    """Llama's form, which the plugin fuses into its RoPE kernel."""
    x, rest = ops.variadic_split(widen(x), 3, [2 * half, -1]).outputs()
    a, b = ops.variadic_split(x, 3, [half, half]).outputs()
    partner = ops.concat([ops.multiply(b, scalar(-1)), a], -1)
    cos, sin = (ops.unsqueeze(ops.concat([table, table], -1), 2) for table in (cos, sin))
    return ops.concat([ops.multiply(x, cos) + partner * sin, rest], -1)


def rope_by_neighbours(x: Node, cos: Node, sin: Node, half: int) -> Node:
    """GPT-J's form, which it fuses only if some of the head is not rotated."""
    x, rest = ops.variadic_split(widen(x), 3, [2 * half, -1]).outputs()
    a, b = (ops.slice(x, [start], [2**31 - 1], [2], [3]) for start in (0, 1))
    partner = ops.concat([ops.unsqueeze(b * scalar(-1), -1), ops.unsqueeze(a, -1)], -1)
    partner = ops.reshape(partner, [0, 0, 0, 2 * half], special_zero=True)
    tables = ops.variadic_split(ops.concat([sin, cos], -1), -1, [half, -1]).outputs()
    pair = np.arange(half, dtype=np.int32).repeat(2)
    sin, cos = (ops.gather(ops.unsqueeze(table, 2), pair, 3) for table in tables)
    return ops.concat([ops.multiply(x, cos) + partner * sin, rest], -1)


def rope(x: Array, cos: Array, sin: Array, positions: Array, interleaved: bool, y: Array) -> None:
    def graph(x: Node, cos: Node, sin: Node, positions: Node, half: int, interleaved: bool) -> Node:
        rotate = rope_by_neighbours if interleaved else rope_by_halves
        return rotate(x, ops.gather(cos, positions, 0), ops.gather(sin, positions, 0), half)

    if x.size:  # Each token is a sequence of its own.
        inputs = [x[:, None], cos[:, None], sin[:, None], positions]
        run(graph, inputs, [y], fused=True, half=cos.shape[1], interleaved=interleaved)


def linear(x: Array, weight: Array, bias: Array | None, y: Array) -> None:
    def graph(x: Node, weight: Array, bias: Array | None) -> Node:
        # With constant weights and bias, this becomes one FullyConnected kernel.
        product = ops.matmul(x, constant(weight), transpose_a=False, transpose_b=True)
        return product if bias is None else product + constant(bias)

    if x.size and y.size:  # After a product with no columns, the plugin can crash in a later call.
        run(graph, [x], [y], weight=weight, bias=bias)


def attention(
    q: Array, k: Array, v: Array, mask: Array | None, scale: float, causal: bool, y: Array
) -> None:
    def graph(q: Node, k: Node, v: Node, mask: Node | None, scale: Node, causal: bool) -> Node:
        return ops.scaled_dot_product_attention(q, k, v, mask, like(scale, q), causal)

    if q.size == 0:
        return
    if causal and mask is not None:  # OpenVINO takes one or the other
        hidden = np.triu(np.ones(mask.shape, bool), 1)
        mask, causal = np.where(hidden, mask.dtype.type(-np.inf), mask), False
    # The heads of a group get its keys and values by broadcasting.
    grouped = q.reshape(len(k), -1, *q.shape[1:])
    run(graph, [grouped, k[:, None], v[:, None], mask, scalar(scale)], [y], causal=causal)


def quantize_fp8(x: Array, scale: float, y: Array) -> None:
    run(lambda x, scale: widen(x) / scale, [x, scalar(scale)], [y])
