"""A dtype combination is unsupported in all its clauses or in none."""

from types import SimpleNamespace

import numpy as np
import pytest

from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.ops import OPS
from opconform.ports.port import Port

OP = OPS["rms_norm_strided"]
CLAUSES = ["empty", "formula", "optional_arguments", "wide_rows", "stateless", "strides"]


def statuses(refuses, names, dtypes=OP.dtypes[0]):
    def rms_norm_strided(x, scale, bias, eps, y, inv_rms, compute):
        if x.size:
            if refuses(x, bias):
                raise NotImplementedError
            wide = x.astype("f8")
            r = 1 / np.sqrt(np.mean(wide * wide, 1, keepdims=True) + eps)
            shift = 0 if bias is None else bias.astype("f8")[:, None]
            y[...] = wide * r * scale.astype("f8")[:, None] + shift
            if inv_rms is not None:
                inv_rms[...] = r[:, 0]

    with Port.in_process(SimpleNamespace(rms_norm_strided=rms_norm_strided)) as port:
        runner = Runner(port, Selection())
        return {name: runner.verdict(OP.clauses[name], dtypes).status for name in names}


@pytest.mark.parametrize("dtypes", [OP.dtypes[0], OP.sampled[0]], ids=["whole", "sampled"])
@pytest.mark.parametrize(
    "refuses",
    [
        lambda x, bias: bias is not None,
        lambda x, bias: bias is None,
        lambda x, bias: x.shape[1] < 1000,
    ],
    ids=["bias", "no bias", "narrow"],
)
def test_a_partial_refusal_fails_in_any_order_and_any_selection(refuses, dtypes):
    found = statuses(refuses, CLAUSES, dtypes)
    assert "failed" in found.values()
    assert "unsupported" not in found.values()
    assert statuses(refuses, CLAUSES[::-1], dtypes) == found
    assert all(statuses(refuses, [name], dtypes) == {name: found[name]} for name in CLAUSES[:3])


def test_a_whole_refusal_is_unsupported_even_where_nothing_is_refused():
    assert set(statuses(lambda x, bias: True, CLAUSES).values()) == {"unsupported"}
