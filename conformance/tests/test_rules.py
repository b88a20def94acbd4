"""The rules of the bound admit every legal kernel of a random formula, and little else."""

import itertools
import operator
import os
import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from formula_calls import allowed, call_of
from legal_kernel import Kernel, SignOfZeroMatters, nearest, number, toward, ulp
from opconform.judging.oracle import judge
from opconform.numerics import formula as f
from opconform.numerics.bounds import MOST_TERMS, Rules
from opconform.numerics.formats import BF16, E5M2, FP16, FP32, wide

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def examples(count):
    """RULES_EFFORT=50 makes a longer search, after a change to a rule."""
    return settings(
        max_examples=count * int(os.environ.get("RULES_EFFORT", "1")),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def over_a_row(reduction):
    return lambda x: reduction(x, "d") if "d" in x.axes else x


ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
SUMS = {"total": over_a_row(f.total), "mean": over_a_row(f.mean), "negate": operator.neg}
FUNCTIONS = {
    **{each.__name__: each for each in (f.sqrt, f.rsqrt, f.exp, f.log, f.tanh, f.erf, abs)},
    "amax": over_a_row(f.amax),
    "to_fp16": lambda x: f.round_to(x, FP16),
    "to_e5m2": lambda x: f.round_to(x, E5M2),
    "may_round": lambda x: f.may_round(x, BF16),
    "may_truncate": lambda x: f.may_truncate(x, FP16),
}
CHOICES = {
    "maximum": f.maximum,
    "minimum": f.minimum,
    "select": lambda a, b: f.where(a > b, a * a, b),
    "select_equal": lambda a, b: f.where(f.equal(a, b), a, 1 - b),
    "mask": lambda a, b: (a <= b) * a,
    "dot": lambda a, b: f.dot(a, b, "d") if "d" in a.axes & b.axes else a * b,
}
STEPS = ARITHMETIC | SUMS | FUNCTIONS | CHOICES
AXES = {"a": "rd", "b": "rd", "c": "d", "s": "r"}


def trees(unary, binary):
    def grown(inner):
        return st.tuples(st.sampled_from(binary), inner, inner) | st.tuples(
            st.sampled_from(unary), inner
        )

    leaves = st.sampled_from([*AXES, *AXES, 1.0, 0.1])
    return grown(st.recursive(leaves, grown, max_leaves=4))


FORMULAS = {
    "polynomials": trees(["total", "negate"], ["add", "subtract", "multiply", "multiply"]),
    "quotients": trees([*SUMS, "rsqrt", "exp"], list(ARITHMETIC)),
    "anything": trees([*SUMS, *FUNCTIONS], [*ARITHMETIC, *CHOICES]),
}


def built(tree, arguments):
    if isinstance(tree, tuple):
        return STEPS[tree[0]](*(built(each, arguments) for each in tree[1:]))
    return f.term_of(arguments.get(tree, tree))


def drawn(kind, rng, shape):
    signs = rng.choice([-1, 1], shape)
    if kind == "cancelling":  # just above 1, where a rounding costs most
        return signs * (1 + rng.random(shape) / 64)
    if kind == "short":
        return signs * rng.integers(0, 2 ** rng.integers(1, 13), shape) / 8
    if kind == "ordinary":
        return rng.standard_normal(shape) * rng.choice([0.1, 1, 60])
    ends = rng.choice([-149, -126, -100, -70, -30, 0, 0, 6, 30, 63, 100, 125], shape)
    values = signs * np.ldexp(1 + rng.random(shape), ends + rng.integers(0, 2, shape))
    specials = rng.choice([0, 0, 1, np.inf, -np.inf, np.nan], shape)
    return np.where(rng.random(shape) < (0.25 if kind == "special" else 0), specials, values)


def random_call(tree, kind, seed, sizes, **options):
    rng = np.random.default_rng(seed)
    inputs = {
        name: (axes, FP32.array(drawn(kind, rng, [sizes[axis] for axis in axes])))
        for name, axes in AXES.items()
    }
    return call_of(lambda **arguments: built(tree, arguments), "rd", **options, **inputs)


def simulated(call, choices):
    """A kernel of its own for each element. Those that the sign of a zero decides are marked."""
    (term,) = call.op.terms(call.dtypes, call.args).values()
    y, free = np.zeros(call["y"].shape), np.zeros(call["y"].shape, bool)
    for index in np.ndindex(y.shape):
        at = dict(zip(call.op.arg["y"].axes, index, strict=True))
        try:
            y[index] = nearest(Kernel(choices, call.args, call.sizes).value(term, at), FP32)
        except SignOfZeroMatters:
            free[index] = True
    return call.dtypes[0].array(y), free


def assert_admitted(call, seed):
    y, free = simulated(call, random.Random(seed))
    block = allowed(call, y)
    for at in map(tuple, np.argwhere(~block.ok & ~free)):
        row = {n: a[at[0]] if "r" in call.op.arg[n].axes else a for n, a in call.args.items()}
        pytest.fail(f"y{at} = {y[at]!r} is not from {block.low[at]} to {block.high[at]}: {row}")
    return 1 - np.mean(block.unjudged | free)


@pytest.mark.parametrize("kind", ["ordinary", "cancelling", "short", "whole_range", "special"])
@pytest.mark.parametrize("family", FORMULAS)
def test_a_legal_kernel_of_a_random_formula_is_admitted(family, kind):
    judged = []

    @examples(40)
    @given(FORMULAS[family], st.integers(0, 2**16), st.integers(1, 4))
    def admitted(tree, seed, width):
        judged.append(assert_admitted(random_call(tree, kind, seed, {"r": 8, "d": width}), seed))

    admitted()
    assert np.mean(judged) > 0.5


@examples(150)
@given(
    st.one_of(*FORMULAS.values()),
    st.sampled_from(["ordinary", "cancelling", "short"]),
    st.sampled_from([FP32, FP16, BF16]),
    st.integers(0, 2**16),
)
def test_the_cheap_passes_admit_nothing_that_the_full_one_refuses(tree, kind, fmt, seed):
    cheap, full = (
        random_call(tree, kind, seed, {"r": 1, "d": 2}, fmt=fmt, rules=Rules(any_data=any_data))
        for any_data in (False, True)
    )
    block = allowed(full)
    for end, step in itertools.product((block.low, block.high), (-1, 0, 1)):
        y = fmt.array(np.broadcast_to(block.value, end.shape))
        y[0, 0] = fmt.array(end + step * fmt.ulp(np.array(end)))[0, 0]
        note(y)
        assert judge(cheap, {"y": y}).wrong == judge(full, {"y": y}).wrong


def test_the_cheap_pass_agrees_on_a_long_exact_sum_whose_depth_is_given():
    x = np.ones((1, MOST_TERMS + 1), np.float32)
    for step, any_data in itertools.product((12, 200), (False, True)):
        rules = Rules(any_data=any_data, depth=30)
        call = call_of(lambda x: f.mean(x, "d"), "r", rules=rules, x=("rd", x))
        y = FP32.array([1 + step * FP32.u])
        assert judge(call, {"y": y}).wrong == np.sum(~allowed(call, y).ok) == (step > 30)


def rows(**inputs):
    return {name: ("rd", FP32.array(np.atleast_2d(values))) for name, values in inputs.items()}


def test_the_factors_of_a_product_may_go_into_a_sum_one_by_one():
    rng = np.random.default_rng(0)
    inputs = rows(**{name: 1 + rng.random((1, 4000)) / 64 for name in "abcs"})
    a, b, c, s = (array for _, array in inputs.values())
    call = call_of(lambda a, b, c, s: (a - b) * (c * s * c), "rd", **inputs)
    assert allowed(call, a * c * s * c - b * c * s * c).ok.all()


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
@pytest.mark.parametrize(
    "summed", [lambda a, b: f.total(a * b, "d"), lambda a, b: f.dot(a, b, "d")]
)
def test_a_factor_that_goes_into_a_sum_may_leave_the_range_there(summed, scale):
    inputs = rows(a=[scale], b=[1 / scale], c=[scale])
    a, b, c = (array for _, array in inputs.values())
    call = call_of(lambda a, b, c: summed(a, b) * c, "rd", **inputs)
    assert allowed(call, a * c * b).ok.all()


def test_the_factors_of_two_sums_may_meet_and_underflow():
    inputs = rows(a=[2.0**50], b=[2.0**-80])
    a, b = (array for _, array in inputs.values())
    call = call_of(lambda a, b: ((a + a) * b) * ((a + a) * b), "rd", **inputs)
    block = allowed(call, b * b * (a + a) * (a + a))
    assert block.ok.all()
    assert not block.unjudged.any()


@pytest.mark.parametrize(
    ("formula", "a", "b", "got"),
    [
        (lambda a, b: 1 / (f.exp(a) - f.exp(b)), [100], [90], np.nan),
        (lambda a, b: 1 / f.total(a, "d") + b, [3e38] * 7 + [-3e38] * 2, [0] * 9, np.nan),
        (lambda a, b: abs(a * a - a * a) * b, [1.1], [np.inf], np.inf),  # with one of them fused
        (lambda a, b: f.total(a, "d") * b, [2, -1], [np.inf] * 2, np.nan),
        (lambda a, b: f.dot(a * a, b, "d"), [1e-30], [np.inf], np.nan),
        (lambda a, b: f.exp(a + b - a), [1e12], [-800], 1),
        (lambda a, b: f.may_truncate(a, FP16) + b, [65505], [0], np.inf),
    ],
    ids=range(7),
)
def test_where_legal_kernels_disagree_wildly_nothing_is_judged(formula, a, b, got):
    call = call_of(formula, "rd", **rows(a=a, b=b))
    assert judge(call, {"y": np.full_like(call["y"], got)}).unjudged == len(a)


def test_an_exp_that_overflows_into_a_reciprocal_or_an_unused_branch_is_judged():
    x = rows(x=[-1000, -100, 100, 1000])
    for formula, right in [
        (lambda x: 1 / (1 + f.exp(-x)), [0, 0, 1, 1]),
        (lambda x: f.where(x > 20, x, f.log(1 + f.exp(x))), [0, 0, 100, 1000]),
    ]:
        call, y = call_of(formula, "rd", **x), FP32.array([right])
        assert [judge(call, {"y": y + step}).wrong for step in (0, 0.01)] == [0, 4]


def welford(kernel, row):
    mean = squares = Fraction(0)
    for count, x in enumerate(row, 1):
        delta = kernel.round(x - mean)
        mean = kernel.round(mean + (kernel.quotient(delta, Fraction(count)) if count > 1 else x))
        squares = kernel.round(squares + kernel.fused(delta * kernel.round(x - mean)))
    r = kernel.function("rsqrt", kernel.round(kernel.quotient(squares, Fraction(len(row))) + 1))
    return [kernel.round(kernel.round(x - mean) * r) for x in row]


def layer_norm(x):
    centred = x - f.mean(x, "d")
    return centred * f.rsqrt(f.mean(centred * centred, "d") + 1)


def online_softmax(kernel, row):
    def exp(x):
        return kernel.function("exp", kernel.round(x)) if x else Fraction(1)

    most, total = row[0], Fraction(0)
    for x in row:
        total = kernel.round(kernel.fused(total * exp(min(most - x, 0))) + exp(min(x - most, 0)))
        most = max(most, x)
    return [kernel.quotient(exp(x - most), total) for x in row]


def softmax(x):
    weights = f.exp(x - f.amax(x, "d"))
    return weights / f.total(weights, "d")


@pytest.mark.parametrize(("formula", "kernel"), [(layer_norm, welford), (softmax, online_softmax)])
@examples(60)
@given(
    st.integers(0, 2**16),
    st.integers(1, 60),
    st.sampled_from([0, 1, 1000]),
    st.sampled_from([1e-3, 1, 40]),
    st.sampled_from([np.sort, np.array, lambda x: x * (np.arange(x.size) == 0)]),
)
def test_a_one_pass_kernel_is_admitted(formula, kernel, seed, width, offset, spread, arranged):
    x = FP32.array(arranged(np.random.default_rng(seed).normal(offset, spread, width)))
    y = kernel(Kernel(random.Random(seed), {}, {}), [number(float(each)) for each in x])
    block = allowed(call_of(formula, "rd", **rows(x=x)), FP32.array([y]))
    assert block.ok.all()
    assert offset or not np.any(block.unjudged)


def matrix_unit(a, b, group):
    """Cuts a group's terms at the last place of the greatest, and then cuts their sum."""
    total, products = Fraction(0), [Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True)]
    for start in range(0, len(products), group):
        terms = [total, *products[start : start + group]]
        place = ulp(max(map(abs, terms)), FP32)
        total = sum(int(term / place) * place for term in terms)
        total = toward(total, -1 if total > 0 else 1, FP32)
    return total


@examples(60)
@given(st.integers(0, 2**16), st.integers(1, 70), st.sampled_from([1, 4, 16]), st.booleans())
def test_a_matrix_unit_that_truncates_is_admitted(seed, length, group, adverse):
    a, b = FP16.array(np.random.default_rng(seed).standard_normal((2, length)))
    if adverse:  # each later term is just under the first one's last place
        a[:], b[:], a[0], b[0] = 2.0**-11 - 2.0**-22, 2.0**-12, 1, 1
    call = call_of(lambda a, b: f.total(a * b, "k"), "mn", a=("mk", a[None]), b=("nk", b[None]))
    block = allowed(call, FP32.array([[matrix_unit(wide(a), wide(b), group)]]))
    assert block.ok.all()
    assert not np.any(block.unjudged)


@pytest.mark.parametrize(
    ("formula", "roundoffs"),
    [
        (lambda x: x * x, 1),
        (lambda x: x * x * x, 2),
        (lambda x: x + x * x, 1.5),
        (lambda x: x / x, 5),
        (f.sqrt, 6),
        (f.rsqrt, 4),
        (f.exp, 10),
        (f.log, 8 * 2**23),
        (f.tanh, 32 / np.tanh(1)),
        (f.erf, 32 / 0.8427),
        (lambda x: f.total(x, "d"), 9),
        (lambda x: f.may_round(x, BF16), 2),  # the way to 1
        (lambda x: f.may_round(x * (1 + 2**-8), BF16), (2**16 + 1) / (1 + 2**-8)),
        (lambda x: f.may_truncate(x, BF16), 2**17),
    ],
    ids=range(14),
)
def test_a_rule_allows_what_it_says_and_no_more(formula, roundoffs):
    block = allowed(call_of(formula, "rd", **rows(x=[1 + 2.0**-23] * 10)))
    assert block.error / block.value / FP32.u == pytest.approx(roundoffs, rel=1e-4)


def test_one_rounding_too_many_is_refused():
    inputs = rows(**dict(zip("ab", 1 + np.random.default_rng(0).random((2, 500)), strict=True)))
    a, b = (array for _, array in inputs.values())
    call = call_of(lambda a, b: a * b, "rd", **inputs)
    assert judge(call, {"y": a * b}).wrong == 0
    assert judge(call, {"y": a * np.float32(3) * b / np.float32(3)}).wrong > 0


@pytest.mark.parametrize("any_data", [False, True])
@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a + b,
        lambda a, b: a * (1 + b) - a * b + b,
        lambda a, b: f.total(a + b, "d"),
        lambda a, b: f.maximum(f.dot(a, b, "d") + b, 0),
    ],
    ids=range(4),
)
def test_where_no_step_can_round_a_tie_goes_to_even(formula, any_data):
    call = call_of(formula, "rd", BF16, Rules(any_data=any_data), **rows(a=[256], b=[1]))
    wrong = [judge(call, {"y": BF16.array([[got]])}).wrong for got in (256, 258)]
    assert wrong == [0, 1]
