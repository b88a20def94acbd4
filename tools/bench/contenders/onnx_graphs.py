"""ONNX Runtime on the CPU: static shapes, constant scalars, and every array bound by address.

Each graph is tried in the storage dtype and, for 16-bit dtypes, between casts to and from FP32.
"""

import re
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper
from onnx.helper import np_dtype_to_tensor_dtype as onnx_type

from bench.cells import DTYPES, FP32, SCALARS, Arguments, Cell
from bench.contenders import Bound, Ways, spellings
from provenance import cores

EPS = f"epsilon = {SCALARS['eps']:.17e}"
R = "xx = Mul(x, x)  ms = ReduceMean(xx, axis1)  v = Add(ms, eps)  s = Sqrt(v)  r = Reciprocal(s)"
# SimplifiedLayerNormalization is ONNX Runtime's own RMSNorm, which has BF16 and can return r.
FUSED = f"SimplifiedLayerNormalization <{EPS}>"
# An output is named after its argument, with `_out` added.
GRAPHS = {
    "clamp": "y_out = Clip(y, lo, hi)",
    "mul_inplace": "y_out = Mul(y, x)",
    "div_inplace": "y_out = Div(y, x)",
    "axpby_inplace": "ay = Mul(y, a)  bx = Mul(x, b)  y_out = Add(ay, bx)",
    "threshold_u8": "y_out = Greater(x, t)",
    "cast": "y_out = Identity(x)",
    "add_row_bias_inplace": "y_out = Add(y, bias)",
    "modulate": "g = Add(scale, one)  p = Mul(x, g)  y_out = Add(p, shift)",
    "broadcast_mul": "y_out = Mul(x, v)",
    "rms_norm_forward": f"y_out = {FUSED} (x, gamma)",
    "rms_norm_backward": f"""{R}  n = Mul(x, r)  terms = Mul(dy, n)
        step = ReduceSum <keepdims = 0> (terms, axis0)  dgamma_out = Add(dgamma, step)
        w = Mul(terms, gamma)  mean = ReduceMean(w, axis1)  along = Mul(n, mean)
        g = Mul(dy, gamma)  across = Sub(g, along)  dx_out = Mul(across, r)""",
    "rms_norm_vector__fused": f"n = RMSNormalization <{EPS}> (x, gain)  y_out = Add(n, beta)",
    "rms_norm_vector__formula": """norm = ReduceL2(x)  rms = Div(norm, root_n)  ms = Mul(rms, rms)
        v = Add(ms, eps)  s = Sqrt(v)  g = Div(gain, s)  p = Mul(x, g)  y_out = Add(p, beta)""",
    "rms_norm_strided__fused": f"""rows = Transpose <perm = [0, 2, 1]> (x)
        n, r = {FUSED} (rows, scale)  shifted = Add(n, bias)
        y_out = Transpose <perm = [0, 2, 1]> (shifted)  inv_rms_out = Squeeze(r, axis2)""",
    "rms_norm_strided__formula": f"""{R}  n = Mul(x, r)
        g = Unsqueeze(scale, axis1)  p = Mul(n, g)
        c = Unsqueeze(bias, axis1)  y_out = Add(p, c)  inv_rms_out = Squeeze(r, axis1)""",
}
# At stride 1 the last two axes can be normalised together, with no transpose.
UNSTRIDED = f"""g = Unsqueeze(scale, axis1)  c = Unsqueeze(bias, axis1)
    n, r = SimplifiedLayerNormalization <axis = 1, {EPS}> (x, g)
    y_out = Add(n, c)  inv_rms_out = Squeeze(r, axis1)"""

ort.set_default_logger_severity(4)  # A graph that fails is reported by its exception.


def ways(cell: Cell) -> Ways:
    graphs = spellings(GRAPHS, cell.op)
    if cell.op == "rms_norm_strided" and cell.shape[2:] in ((), (1,)):
        graphs["fused"] = UNSTRIDED
    return {
        f"{how} in {dtype}": partial(bind, cell, nodes, dtype)
        for how, nodes in graphs.items()
        for dtype in dict.fromkeys([cell.dtype, "fp32"])
    }


def element_type(cell: Cell, name: str) -> int:
    dtype = cell.arrays[name][1]
    return onnx_type(np.dtype(np.bool_) if dtype == np.int8 else dtype)


def model(cell: Cell, nodes: str, dtype: str) -> onnx.ModelProto:
    """The nodes in `dtype`. Only arrays of another dtype are cast: any Cast costs a copy."""
    used, inner = set(re.findall(r"\w+", nodes)), onnx_type(DTYPES[dtype])
    inputs, outputs = [], []
    for name, (shape, _) in cell.arrays.items():
        outer = element_type(cell, name)
        # inv_rms is FP32 from the fused operator, and in `dtype` from a formula.
        is_cast = outer not in (inner, onnx.TensorProto.BOOL) or name == "inv_rms"
        declare = partial(helper.make_tensor_value_info, elem_type=outer, shape=shape)
        if name in used:
            inputs.append(declare(f"{name}_given" if is_cast else name))
            nodes = f"{name} = Cast <to = {inner}> ({name}_given) " * is_cast + nodes
        if name in cell.outputs:
            outputs.append(declare(f"{name}_stored" if is_cast else f"{name}_out"))
            nodes += f" {name}_stored = Cast <to = {outer}> ({name}_out)" * is_cast
    scalars = SCALARS | {"one": 1, "root_n": (cell.shape[0] * cell.shape[1]) ** 0.5}
    constants = {
        **{k: np.array([v], FP32).astype(DTYPES[dtype]) for k, v in scalars.items() if k in used},
        **{f"axis{axis}": np.array([axis]) for axis in range(3) if f"axis{axis}" in used},
    }
    graph = helper.make_graph(
        onnx.parser.parse_graph(f"op () => () {{ {nodes} }}").node,
        cell.op,
        inputs,
        outputs,
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 23)])


def bind(cell: Cell, nodes: str, dtype: str, arguments: Arguments) -> Bound:
    options = ort.SessionOptions()
    options.intra_op_num_threads = cores()
    graph = model(cell, nodes, dtype).SerializeToString()
    session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for values, attach in [
        (session.get_inputs(), binding.bind_input),
        (session.get_outputs(), binding.bind_output),
    ]:
        for value in values:
            name = re.sub("_(given|out|stored)$", "", value.name)
            a = arguments[name]
            attach(value.name, "cpu", 0, element_type(cell, name), a.shape, a.ctypes.data)
    # The binding holds only addresses: it is `read` that keeps the arrays alive.
    return Bound(partial(session.run_with_iobinding, binding), arguments.__getitem__)
