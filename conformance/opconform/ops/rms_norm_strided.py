import itertools

from opconform.clauses import add_common, formula, rms
from opconform.clauses.rms_reference import forward, rows_of
from opconform.inputs import shapes
from opconform.inputs.draw import Draw
from opconform.numerics.bounds import Bound
from opconform.numerics.double_double import leading
from opconform.numerics.formats import BF16, FP16, FP32, FP64
from opconform.numerics.intervals import Bounded, Formula
from opconform.spec import Arg, Args, Call, Op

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
)


def _reference(call: Call) -> dict[str, Formula]:
    rows = rows_of(call)
    return {
        "y": forward(call, rows, "scale", "bias"),
        "inv_rms": Bounded(
            lambda r, rho, beyond: Bound(r, leading(r) * rho, beyond),
            *(per_row[:, 0] for per_row in (rows.r, rows.rho, rows.beyond)),
        ),
    }


def _ordinary(draw: Draw) -> Args:
    return rms.ordinary(draw) | dict.fromkeys(draw.cycle([], ["bias"], ["inv_rms"], [], []))


op = Op(
    "rms_norm_strided",
    summary="Normalises over the middle axis of a tensor, with a dtype for each argument.",
    formula=r"""r_{os} &= 1 \Big/ \sqrt{\frac{1}{inner} \sum_i x_{ois}^2 + eps}
y_{ois} &= x_{ois} \cdot r_{os} \cdot scale_i + bias_i""",
    bound=rf"""{rms.RHO}
E_y &= |x \cdot r \cdot scale| \cdot (\rho + 3u) + u \cdot |bias|
E_r &= r \cdot \rho""",
    args=(
        Arg("x", "in", "the tensor, with one r for each (outer, stride)", _TENSOR),
        Arg("scale", "in", "one gain per inner index", ("inner",), typed=1),
        Arg("bias", "in", "one offset per inner index", ("inner",), typed=1, optional=True),
        rms.EPS,
        Arg("y", "out", "the normalised tensor", _TENSOR, typed=2),
        Arg("inv_rms", "out", "r", ("outer", "stride"), typed=3, optional=True),
        Arg("compute", "dtype", "FP32 or FP64, and FP64 whenever x or scale is", typed=3),
    ),
    reference=_reference,
    example={"x": [[[1, 6], [3, -8]]], "scale": [1, 2], "bias": [0, 0.5], "eps": 0},
    notes="""Here a row is the `inner` elements that share one (outer, stride), and D is `inner`.
x, scale and y are each FP64, FP32, FP16 or BF16, and y may be any of them under either compute
type. eps is FP32 under both. An FP64 result may pass through FP32 on its way to a 16-bit y, which
adds 2⁻²⁴·|v| to E. inv_rms is +∞ for a zero row when eps is 0. An infinite scale is left open.
NCHW and NHWC tensors both map onto this op: N = 2, C = 3, H = W = 4, stored NHWC and normalised
over H and W, is outer 2, inner 16, stride 3.""",
    core=_DEFAULT[:1],
    dtypes=_DEFAULT,
    more_dtypes=tuple(dtypes for dtypes in _ALL if dtypes not in _DEFAULT),
    sampled=_DEFAULT[3:],
    type_names=("x", "scale", "y", "compute"),
    ordinary=_ordinary,
)
formula.add(
    op,
    """With r = 1/√(Σx²/inner + eps) over each (outer, stride), y is x·r·scale + bias and inv_rms
    is r, all worked out in the compute type or wider.""",
)

_STRIDES = [*range(2, 10), *shapes.around_powers(4, 8), 1024, 1025]
_STRIDED = [(1 + n % 3, (5, 16, 33, 2)[n % 4], stride) for n, stride in enumerate(_STRIDES)]


@op.clause(
    shapes=shapes.listed(*_STRIDED, (3, 3, 3), (8, 8, 8), (2, 1025, 9), (2, 260, 64)),
    big=shapes.listed((2, 300, 520), (3, 4100, 17), (300, 7, 100)),
)
def strides(draw: Draw) -> Call:
    """The elements that share an r lie `stride` apart, for any stride."""
    return draw.call()


@op.clause(paths=2)
def optional_arguments(draw: Draw) -> Call:
    """bias and inv_rms may each be left out."""
    call = draw.call(bias=draw.ordinary("bias"))
    return call.having(**dict.fromkeys(draw.cycle(["bias", "inv_rms"], ["bias"], ["inv_rms"], [])))


rms.add_forward(op, scale="scale", bias="bias")
add_common(op)
