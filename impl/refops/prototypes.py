"""What each op's kernel takes, on every back end.

`x[rows,D]` is an array with those axes, and a name is one size throughout a call. `[...]` is any
shape, the same throughout. `out` marks an array that is written, `or x` one that may be x itself,
and `?` one that may be None. A bare name is a scalar.
"""

import re
from typing import NamedTuple

_PROTOTYPES = {
    "clamp": "out y[...], lo, hi",
    "mul_inplace": "out y[...] or x, x[...]",
    "div_inplace": "out y[...] or x, x[...]",
    "axpby_inplace": "out y[...] or x, x[...], a, b",
    "threshold_u8": "x[...], t, out y[...]",
    "cast": "src[...], out dst[...]",
    "add_row_bias_inplace": "out y[rows,D], bias[D]",
    "modulate": "x[rows,D], scale[D], shift[D], out y[rows,D] or x",
    "broadcast_mul": "x[rows,D], v[D], out y[rows,D] or x",
    "rms_norm_forward": "x[rows,D], gamma[D], eps, out y[rows,D] or x",
    "rms_norm_backward": "x[rows,D], gamma[D], dy[rows,D], eps, out dx[rows,D], out dgamma[D]",
    "rms_norm_vector": "x[D], gamma, beta, eps, out y[D]",
    "rms_norm_strided": "x[outer,inner,stride], scale[inner], bias[inner]?, eps, "
    "out y[outer,inner,stride], out inv_rms[outer,stride]?, dtype compute",
}
_PARAMETER = re.compile(r"(?:(out|dtype) )?(\w+)(?:\[(.+)\])?(\?)?(?: or (\w+))?")
ANY_SHAPE = ("...",)


class Parameter(NamedTuple):
    name: str
    axes: tuple[str, ...]  # none for a scalar or a dtype
    is_dtype: bool
    written: bool
    optional: bool
    may_be: str | None


def parse(parameter: str) -> Parameter:
    match = _PARAMETER.fullmatch(parameter)
    if not match:
        raise ValueError(f"cannot read the parameter {parameter!r}")
    role, name, axes, optional, may_be = match.groups()
    names = tuple(axes.split(",")) if axes else ()
    return Parameter(name, names, role == "dtype", role == "out", bool(optional), may_be)


PARAMETERS = {op: tuple(map(parse, text.split(", "))) for op, text in _PROTOTYPES.items()}
