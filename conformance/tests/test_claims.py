"""CLAIMS: what a port that makes them is given, and what is reported."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from native import build, judged, opconform
from opconform.errors import UsageError
from opconform.inputs.draw import known_call
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.numerics.formats import FP32
from opconform.ops import CLAUSES
from opconform.ports.port import Port
from opconform.spec import Layout, call_file
from opconform.spec.striding import Striding

CHOSEN = ("--op", "broadcast_mul", "--dtype", "fp32")
SCRATCH = "    view = scratch[: x.size].reshape(x.shape)\n    view[...] = x\n    y[...] = view * v"
FLATTENED = "    y.reshape(-1)[:] = (x * v).reshape(-1)"
RIGHT = "    y[...] = x * v"
NORM = """
#include <math.h>
#include "opconform.h"
const int64_t opconform_concurrent = 1;
int opconform_rms_norm_forward(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                               const void *gamma, float eps, void *y) {
    STORAGE float row[1 << 17];
    for (int64_t i = 0; i < rows; i++) {
        float squares = 0;
        for (int64_t j = 0; j < D; j++) row[j] = ((const float *)x)[i * D + j];
        for (int64_t j = 0; j < D; j++) squares += row[j] * row[j];
        float r = 1 / sqrtf(squares / D + eps);
        for (int64_t j = 0; j < D; j++) ((float *)y)[i * D + j] = row[j] * r * ((float *)gamma)[j];
    }
    return 0;
}
"""


def write(path, claims, body):
    start = f"import numpy as np\nSLOW, CLAIMS = True, {claims!r}\nscratch = np.empty(10**6, 'f4')"
    path.write_text(f"{start}\ndef broadcast_mul(x, v, y):\n{body}\n")
    return path


def verdict(port, clause, **options):
    with port:
        return Runner(port, Selection(), **options).verdict(CLAUSES[clause], (FP32,))


def test_only_the_claimed_clauses_run_and_the_verdict_shows_the_claims(tmp_path):
    found = judged("run", "--port", write(tmp_path / "p.py", ["strided"], SCRATCH), *CHOSEN)
    assert (found.code, found.report["declaration"]["claims"]) == (0, ["strided"])
    assert "strided" in found.named("passed")
    assert "concurrent" not in found.text + str(found.results)
    assert "with CLAIMS = ['strided']" in found.text


@pytest.mark.parametrize(
    ("name", "claims", "said"),
    [
        ("CLAIMS", ["strides"], "the claims are strided and concurrent"),
        ("CLAIMS", [["strided"]], "the claims are"),
        ("CLAIMS", "strided", "must be a list"),
        ("CLAIM", ["strided"], "did you mean CLAIMS"),
    ],
)
def test_a_mistyped_claim_is_an_error(name, claims, said):
    with pytest.raises(UsageError, match=said):
        Port.in_process(SimpleNamespace(clamp=lambda y, lo, hi: None, **{name: claims}))


@pytest.mark.parametrize("name", ["concurent", "strided"])
def test_a_library_with_a_claim_that_it_cannot_make_is_refused(tmp_path, name):
    library = build(tmp_path, NORM.replace("concurrent", name), "-DSTORAGE=")
    with pytest.raises(UsageError, match=f"opconform_{name} is no claim"):
        Port.open(str(library))


@pytest.mark.parametrize(
    ("claim", "body", "said"),
    [("strided", FLATTENED, "strides, in elements"), ("concurrent", SCRATCH, "other threads")],
)
def test_a_broken_claim_is_saved_and_replays_until_it_is_fixed(tmp_path, claim, body, said):
    source = write(tmp_path / "p.py", [claim], body)
    result = verdict(Port.open(str(source)), f"broadcast_mul.{claim}", failures_dir=tmp_path)
    assert said in "\n".join(result.failure)
    replay = ("replay", result.failure_file, "--port", source)
    assert opconform(*replay).code == 1
    write(source, [], body)
    assert f"for a port that claims {claim}" in opconform(*replay).text
    write(source, [claim], RIGHT)
    assert opconform(*replay).code == 0


@pytest.mark.parametrize(
    ("storage", "status"), [("static", "failed"), ("static __thread", "passed")]
)
def test_scratch_that_threads_share_in_c_is_caught(tmp_path, storage, status):
    port = Port.open(str(build(tmp_path, NORM, f"-DSTORAGE={storage}")))
    assert verdict(port, "rms_norm_forward.concurrent").status == status


def test_an_error_in_another_thread_fails_the_clause():
    def broadcast_mul(x, v, y):
        assert x.shape[1] != 1536  # a width that only another thread is given
        y[...] = x * v

    port = Port.in_process(SimpleNamespace(CLAIMS=["concurrent"], broadcast_mul=broadcast_mul))
    assert verdict(port, "broadcast_mul.concurrent").kind == "exception"


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_each_argument_is_strided_alone_in_each_way_within_the_limits(arrays):
    pytest.importorskip(arrays)
    alone = set()

    def broadcast_mul(x, v, y):
        given = {"x": np.asarray(x), "v": np.asarray(v), "y": np.asarray(y)}
        assert not any(array.ctypes.data % 16 for array in given.values())
        odd = [(name, a.strides) for name, a in given.items() if not a.flags.c_contiguous]
        if len(odd) == 1 and tuple(x.shape) == (8, 8):
            alone.update(odd)
        y[...] = x * v

    module = SimpleNamespace(CLAIMS=["strided"], ARRAYS=arrays, broadcast_mul=broadcast_mul)
    module.SLOW, module.LIMITS = True, {"alignment": 16}
    assert verdict(Port.in_process(module), "broadcast_mul.strided").status == "passed"
    matrices = [(80, 4), (4, 32), (64, 4), (64, 8)] + [(-32, 4), (32, -4)] * (arrays == "numpy")
    assert alone >= {(name, strides) for name in "xy" for strides in matrices}
    assert alone >= {("x", (0, 4)), ("x", (4, 0)), ("x", (0, 0)), ("v", (8,)), ("v", (0,))}


@pytest.mark.parametrize(
    "layout",
    [
        Layout(strides={"x": Striding.dense(3)}),
        Layout(strides={"z": Striding.dense(2)}),
        Layout(strides={"x": Striding((0, 1), (0, 1), (0, 0))}),
        Layout(strides={"y": Striding((0, 1), (0, 1), (0, 0))}),
        Layout(concurrent=[(2**20, 2**20)]),
        Layout(concurrent=[(2, 2)] * 1000),
    ],
)
def test_a_file_with_an_impossible_layout_is_refused(tmp_path, layout):
    clause = CLAUSES["broadcast_mul.formula"]
    call = known_call(clause.op, (FP32,), {"x": [[1, 2], [3, 4]]})
    call_file.save(tmp_path / "f", clause, replace(call, layout=layout))
    with pytest.raises(UsageError, match="not a failure file"):
        call_file.load(tmp_path / "f")
