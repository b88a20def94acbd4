"""The values and bounds that the RMSNorm ops share."""

from typing import Any

import numpy as np

from opconform.numerics import rms
from opconform.numerics.bounds import Bound, finite, out_of_range
from opconform.numerics.double_double import leading
from opconform.numerics.formats import FP32, Array
from opconform.numerics.intervals import Bounded
from opconform.spec import Call


def rows_of(call: Call) -> rms.Rows:
    compute = call.args.get("compute", FP32)
    return rms.rows(call["x"], call["eps"], call.op.width_axis, call.rules, compute)


def along_rows(call: Call, name: str | None) -> Any:
    """A scale or bias, shaped to broadcast over x. One that is left out is 0."""
    if name is None or call[name] is None:
        return 0.0
    return call[name][:, None] if len(call.op.axes) == 3 else call[name]


def forward(call: Call, rows: rms.Rows, scale: str, bias: str | None = None) -> Bounded:
    """y = x·r·scale + bias."""
    compute = call.args.get("compute", FP32)

    def bound(x: Array, r: Any, scale: Array, bias: Array, share: Array, beyond: Array) -> Bound:
        product = x * r * scale
        if call.rules.any_data:
            beyond = beyond + out_of_range(finite(x), finite(leading(r)), scale, compute=compute)
        error = np.abs(leading(product)) * share + compute.u * np.abs(bias)
        return Bound(product + bias, error, beyond)

    vectors = along_rows(call, scale), along_rows(call, bias)
    return Bounded(bound, call["x"], rows.r, *vectors, rows.rho + 3 * compute.u, rows.beyond)
