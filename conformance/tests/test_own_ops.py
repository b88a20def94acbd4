"""Ops from a user's file get the shared clauses: right kernels pass them, and wrong ones do not."""

from types import SimpleNamespace

import numpy as np
import pytest

from evidence.vectors import caught_by
from native import build
from opconform import assert_conforms
from opconform.errors import NotJudged, UsageError
from opconform.explain.explainer import Explainer
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.judging.violations import violation_in
from opconform.ops import CLAUSES, OPS
from opconform.ports.port import Port
from opconform.spec import FP32, call_file
from own_ops import CROSS_ENTROPY, HERE, SPEC, loaded, not_passed, own_numpy, verdicts
from own_ops.own_library import library

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

f32 = np.float32
DTYPE = {
    "cross_entropy": "bf16",
    "matmul": "fp16",
    "roll": "bf16",
    "masked_fill": "fp16",
    "embedding": "fp32",
    "column": "fp32",
    "quantize": "fp32",
    "dequantize": "e4m3",
    "cross_attention": "fp32",
    "weight_gradient": "bf16",
    "integer_matmul": "int8",
}
VALUES = ("formula", "range", "nan", "infinity", "subnormals", "final_rounding", "empty")


@pytest.fixture(scope="module", autouse=True)
def specs():
    with loaded(CROSS_ENTROPY, SPEC):
        yield


def port_of(op, kernel, slow=True):
    return Port.in_process(SimpleNamespace(SLOW=slow, **{op: kernel}))


@pytest.mark.parametrize("op", DTYPE)
def test_a_right_kernel_passes_every_clause(op):
    with Port.in_process(own_numpy) as port:
        assert not_passed(verdicts(port, op, DTYPE[op])) == {}


@pytest.mark.parametrize("op", DTYPE)
def test_a_right_library_passes_the_clauses_for_libraries(op):
    names = [name for name, clause in OPS[op].clauses.items() if clause.tier == "library"]
    with Port.in_process(library(OPS[op])) as port:
        results = verdicts(port, op, DTYPE[op], names)
    assert results
    assert not_passed(results) == {}


@pytest.mark.parametrize(("op", "name"), [("matmul", "bias"), ("cross_attention", "keep")])
def test_a_library_must_check_a_size_that_the_first_argument_lacks(op, name):
    with Port.in_process(library(OPS[op], unchecked=[name])) as port:
        assert list(not_passed(verdicts(port, op, "fp32", ["shape_mismatch"]))) == [
            "shape_mismatch"
        ]


def test_shapes_that_related_sizes_would_blow_up_are_left_out_and_said_to_be():
    with port_of("diagonal", own_numpy.diagonal, slow=False) as port:
        sizes, tall = verdicts(port, "diagonal", "fp32", ["sizes", "many_rows"]).values()
    assert (sizes.status, tall.status) == ("passed", "not_run")
    assert tall.reason == "its inputs are too large once the op relates its sizes"


def test_related_sizes_shrink_together(tmp_path):
    def diagonal(x, y):
        y[...] = x.diagonal() * (len(y) < 5)

    with port_of("diagonal", diagonal) as port:
        runner = Runner(port, Selection(), (), tmp_path, Explainer)
        result = runner.verdict(CLAUSES["diagonal.formula"], (FP32,))
    assert call_file.load(tmp_path / result.failure_file)[1].shape == (5, 5)


def test_an_op_has_no_clause_that_it_cannot_break():
    assert not {"shape_mismatch", "dtype_mismatch"} & OPS["roll"].clauses.keys()


@pytest.mark.parametrize("kind", ["c", "torch"])
def test_c_and_pytorch_kernels_pass(kind, tmp_path):
    if kind == "c":
        strict = ("-Wall", "-Wextra", "-Wconversion", "-Werror")
        source = build(tmp_path, (HERE / "own_c.c").read_text(), *strict)
    else:
        pytest.importorskip("torch")
        source = HERE / "own_torch.py"
    with Port.open(str(source)) as port:
        assert len(port.declaration.ops) >= 7
        for op in port.declaration.ops:
            assert not_passed(verdicts(port, op, DTYPE[op], (*VALUES, "in_bounds"))) == {}, op


def online(logits, target, loss, guarded=True):
    """A running maximum over four blocks."""
    x = logits.astype(f32)
    top, total = np.full(len(x), -np.inf, f32), np.zeros(len(x), f32)
    for block in np.array_split(x, min(4, x.shape[1]), 1):
        new = np.maximum(top, block.max(1))
        base = np.where(np.isneginf(new) & guarded, f32(0), new)
        top, total = new, total * np.exp(top - base) + np.exp(block - base[:, None]).sum(1)
    loss[...] = top + np.log(total) - x[np.arange(len(x)), target]


def test_an_online_cross_entropy_passes():
    with port_of("cross_entropy", online) as port:
        assert not_passed(verdicts(port, "cross_entropy", "fp32", (*VALUES, "sparse_rows"))) == {}


def unshifted(logits, target, loss):
    loss[...] = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(target)), target]


def whole_vectors(logits, target, loss):
    kept = logits.copy()
    kept[:, max(logits.shape[1] // 8 * 8, 8) :] = -np.inf
    own_numpy.cross_entropy(kept, target, loss)


def changing(op, **changes):
    """The right kernel, on arguments that a fault has changed."""

    def kernel(*values):
        args = dict(zip(OPS[op].arg, values, strict=True))
        getattr(own_numpy, op)(
            **args | {name: change(args[name]) for name, change in changes.items()}
        )

    return kernel


def halved(array):
    return array.astype("f2")


def unless_uniform(change):
    return lambda array: change(array) if array.size > 8 and len(np.unique(array)) == 1 else array


def summed_in_fp32(a, b, c):
    c[...] = a.astype(f32) @ b.astype(f32).T


def loses_the_last_of_many(dy, x, dw):
    end = -1 if len(x) > 8192 and len(x) % 256 else None
    own_numpy.weight_gradient(dy[:end], x[:end], dw)


FAULTS = [
    ("integer_matmul", "regular_integers", summed_in_fp32),
    ("masked_fill", "regular_integers", changing("masked_fill", mask=unless_uniform(np.ones_like))),
    ("embedding", "regular_integers", changing("embedding", ids=unless_uniform(np.zeros_like))),
    ("cross_entropy", "range", unshifted),
    ("cross_entropy", "formula", whole_vectors),
    ("cross_entropy", "infinity", lambda *args: online(*args, guarded=False)),
    ("cross_entropy", "formula", changing("cross_entropy", target=lambda t: t % 256)),
    ("cross_entropy", "formula", changing("cross_entropy", logits=halved)),
    ("cross_entropy", "nan", changing("cross_entropy", logits=np.nan_to_num)),
    ("matmul", "optional_arguments", changing("matmul", bias=lambda _: None)),
    ("matmul", "formula", changing("matmul", b=lambda b: b.T.reshape(b.shape))),
    ("cross_attention", "formula", changing("cross_attention", causal=lambda _: False)),
    ("cross_attention", "formula", changing("cross_attention", keep=np.ones_like)),
    ("cross_attention", "sizes", changing("cross_attention", v=lambda v: v[:1].repeat(len(v), 0))),
    ("roll", "formula", changing("roll", by=lambda by: by % 256)),
    ("masked_fill", "formula", changing("masked_fill", mask=np.logical_not)),
    ("embedding", "formula", changing("embedding", ids=lambda ids: np.maximum(ids, 1) - 1)),
    ("column", "formula", changing("column", at=lambda _: 0)),
    ("quantize", "formula", changing("quantize", x=halved)),
    ("dequantize", "formula", changing("dequantize", scale=lambda scale: scale[:1])),
]


@pytest.mark.parametrize(("op", "clause", "kernel"), FAULTS)
def test_a_wrong_kernel_fails_and_its_shrunk_input_can_be_replayed(op, clause, kernel, tmp_path):
    with port_of(op, kernel) as port:
        runner = Runner(port, Selection([op]), (), tmp_path, Explainer)
        result = runner.verdict(CLAUSES[f"{op}.{clause}"], OPS[op].dtypes[0])
        assert (result.status, result.kind) == ("failed", "value")
        _, call, _ = call_file.load(tmp_path / result.failure_file)
        assert violation_in(call, port.call(call)).kind == "value"
    with Port.in_process(own_numpy) as port:
        assert violation_in(call, port.call(call)) is None


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_a_term_that_is_lost_from_a_sum_over_any_axis_shows(dtype):
    with port_of("weight_gradient", loses_the_last_of_many) as port:
        assert not_passed(verdicts(port, "weight_gradient", dtype, ["sparse_sums"]))


def test_a_sum_of_integers_is_exact_and_one_that_overflows_is_not_judged():
    op, a = OPS["integer_matmul"], np.full((1, 2049), 127, np.int8)
    right = np.array([[2049 * 127**2]], np.int32)
    assert_conforms(op, (a, a), right)
    with pytest.raises(AssertionError, match="33048321"):
        assert_conforms(op, (a, a), right - 1)
    long = np.full((1, 2**18), -128, np.int8)
    with pytest.raises(NotJudged):
        assert_conforms(op, (long, long), right)


@pytest.mark.parametrize("op", ["matmul", "column"])
def test_the_vectors_tell_a_right_kernel_from_a_wrong_one(op):
    wrong = next(kernel for name, _, kernel in FAULTS if name == op)
    with Port.in_process(own_numpy) as right, port_of(op, wrong) as faulty:
        assert (caught_by(right, op), caught_by(faulty, op)) == (None, f"{op}.formula")


def test_assert_conforms_takes_an_op():
    op, rng = OPS["cross_entropy"], np.random.default_rng(0)
    logits, target = rng.normal(size=(2, 3, 50)).astype(f32), rng.integers(0, 50, (2, 3))
    own_numpy.cross_entropy(logits.reshape(6, 50), target.ravel(), loss := np.empty(6, FP32.dtype))
    assert 0 < assert_conforms(op, (logits, target), loss.reshape(2, 3)) < 1
    with pytest.raises(AssertionError, match=r"loss\[0\]"):
        assert_conforms(op, (logits, target), loss + f32(1e-3))
    with pytest.raises(UsageError, match="target must lie from 0 to 49"):
        assert_conforms(op, (logits, target - 100), loss)
