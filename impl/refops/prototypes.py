"""What each op takes: its kernel on every back end, and the front.

`x[rows,D]` is an array with those axes, and a name is one size throughout a call. `[...]` is any
shape, the same throughout. `out` marks an array that is written and `inout` one that is read first,
`or x` one that may be x itself, `?` one that may be None, and `below P` one whose elements index an
axis of that size. A bare name is an FP32 scalar.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

_PROTOTYPES = {
    "clamp": "inout y[...], lo, hi",
    "mul_inplace": "inout y[...] or x, x[...]",
    "div_inplace": "inout y[...] or x, x[...]",
    "axpby_inplace": "inout y[...] or x, x[...], a, b",
    "threshold_u8": "x[...], t, out y[...]",
    "cast": "src[...], out dst[...]",
    "add_row_bias_inplace": "inout y[rows,D], bias[D]",
    "modulate": "x[rows,D], scale[D], shift[D], out y[rows,D] or x",
    "broadcast_mul": "x[rows,D], v[D], out y[rows,D] or x",
    "rms_norm_forward": "x[rows,D], gamma[D], eps, out y[rows,D] or x",
    "rms_norm_backward": "x[rows,D], gamma[D], dy[rows,D], eps, out dx[rows,D], inout dgamma[D]",
    "rms_norm_vector": "x[D], gamma, beta, eps, out y[D]",
    "rms_norm_strided": "x[outer,inner,stride], scale[inner], bias[inner]?, eps, "
    "out y[outer,inner,stride], out inv_rms[outer,stride]?, dtype compute",
    "softmax": "x[rows,D], out y[rows,D] or x",
    "log_softmax": "x[rows,D], out y[rows,D] or x",
    "layer_norm": "x[rows,D], gamma[D], beta[D], eps, out y[rows,D] or x",
    "add_rms_norm": "x[rows,D], inout residual[rows,D], gamma[D], eps, out y[rows,D] or x",
    "gelu": "x[...], out y[...] or x",
    "gelu_tanh": "x[...], out y[...] or x",
    "silu_and_mul": "gate[...], up[...], out y[...] or gate",
    "rope": "x[tokens,heads,D], cos[P,H], sin[P,H], positions[tokens] below P, bool interleaved, "
    "out y[tokens,heads,D] or x",
    "linear": "x[M,K], weight[N,K], bias[N]?, out y[M,N]",
    "attention": "q[H,Lq,D], k[G,Lk,D], v[G,Lk,D], mask[Lq,Lk]?, scale, bool causal, out y[H,Lq,D]",
    "quantize_fp8": "x[...], scale, out y[...]",
}
# Keyword-only booleans, False by default.
OPTIONS = dict.fromkeys(
    ("rms_norm_forward", "add_rms_norm"), ("round_before_gamma", "one_plus_gamma")
)
# What the sizes must meet besides: the argument that is blamed, what is expected of it, the test.
CONSTRAINTS: dict[str, tuple[str, str, Callable[[Mapping[str, int]], bool]]] = {
    "rope": ("cos", "at most half as many columns as x", lambda n: 2 * n["H"] <= n["D"]),
    "attention": ("k", "a number of heads that divides that of q", lambda n: n["H"] % n["G"] == 0),
}
_PARAMETER = re.compile(
    r"(?:(out|inout|dtype|bool) )?(\w+)(?:\[(.+)\])?(\?)?(?: or (\w+))?(?: below (\w+))?"
)
ANY_SHAPE = ("...",)


class Parameter(NamedTuple):
    name: str
    axes: tuple[str, ...]  # none unless it is an array
    role: str | None  # "out", "inout", "dtype" or "bool"
    optional: bool
    may_be: str | None
    below: str | None

    @property
    def written(self) -> bool:
        return self.role in ("out", "inout")


def parse(parameter: str) -> Parameter:
    match = _PARAMETER.fullmatch(parameter)
    if not match:
        raise ValueError(f"cannot read the parameter {parameter!r}")
    role, name, axes, optional, may_be, below = match.groups()
    names = tuple(axes.split(",")) if axes else ()
    return Parameter(name, names, role, bool(optional), may_be, below)


PARAMETERS = {op: tuple(map(parse, text.split(", "))) for op, text in _PROTOTYPES.items()}
