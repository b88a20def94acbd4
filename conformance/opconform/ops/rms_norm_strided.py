import itertools

from opconform.clauses import library
from opconform.inputs import shapes
from opconform.inputs.draw import Draw
from opconform.inputs.rows import with_outliers
from opconform.inputs.shapes import Own
from opconform.ops.rms import clauses
from opconform.ops.rms.formulas import EPS, InverseRms, inverse_rms
from opconform.spec import BF16, FP16, FP32, FP64, Arg, Call, Misuse, Op, Term

_TENSOR = ("outer", "inner", "stride")
_ALL = [
    (x, scale, y, compute)
    for x, scale, y in itertools.product((FP32, FP16, BF16, FP64), repeat=3)
    for compute in (FP32, FP64)
    if compute is FP64 or FP64 not in (x, scale)
]
# Under each compute type, each of x, scale and y is once wider and once narrower than each other.
_DEFAULT = (
    (FP32, FP32, FP32, FP32),
    (FP16, FP16, FP16, FP32),
    (BF16, BF16, BF16, FP32),
    (FP16, FP32, FP16, FP32),
    (BF16, FP32, BF16, FP32),
    (FP16, FP16, FP32, FP32),
    (FP32, FP32, BF16, FP32),
    (FP32, BF16, FP16, FP32),
    (BF16, FP16, FP64, FP32),
    (FP64, FP64, FP64, FP64),
    (FP64, FP32, BF16, FP64),
    (FP16, FP64, FP16, FP64),
    (BF16, FP16, FP32, FP64),
    (FP32, FP32, FP32, FP64),
    (FP32, FP64, FP32, FP64),
)


def formula(
    x: Term, scale: Term, bias: Term | None, eps: Term, inverse_rms: InverseRms = inverse_rms
) -> tuple[Term, Term]:
    r = inverse_rms(x, eps, "inner")
    return x * r * scale if bias is None else x * r * scale + bias, r


op = Op(
    "rms_norm_strided",
    formula,
    [
        Arg(
            "x",
            "in",
            "the tensor, with one r for each (outer, stride)",
            _TENSOR,
            values=with_outliers,
        ),
        Arg("scale", "in", "one gain per inner index", ("inner",), typed=1),
        Arg("bias", "in", "one offset per inner index", ("inner",), typed=1, optional=True),
        EPS,
        Arg("y", "out", "the normalised tensor", _TENSOR, typed=2),
        Arg("inv_rms", "out", "r", ("outer", "stride"), typed=3, optional=True),
        Arg("compute", "dtype", "FP32 or FP64, and FP64 whenever x or scale is", typed=3),
    ],
    summary="Normalises over the middle axis of a tensor, with a dtype for each argument.",
    sentence="""With r = 1/√(Σx²/inner + eps) over each (outer, stride), y is x·r·scale + bias and
    inv_rms is r, all worked out in the compute type or wider.""",
    example={"x": [[[1, 6], [3, -8]]], "scale": [1, 2], "bias": [0, 0.5], "eps": 0},
    notes="""Here a row is the `inner` elements that share one (outer, stride), and D is `inner`.
x, scale and y are each FP64, FP32, FP16 or BF16, and y may be any of them under either compute
type. eps is FP32 under both. An FP64 result may pass through FP32 on its way to a 16-bit y, which
adds 2⁻²⁴·|v| to E. inv_rms is +∞ for a zero row when eps is 0.
NCHW and NHWC tensors both map onto this op: N = 2, C = 3, H = W = 4, stored NHWC and normalised
over H and W, is outer 2, inner 16, stride 3.""",
    dtypes=_DEFAULT,
    more_dtypes=tuple(dtypes for dtypes in _ALL if dtypes not in _DEFAULT),
    sampled=_DEFAULT[3:],
    type_names=("x", "scale", "y", "compute"),
    width="inner",
    may_be_empty=_TENSOR,
    left_open=("scale",),
)

_STRIDES = [*range(2, 10), *shapes.around_powers(4, 8), 1024, 1025]
_STRIDED = [(1 + n % 3, (5, 16, 33, 2)[n % 4], stride) for n, stride in enumerate(_STRIDES)]
_STRIDED += [(3, 3, 3), (8, 8, 8), (2, 1025, 9), (2, 260, 64)]


@op.clause(
    shapes=shapes.listed(*map(Own, _STRIDED)),
    large_shapes=shapes.listed(*map(Own, [(2, 300, 520), (3, 4100, 17), (300, 7, 100)])),
)
def strides(draw: Draw) -> Call:
    """The elements that share an r lie `stride` apart, for any stride."""
    return draw.call()


@library.clause(op, 3)
def compute_type(draw: Draw) -> Call:
    """A `compute` of 16 bits, or of FP32 beside an FP64 input, is an error."""
    wide_inputs = [arg.name for arg in op.inputs if draw.fmt(arg.name) is FP64]
    narrow = [FP16, BF16, FP32] if wide_inputs else [FP16, BF16]
    blame = ("compute", *wide_inputs)
    return library.misused(draw, [Misuse({"compute": fmt}, blame) for fmt in narrow])


clauses.add_forward(op, scale="scale", bias="bias")
