"""The oracle gives the same answer in blocks as at once, and from distinct slices as from all."""

from dataclasses import replace

import numpy as np
import pytest

from formula_calls import allowed, call_of
from opconform.judging.oracle import judge
from opconform.numerics import evaluation
from opconform.numerics import formula as f
from opconform.numerics import repeats as repeating
from opconform.numerics.bounds import Rules
from opconform.numerics.formats import BF16, FP32, wide
from opconform.numerics.repeats import Repeated, repeats

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

AXES = {"x": "rd", "g": "d", "w": "dn"}
# Each has the axes of its output, the formula, and the same in NumPy.
ANY_ORDER = {
    "rows": ("r", lambda x, g, **_: f.total(x * g, "d"), lambda x, g, **_: x @ g),
    "columns": ("d", lambda x, g, **_: g + f.total(x, "r"), lambda x, g, **_: g + x.sum(0)),
    "transposed": ("dr", lambda x, g, **_: x * g + 0.1, lambda x, g, **_: (x * g + 0.1).T),
    "centred": (
        "rd",
        lambda x, **_: (x - f.mean(x, "d")) * f.mean(x * x, "r"),
        lambda x, **_: (x - x.mean(1)[:, None]) * (x * x).mean(0),
    ),
    "nested": (
        "n",
        lambda x, w, **_: f.total(f.total(f.total(x * x, "r") * w, "d") * w, "d"),
        lambda x, w, **_: (x * x).sum(0) @ w * w.sum(0),
    ),
    "dot": ("nr", lambda x, w, **_: f.dot(x, w, "d"), lambda x, w, **_: (x @ w).T),
    "rotated": (
        "nrd",
        lambda x, w, **_: x * w,
        lambda x, w, **_: np.einsum("rd,dn->nrd", x, w),
    ),
    "amax": (
        "rd",
        lambda x, g, **_: f.exp(x - f.amax(x, "d")) * f.amax(x * g, "r"),
        lambda x, g, **_: np.exp(x - x.max(1)[:, None]) * (x * g).max(0),
    ),
}
FORMULAS = ANY_ORDER | {
    "take": (
        "r",
        lambda x, g, **_: f.take(x * g, "d", f.position("r") * 7 % f.size("d")),
        lambda x, g, **_: (x * g)[range(len(x)), np.arange(len(x)) * 7 % len(g)],
    ),
    "reversed": (
        "rd",
        lambda x, **_: f.take(x, "d", f.size("d") - 1 - f.position("d")) * f.position("d"),
        lambda x, **_: x[:, ::-1] * np.arange(x.shape[1]),
    ),
    "taken_and_summed": (
        "n",
        lambda w, **_: f.total(f.take(w, "d", f.position("r") % f.size("d")), "r"),
        lambda x, w, **_: w[np.arange(len(x)) % len(w)].sum(0),
    ),
}


def call_with(name, shape, fmt=FP32, any_data=True):
    rng, sizes = np.random.default_rng(0), dict(zip("rdn", shape, strict=True))
    inputs = {
        name: (axes, FP32.array(rng.normal(size=size) * (rng.random(size) < 0.9)))
        for name, axes in AXES.items()
        for size in [[sizes[axis] for axis in axes]]
    }
    out, formula, _ = FORMULAS[name]
    return call_of(formula, out, fmt, Rules(any_data=any_data), **inputs)


@pytest.mark.parametrize("shape", [(37, 5, 3), (3, 70, 2), (19, 21, 4), (40, 1, 2)], ids=str)
@pytest.mark.parametrize("name", FORMULAS)
def test_blocks_give_what_the_whole_does(name, shape, monkeypatch):
    call = call_with(name, shape)
    whole = allowed(call)
    want = FORMULAS[name][2](**{each: wide(call[each]) for each in AXES})
    np.testing.assert_allclose(whole.value, want, rtol=1e-9, atol=1e-12)
    monkeypatch.setattr(evaluation, "BLOCK", 32)
    monkeypatch.setattr(evaluation, "_DOT_BLOCK", 32)
    pieced = allowed(replace(call))
    np.testing.assert_allclose(pieced.value, want, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(pieced.error, whole.error, rtol=1e-6, atol=1e-36)
    assert not (whole.unjudged | pieced.unjudged).any()


@pytest.mark.parametrize("size", [16, 1000, 70_019, 150_001])
def test_the_counts_and_first_places_are_those_of_the_slices(size):
    along = repeats(size, 8, 0)
    slices = along.slices(slice(0, size))
    _, firsts, counts = np.unique(slices, return_index=True, return_counts=True)
    assert (firsts.tolist(), counts.tolist()) == (along.firsts.tolist(), along.counts.tolist())
    assert (along.slices(slice(size // 3, size - 1)) == slices[size // 3 : -1]).all()


@pytest.mark.parametrize(("fmt", "any_data"), [(FP32, True), (BF16, False)], ids=str)
@pytest.mark.parametrize("repeated", ["r", "d", "rd"])
@pytest.mark.parametrize("name", ANY_ORDER)
def test_distinct_slices_get_the_verdict_of_the_whole(name, repeated, fmt, any_data, monkeypatch):
    monkeypatch.setattr(repeating, "_PIECE_BYTES", 256)
    call = call_with(name, (7, 8, 3), fmt, any_data)
    call = replace(
        call, repeats={a: repeats(4 * call.sizes[a] + 1, call.sizes[a], 0) for a in repeated}
    )
    dense = replace(call, args=call.arguments(), repeats={})
    block, rng = allowed(dense), np.random.default_rng(1)
    right = fmt.array(block.value)
    # Equal slices may give different results, each of them legal.
    varied = fmt.array(block.value + block.error * rng.uniform(-0.9, 0.9, right.shape))
    here_and_there = rng.random(right.shape) < 0.2
    everywhere = np.asarray(Repeated(rng.random(call["y"].shape) < 0.3, call.along("y")))
    last = np.arange(right.size).reshape(right.shape) == right.size - 1
    for y in (right, varied):
        for wrong in (last & False, last, here_and_there, everywhere, everywhere & here_and_there):
            outputs = {"y": fmt.array(np.where(wrong, wide(y) * 2 + 1e4, wide(y)))}
            found, want = judge(call, outputs), judge(dense, outputs)
            assert found.wrong == want.wrong == wrong.sum()
            if want.wrong:
                assert found.mismatch.index == want.mismatch.index == tuple(np.argwhere(wrong)[0])
                assert found.mismatch.got == want.mismatch.got
            else:
                assert found.mismatch is None


def test_a_large_call_that_cannot_be_judged_is_not_judged_in_part():
    call = call_of(lambda x: x * x, "rd", x=("rd", np.full((7, 3), 1e30, np.float32)))
    call = replace(call, repeats={"r": repeats(50, 7, 0)})
    for y in (np.zeros((50, 3)), np.arange(150).reshape(50, 3)):
        found = judge(call, {"y": FP32.array(y)})
        assert found.unjudged == found.elements > 0
