"""The clauses draw what they say they do."""

import math

import numpy as np
import pytest

from opconform.inputs.limits import Limits
from opconform.judging.domain import in_domain
from opconform.judging.oracle import compare, judge
from opconform.judging.properties import Property
from opconform.numerics.double_double import leading
from opconform.numerics.formats import BF16, FLOATS, FORMAT_OF, FP16, FP32, bits_of, wide
from opconform.ops import CLAUSES, OPS
from opconform.ops.common.attention_inputs import visible

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMBINATIONS = [(op, dtypes) for op in OPS.values() for dtypes in op.dtypes]
# The only clauses in which each kind of value may be an input or a result.
HOME = {
    "nan": {
        "nan",
        "nan_at_row_ends",
        "nan_bound",
        "aliasing_nan",
        "infinity",
        "zero_coefficient",
        "special_coefficient",
        "by_zero",
        "zero_row",
    },
    "infinity": {
        "nan_bound",
        "crossed_bounds",
        "masked",
        "masked_keys",
        "hidden_scores",
        "no_key",
        "infinity",
        "overflow",
        "aliasing_nan",
        "zero_coefficient",
        "special_coefficient",
        "by_zero",
        "zero_row",
    },
    "subnormal": {"subnormals", "subnormal_rounding"},
    "negative zero": {
        "signed_zero",
        "nan",
        "aliasing_nan",
        "infinity",
        "by_zero",
        "subnormals",
        "subnormal_rounding",
    },
}


def calls(clause, dtypes, **options):
    drawn = []
    Property(clause, dtypes, **options).run(drawn.append)
    return drawn


def poisoned(call):
    return {arg.name: call[arg.name] for arg in call.op.outputs if call[arg.name] is not None}


def kinds_in(clause, call):
    """The special kinds of value among a call's inputs and right results."""
    representable = [
        (wide(call[arg.name]), arg.format(call.dtypes))
        for arg in (*call.op.inputs, *call.op.scalars)
        if call[arg.name] is not None
    ]
    for _, block in compare(call, poisoned(call)) if call.elements else ():
        assert not np.any(block.unjudged), clause.id
        result = block.fmt.round(leading(block.value))
        # A bounded op may flush such a result, except in the clause on subnormals.
        kept = result if call.op.exact else np.where(np.abs(result) < 1, 0, result)
        representable.append((kept, block.fmt))
    found = set()
    for values, fmt in representable:
        size = np.abs(values)
        kinds = {
            "nan": np.isnan(size),
            "infinity": np.isinf(size),
            "subnormal": (size > 0) & (size < fmt.min_normal) & bool(fmt.precision),
            "negative zero": (size == 0) & np.signbit(values) & call.op.exact,
        }
        found |= {kind for kind, where in kinds.items() if where.any()}
    return found


@pytest.mark.parametrize(("op", "dtypes"), COMBINATIONS, ids=str)
def test_special_values_stay_in_their_own_clauses_and_the_rest_in_the_domain(op, dtypes):
    for clause in op.clauses.values():
        if clause.tier == "kernel" and clause.only(dtypes):
            found = set()
            prop = Property(clause, dtypes, slow=True, seed=7)
            for call in map(prop.call, prop.listed[:: 1 + len(prop.listed) // 40 * 4]):
                found |= (kinds := kinds_in(clause, call))
                exact = clause.id == "add_rms_norm.subnormals"  # a residual's are kept in any dtype
                assert kinds & {"nan", "infinity"} or in_domain(call) or exact, clause.id
            if clause.id in ("softmax.nan", "log_softmax.nan"):  # it may lie among masked elements
                found.discard("infinity")
            assert all(clause.name in HOME[kind] for kind in found), (clause.id, found)
            wanted = {"nan": "nan", "infinity": "infinity", "overflow": "infinity"}.get(clause.name)
            saturates = (op.name, clause.name) == ("quantize_fp8", "overflow")
            assert wanted is None or wanted in found or saturates, clause.id


def cast_inputs(src, dst):
    clauses = [c for c in OPS["cast"].clauses.values() if c.tier == "kernel" and c.only((src, dst))]
    pooled = [Property(c, (src, dst), slow=True) for c in clauses if c.dense]
    drawn = [prop.call(case) for prop in pooled for case in prop.listed]
    return np.concatenate([bits_of(call["src"]).ravel() for call in drawn])


@pytest.mark.parametrize("dst", FLOATS, ids=str)
@pytest.mark.parametrize("src", [FP16, BF16], ids=str)
def test_every_16_bit_value_goes_through_every_cast(src, dst):
    assert np.unique(cast_inputs(src, dst)).size == 2**16


@pytest.mark.parametrize("dst", [FP16, BF16], ids=str)
def test_fp32_is_cast_on_and_beside_every_tie(dst):
    representable = (
        np.arange(dst.power_bits(dst.emax + 1) + 1, dtype=np.uint16).view(dst.dtype).astype(float)
    )
    representable[-1] = 2.0 ** (dst.emax + 1)
    ties = bits_of(((representable[:-1] + representable[1:]) / 2).astype(np.float32))
    wanted = np.concatenate([ties - 1, ties, ties + 1])
    assert np.isin(np.concatenate([wanted, wanted | 0x80000000]), cast_inputs(FP32, dst)).all()


def test_the_exhaustive_clause_has_every_fp32_value():
    prop = Property(CLAUSES["cast.exhaustive"], (FP32, FP16))
    first, second, last = (bits_of(prop.call(prop.listed[n])["src"]).ravel() for n in (0, 1, -1))
    assert (np.diff(np.concatenate([first, second])) == 1).all()
    assert (first[0], last[-1], first.size * len(prop.listed)) == (0, 2**32 - 1, 2**32)


@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_the_default_run_has_large_shapes(op):
    kernel = [clause for clause in op.clauses.values() if clause.tier == "kernel"]
    shapes = [
        case.shape
        for c in kernel
        if c.only(op.dtypes[0])
        for case in Property(c, op.dtypes[0]).listed
    ]
    # A head is never that wide, and a longer mean has no bound.
    wide_enough = {"rope": 512, "attention": 512, "layer_norm": 200_000}.get(op.name, 1_000_000)
    assert max(shape[op.width_axis] for shape in shapes) > wide_enough
    others = [size for s in shapes for axis, size in enumerate(s) if axis != op.width_axis]
    assert not others or max(others) > 65_536
    largest = Property(op.clauses["index_width"], op.dtypes[0]).listed
    sizes = [dict(zip(op.axes, case.shape, strict=True)) for case in largest]
    for arg in op.arrays:
        if arg is op.args[0] or (len(arg.axes) > 1 and arg.name not in ("cos", "sin", "inv_rms")):
            assert max(math.prod(map(each.get, arg.axes)) for each in sizes) > 2**31, arg.name


def test_the_strided_types_are_wider_and_narrower_than_each_other_under_both_compute_types():
    op = OPS["rms_norm_strided"]
    assert len(set(op.all_dtypes)) == 100
    wider = {
        (d[3], i, j) for d in op.dtypes for i in range(3) for j in range(3) if d[i].size > d[j].size
    }
    assert len(wider) == 2 * 6


@pytest.mark.parametrize("conventions", [[], ["top_left"]], ids=str)
def test_a_query_with_no_key_stays_in_its_own_clause(conventions):
    op, having = OPS["attention"].following(conventions), set()
    for clause in (each for each in op.clauses.values() if each.tier == "kernel"):
        for call in calls(clause, (FP16,)):
            mask = 0 if call["mask"] is None else wide(call["mask"])
            later = ~visible(op, call.sizes, True) if call["causal"] else False
            if call.elements and np.atleast_1d(later | (mask == -math.inf)).all(-1).any():
                having.add(clause.name)
    assert having == {"no_key"}


@pytest.mark.parametrize("size", [1, 2, 96])
@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_a_calls_arrays_agree_on_their_sizes_whatever_the_limits(op, size):
    sizes = {f"{op}.{axis}": [size if len(op.axes) <= 3 else min(size, 8)] for axis in op.axes}
    for clause in op.clauses.values():
        if clause.tier == "kernel" and clause.only(op.dtypes[0]):
            prop = Property(clause, op.dtypes[0], Limits.parse(sizes))
            for call in (prop.call(case).expanded() for case in prop.listed[:4]):
                for arg in (arg for arg in op.arrays if call[arg.name] is not None):
                    assert call[arg.name].shape == tuple(map(call.sizes.get, arg.axes)), clause.id


@pytest.mark.parametrize("op", [op for op in OPS.values() if "nan" in op.clauses], ids=str)
def test_every_call_about_nan_has_one(op):
    for seed in range(8 if op.name == "rms_norm_vector" else 1):  # whose long rows are thinned
        prop = Property(op.clauses["nan"], op.dtypes[0], seed=seed)
        for case in prop.listed:
            call = prop.call(case)
            given = (call[arg.name] for arg in op.operands)
            assert any(np.isnan(each).any() for each in given if each is not None), (seed, case)


def test_a_seed_gives_one_run_and_another_seed_another():
    def run(seed):
        return [call["y"].tobytes() for call in calls(CLAUSES["clamp.formula"], (FP32,), seed=seed)]

    assert run(1) == run(1)
    # Hypothesis starts each run with its simplest call.
    assert len(set(run(1)) & set(run(2))) <= 1


@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_inputs_obey_the_limits(op):
    limits, dtypes = Limits(width_multiple=24, max_width=500, alignment=32), op.dtypes[1]
    for clause in op.clauses.values():
        if clause.tier in ("kernel", "library") and clause.only(dtypes):
            prop = Property(clause, dtypes, limits, slow=True)
            for call in map(prop.call, prop.listed[::3]):
                assert limits.admits(op, call.shape), clause.id
                assert not any(
                    at % 32 for at in (*call.layout.offsets.values(), call.layout.shift or 0)
                )


# What a real kernel gave for each known input, and the right value.
KNOWN = [
    ("rms_norm_forward.range", 0, [1, -1], [0, -0.0]),
    ("rms_norm_forward.final_rounding", 0, [4.03125, 12.0625], [4.03125, 12.125]),
    ("rms_norm_forward.eps", 0, [0.5], [0.997]),
    ("rms_norm_forward.eps", 0, [0.5], [0.295]),
    ("rms_norm_forward.eps", 1, [0, 0], [math.nan, math.nan]),
    ("rms_norm_backward.accumulates", 0, [1032], [256]),
    ("rms_norm_backward.accumulates", 0, [1032], [1024]),
    ("rms_norm_backward.small_gradients", 0, [2**-27], [0]),
    ("modulate.exact_results", 0, [1], [1 + 2**-7]),
    ("modulate.final_rounding", 0, [0.5], [0]),
    ("axpby_inplace.scalar_precision", 0, [0.25], [0]),
    ("axpby_inplace.final_rounding", 0, [30000], [math.nan]),
    ("div_inplace.true_division", 0, [1], [0.99999994]),
    ("threshold_u8.scalar_precision", 0, [1], [0]),
    ("threshold_u8.nan", 0, [0], [1]),
    ("cast.final_rounding", 0, [1 + 2 / 128], [1 + 1 / 128]),
    ("cast.final_rounding", 1, [1], [1 + 1 / 128]),
    ("cast.nan", 0, [math.nan], [-0.0]),
    ("cast.subnormals", 0, [2**-24], [0]),
    ("cast.subnormal_rounding", 0, [0x98 * 2**-24], [0x99 * 2**-24]),
    ("cast.subnormal_rounding", 0, [0], [0x99 * 2**-24]),
    ("clamp.nan", 0, [math.nan], [0]),
    ("clamp.crossed_bounds", 0, [1], [2]),
    ("clamp.signed_zero", 0, [-0.0], [0.0]),
    ("softmax.running_maximum", 0, [1, 0, 0], [math.nan, 0, 0]),
    ("softmax.masked", 0, [0] * 1024 + [1], [math.nan] * 1025),
    ("softmax.large_offset", 0, [0.5, 0.5], [0, 0]),
    ("log_softmax.large_offset", 0, [-math.log(2)] * 2, [-math.inf] * 2),
    ("log_softmax.large_offset", 1, [-math.log(2)] * 2, [0, 0]),
    ("log_softmax.final_rounding", 0, [-0.00247, -6], [0, -6]),
    ("layer_norm.large_offset", 0, [-1.3416, -0.4472, 0.4472, 1.3416], [math.nan] * 4),
    ("add_rms_norm.residual_rounding", 0, [1 + 2**-7], [1]),
    ("gelu_tanh.tails", 0, [10.5], [math.nan]),
    ("silu_and_mul.tails", 0, [0], [math.nan]),
    ("rope.pairing", 0, [0, 0, 1, 0], [0, 1, 0, 0]),
    ("linear.split_k", 0, [1], [0]),
    ("quantize_fp8.overflow", 0, [448], [math.nan]),
    ("quantize_fp8.final_rounding", 0, [1], [1.125]),
    ("attention.masked_keys", 0, [1], [100]),
    ("attention.large_scores", 0, [1], [0]),
    ("attention.no_key", 0, [0, 1], [math.nan, 1]),
    ("attention.final_rounding", 0, [30000], [math.inf]),
]


def test_every_known_input_is_listed_here():
    known = {(c.id, n) for c in CLAUSES.values() for n in range(len(c.known_inputs))}
    assert known == {row[:2] for row in KNOWN}


@pytest.mark.parametrize(("clause_id", "number", "right", "faulty"), KNOWN)
def test_a_known_input_admits_the_right_value_and_not_the_faulty_one(
    clause_id, number, right, faulty
):
    clause = CLAUSES[clause_id]
    prop = Property(clause, clause.known_inputs[number][0])
    (call,) = (prop.call(case) for case in prop.listed if case.known == number)
    name = "residual" if "residual" in clause.name else clause.op.outputs[-1].name
    for result, wrong in ((right, False), (faulty, True)):
        output = FORMAT_OF[call[name].dtype].array(result).reshape(call[name].shape)
        assert bool(judge(call, {name: output}).mismatch) == wrong
