"""ONNX Runtime on the CPU: static shapes, constant scalars, and every array bound by address.

Each graph is tried in the storage dtype and, for 16-bit dtypes, between casts to and from FP32.
"""

import math
import re
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper
from onnx.helper import np_dtype_to_tensor_dtype as onnx_type

from bench.cells import DTYPES, E4M3, FP32, SCALARS, Arguments, Array, Cell
from bench.contenders import Bound, Ways, spellings
from provenance import cores

EPS = f"epsilon = {SCALARS['eps']:.17e}"
INVERSE_RMS = """xx = Mul(x, x)  ms = ReduceMean(xx, axis1)
    v = Add(ms, eps)  s = Sqrt(v)  r = Reciprocal(s)"""
# SimplifiedLayerNormalization is ONNX Runtime's own RMSNorm, which has BF16 and can return r.
FUSED = f"SimplifiedLayerNormalization <{EPS}>"
SCALE = f"scale = {SCALARS['scale']}"
GEMM = "y_out = Gemm <transB = 1> (x, weight, bias)"
ATTENTION = f"y_out = Attention <is_causal = {{causal:d}}, {SCALE}> (q, k, v{{mask}})"


def by_token(array: str, name: str) -> str:
    return f"""{name}_t = Transpose <perm = [0, 2, 1, 3]> ({array})
        {name}_rows = Reshape({name}_t, rows)"""


# An output is named after its argument, with `_out` added.
GRAPHS = {
    "clamp": "y_out = Clip(y, lo, hi)",
    "mul_inplace": "y_out = Mul(y, x)",
    "div_inplace": "y_out = Div(y, x)",
    "axpby_inplace": "ay = Mul(y, a)  bx = Mul(x, b)  y_out = Add(ay, bx)",
    "threshold_u8": "y_out = Greater(x, t)",
    "cast": "dst_out = Identity(src)",
    "add_row_bias_inplace": "y_out = Add(y, bias)",
    "modulate": "g = Add(scale, one)  p = Mul(x, g)  y_out = Add(p, shift)",
    "broadcast_mul": "y_out = Mul(x, v)",
    "rms_norm_forward": f"y_out = {FUSED} (x, gamma)",
    "rms_norm_backward": f"""{INVERSE_RMS}  n = Mul(x, r)  terms = Mul(dy, n)
        step = ReduceSum <keepdims = 0> (terms, axis0)  dgamma_out = Add(dgamma, step)
        w = Mul(terms, gamma)  mean = ReduceMean(w, axis1)  along = Mul(n, mean)
        g = Mul(dy, gamma)  across = Sub(g, along)  dx_out = Mul(across, r)""",
    "rms_norm_vector__fused": f"n = RMSNormalization <{EPS}> (x, gamma)  y_out = Add(n, beta)",
    "rms_norm_vector__formula": """norm = ReduceL2(x)  rms = Div(norm, root_n)  ms = Mul(rms, rms)
        v = Add(ms, eps)  s = Sqrt(v)  g = Div(gamma, s)  p = Mul(x, g)  y_out = Add(p, beta)""",
    "rms_norm_strided__fused": f"""rows = Transpose <perm = [0, 2, 1]> (x)
        n, r = {FUSED} (rows, scale)  shifted = Add(n, bias)
        y_out = Transpose <perm = [0, 2, 1]> (shifted)  inv_rms_out = Squeeze(r, axis2)""",
    "rms_norm_strided__formula": f"""{INVERSE_RMS}  n = Mul(x, r)
        g = Unsqueeze(scale, axis1)  p = Mul(n, g)
        c = Unsqueeze(bias, axis1)  y_out = Add(p, c)  inv_rms_out = Squeeze(r, axis1)""",
    "softmax": "y_out = Softmax(x)",
    "log_softmax": "y_out = LogSoftmax(x)",
    "layer_norm": f"y_out = LayerNormalization <{EPS}> (x, gamma, beta)",
    "add_rms_norm__fused": f"""y_out, "", "", residual_out =
        com.microsoft.SkipSimplifiedLayerNormalization <{EPS}> (x, residual, gamma)""",
    "add_rms_norm__add": f"residual_out = Add(x, residual)  y_out = {FUSED} (residual_out, gamma)",
    "gelu": "y_out = Gelu(x)",
    "gelu_tanh__standard": 'y_out = Gelu <approximate = "tanh"> (x)',
    "gelu_tanh__fast": "y_out = com.microsoft.FastGelu(x)",
    "silu_and_mul": "s = com.microsoft.QuickGelu <alpha = 1.0> (gate)  y_out = Mul(s, up)",
    "rope": """y_out = RotaryEmbedding <interleaved = {interleaved:d}, num_heads = {heads},
        rotary_embedding_dim = {turned}> (x, cos, sin, positions)""",
    "linear__gemm": GEMM,
    "linear__packed": GEMM,
    "attention__grouped": ATTENTION,
    "attention__folded": ATTENTION,
    # It appends the newest keys to a cache, which here is k itself, so they are written over.
    "attention__cached": f"""{by_token("q", "q")}
        k_new = Slice(k, first, last, axis2)  {by_token("k_new", "k")}
        v_new = Slice(v, first, last, axis2)  {by_token("v_new", "v")}
        o, k_out, v_out = com.microsoft.GroupQueryAttention
            <num_heads = {{H}}, kv_num_heads = {{G}}, {SCALE}>
            (q_rows, k_rows, v_rows, k, v, last_key, keys)
        heads = Reshape(o, by_head)  y_out = Transpose <perm = [0, 2, 1, 3]> (heads)""",
    "quantize_fp8": f"y_out = QuantizeLinear <output_dtype = {onnx_type(E4M3)}> (x, scale)",
}
# At stride 1 the last two axes can be normalised together, with no transpose.
UNSTRIDED = f"""g = Unsqueeze(scale, axis1)  c = Unsqueeze(bias, axis1)
    n, r = SimplifiedLayerNormalization <axis = 1, {EPS}> (x, g)
    y_out = Add(n, c)  inv_rms_out = Squeeze(r, axis1)"""

NEVER_CAST = onnx.TensorProto.BOOL, onnx.TensorProto.INT64, onnx_type(E4M3)

ort.set_default_logger_severity(4)  # A graph that fails is reported by its exception.


def ways(cell: Cell) -> Ways:
    graphs = spellings(GRAPHS, cell.op)
    if cell.op == "rms_norm_strided" and cell.shape[2:] in ((), (1,)):
        graphs["fused"] = UNSTRIDED
    return {
        f"{how} in {dtype}": partial(bind, cell, how, nodes, dtype)
        for how, nodes in graphs.items()
        for dtype in dict.fromkeys([cell.dtype, "fp32"])
    }


def element_type(cell: Cell, name: str) -> int:
    dtype = cell.arrays[name][1]
    return onnx_type(np.dtype(np.bool_) if dtype == np.int8 else dtype)


def declared(cell: Cell, how: str, name: str) -> tuple[int, ...]:
    """An array's shape as its operator takes it."""
    shape = cell.arrays[name][0]
    if cell.op == "attention":
        heads = cell.sizes["G"] if how == "folded" else shape[0]
        return (1, heads, shape[0] * shape[1] // heads, shape[2])
    if cell.op == "rope":
        return (1, *shape) if name == "positions" else (1, shape[0], shape[1] * shape[2])
    return shape


def constants(cell: Cell, how: str, dtype: str, arguments: Arguments) -> dict[str, Array]:
    """What a model would hold as initialisers, which ONNX Runtime may pack beforehand."""
    floats: Arguments = {name: [value] for name, value in cell.scalars.items()}
    floats |= {"one": [1], "root_n": [math.prod(cell.shape) ** 0.5]}
    integers = {f"axis{axis}": np.array([axis]) for axis in range(3)}
    held = ["cos", "sin"] if cell.op == "rope" else ["weight", "bias"] if how == "packed" else []
    floats |= {name: arguments[name] for name in held}
    if cell.op == "attention":
        heads, queries, width, _, keys = cell.shape
        if (mask := cell.causal_mask(how == "folded")) is not None:
            floats["mask"] = mask
        integers |= {
            "first": np.array([keys - queries]),
            "last": np.array([keys]),
            "rows": np.array([1, queries, -1]),
            "by_head": np.array([1, queries, heads, width]),
            "last_key": np.array([keys - 1], np.int32),
            "keys": np.array(keys, np.int32),
        }
    return integers | {k: np.asarray(v, FP32).astype(DTYPES[dtype]) for k, v in floats.items()}


def filled(cell: Cell, nodes: str, masked: bool) -> str:
    """With the attributes that depend on the cell."""
    fields = cell.sizes | cell.scalars
    if cell.op == "rope":
        fields["turned"] = 2 * fields["H"]
    if cell.op == "attention":
        fields |= {"causal": not masked and fields["Lq"] > 1, "mask": ", mask" * masked}
    return nodes.format_map(fields)


def model(cell: Cell, how: str, nodes: str, dtype: str, arguments: Arguments) -> onnx.ModelProto:
    """The nodes in `dtype`. Only arrays of another dtype are cast: any Cast costs a copy."""
    fixed = constants(cell, how, dtype, arguments)
    nodes = filled(cell, nodes, "mask" in fixed)
    used, inner = set(re.findall(r"\w+", nodes)), onnx_type(DTYPES[dtype])
    inputs, outputs = [], []
    for name in (name for name in cell.arrays if name not in fixed):
        shape = declared(cell, how, name)
        outer = element_type(cell, name)
        # inv_rms is FP32 from the fused operator, and in `dtype` from a formula.
        is_cast = outer not in (inner, *NEVER_CAST) or name == "inv_rms"
        declare = partial(helper.make_tensor_value_info, elem_type=outer, shape=shape)
        if name in used:
            inputs.append(declare(f"{name}_given" if is_cast else name))
            nodes = f"{name} = Cast <to = {inner}> ({name}_given) " * is_cast + nodes
        if f"{name}_out" in used and (name in cell.outputs or not is_cast):
            outputs.append(declare(f"{name}_stored" if is_cast else f"{name}_out"))
            nodes += f" {name}_stored = Cast <to = {outer}> ({name}_out)" * is_cast
    graph = helper.make_graph(
        onnx.parser.parse_graph(f"op () => () {{ {nodes} }}").node,
        cell.op,
        inputs,
        outputs,
        [
            onnx.numpy_helper.from_array(value, name)
            for name, value in fixed.items()
            if name in used
        ],
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11)


def bind(cell: Cell, how: str, nodes: str, dtype: str, arguments: Arguments) -> Bound:
    options = ort.SessionOptions()
    options.intra_op_num_threads = cores()
    graph = model(cell, how, nodes, dtype, arguments).SerializeToString()
    session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for values, attach in [
        (session.get_inputs(), binding.bind_input),
        (session.get_outputs(), binding.bind_output),
    ]:
        for value in values:
            name = re.sub("_(given|out|stored)$", "", value.name)
            shape, address = declared(cell, how, name), arguments[name].ctypes.data
            attach(value.name, "cpu", 0, element_type(cell, name), shape, address)
    # The binding holds only addresses: it is `read` that keeps the arrays alive.
    return Bound(partial(session.run_with_iobinding, binding), arguments.__getitem__)
