"""What the four RMSNorm ops share: their rows of x, their clauses on r, and their diagnoses."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.clauses import bounded
from opconform.inputs import shapes, values
from opconform.inputs.draw import Draw, Kind, Window, ruled
from opconform.judge import as_if, matches
from opconform.numerics import rms
from opconform.numerics.bounds import MOST_TERMS, Bound
from opconform.numerics.double_double import leading
from opconform.numerics.formats import FP32, Array, wide
from opconform.numerics.intervals import Bounded, Formula
from opconform.spec import Arg, Args, Call, Diagnosis, Op

EPS = Arg("eps", "scalar", "added to the mean of the squares: 0, or from 2⁻⁴⁰ to 1")
R = r"r &= 1 \Big/ \sqrt{\frac{1}{D} \sum_j x_j^2 + eps}"
RHO = r"\rho &= 6u + \gamma(n)/2"

_LONG_SUMS = shapes.listed((3, 32769), (2, 65543), (131, 1031), (2, 2**19 + 19), (70001, 3))


def ordinary(draw: Draw) -> Args:
    """An eps large enough to matter."""
    return {"eps": abs(draw.between("eps", -3, 0))}


def _thinned(draw: Draw, x: Array, count: int) -> Array:
    """Rows with few non-zero elements, each of which then weighs enough to be missed."""
    sparse = np.zeros(draw.dims, x.dtype)
    at = values.positions(draw.rng, draw.dims[draw.op.width_axis], count)
    _by_row(draw, sparse)[..., at] = _by_row(draw, x)[..., at]
    return sparse


def _within_the_bound(draw: Draw, args: Args) -> Args:
    """The bound does not hold for longer dense rows."""
    too_long = draw.dims[draw.op.width_axis] > MOST_TERMS
    return {"x": _thinned(draw, args["x"], 2000)} if too_long else {}


def _by_row(draw: Draw, x: Array) -> Array:
    """A view of `x` with the elements of each row along the last axis."""
    return np.moveaxis(x, draw.op.width_axis, -1)


def _some_rows(draw: Draw) -> Array:
    """A mask over `_by_row`'s leading axes, with a row marked and, if it can, one not."""
    shape = _by_row(draw, np.broadcast_to(0, draw.dims)).shape[:-1]
    return np.asarray(draw.rng.permutation(math.prod(shape)) % 3 == 0).reshape(shape)


def _marked(draw: Draw, call: Call, kind: Kind) -> Call:
    """The call with one value of the kind in some rows of x."""
    x = np.array(call["x"])
    by_row, chosen = _by_row(draw, x), _some_rows(draw)
    count = int(chosen.sum())
    at = draw.rng.choice(values.positions(draw.rng, by_row.shape[-1], 8), count)
    at[0] = draw.pick(at[0], -1)
    rows = by_row[chosen].reshape(count, -1)
    rows[np.arange(count), at] = kind(draw.rng, draw.fmt("x"), (count,))
    by_row[chosen] = rows
    return call.having(x=x)


def _zero_rows(draw: Draw) -> Array:
    x: Array = draw.ordinary("x")
    by_row = _by_row(draw, x)
    by_row[_some_rows(draw)] = values.zeros(draw.rng, draw.fmt("x"), by_row.shape[-1:])
    return x


def _exactly_summable(draw: Draw) -> Array:
    """Multiples of a power of two, as many bits long as leaves every partial sum exact."""
    fmt, width = draw.fmt("x"), draw.dims[draw.op.width_axis]
    compute = draw.fmt("compute") if "compute" in draw.op.arg else FP32
    most = min(math.isqrt((2**compute.precision - 1) // width), 2**fmt.precision)
    size = draw.rng.integers(draw.pick(1, (most + 1) // 2), most + 1, draw.dims, np.int32)
    magnitudes = (size * 2.0 ** (2 - most.bit_length())).astype(fmt.dtype)
    return values.signed(draw.rng, fmt, magnitudes.view(fmt.uint))


def _sprinkled(draw: Draw, name: str, kind: Kind) -> Any:
    return draw.some(name, kind, 0.05) if draw.op.arg[name].axes else draw.of(name, kind)


def rows_of(call: Call) -> rms.Rows:
    compute = call.args.get("compute", FP32)
    return rms.rows(call["x"], call["eps"], call.op.width_axis, call.rules, compute)


def add(op: Op, sharpen: Callable[[Draw, Call], Call] = lambda draw, call: call) -> None:
    """`sharpen` may set the other inputs so that the output shows a smaller error in r."""
    others = [arg.name for arg in (*op.inputs[1:], *op.scalars) if arg.name != "eps"]
    small_dy = {"dy": (-11, -8)} if "dy" in others else {}  # keeps an FP16 dx finite as r grows

    @op.clause(big=shapes.listed((67, 4096), (2, 65543)))
    def eps(draw: Draw) -> Call:
        """eps is added to the mean of the squares, under the root, as the FP32 value given."""
        drawn = abs(draw.between("eps", -28, 0))
        eps = draw.full("eps", draw.cycle(drawn, 1e-6, 0, 1e-5, 2.0**-40, 1, 1e-8, 1e-12, drawn))
        root = math.frexp(eps)[1] // 2 if eps else -24
        low = max(root + draw.pick(-2, -1, -1, -6), -op.domain)
        return draw.call(eps=eps, **draw.windows({"x": (low, low + 3), **small_dy}))

    @op.clause(shapes=shapes.widths, big=_LONG_SUMS)
    def sparse_rows(draw: Draw) -> Call:
        """Every element of a row counts in its sums, wherever it lies."""
        count = min(draw.cycle(200, 0, 30), draw.dims[op.width_axis] // 4)
        x = _thinned(draw, draw.between("x", -1, 2), count)
        call = draw.call(x=x, eps=2.0**-20, **draw.windows(small_dy))
        return sharpen(draw, call)

    @op.clause(shapes=shapes.widths, big=_LONG_SUMS)
    def exact_sums(draw: Draw) -> Call:
        """The squares are summed and then divided by D, so a row whose partial sums are all exact
        has no summation error."""
        x = _exactly_summable(draw)  # which may be dense at any width
        return sharpen(draw, ruled(draw.call(x=x).having(x=x), exact_sums=True))

    @op.clause(big=shapes.listed((67, 4096)))
    def zero_row(draw: Draw) -> Call:
        """A row of zeros has r = 1/√eps. So it follows the formula when eps > 0, and gives NaN
        when eps is 0."""
        least = 2.0**-24 if small_dy else 2.0**-40
        eps = draw.full("eps", draw.cycle(1e-6, 0, least, 0.5, 0))
        return draw.call(x=_zero_rows(draw), eps=eps, **draw.windows(small_dy))

    @op.clause(shapes=shapes.joined(shapes.spread, shapes.spread), big=shapes.fast_paths)
    def nan(draw: Draw) -> Call:
        """A NaN in x spoils its own row and no other. A NaN in any input reaches just the outputs
        whose formula holds it, even beside a zero."""
        name, zeroed = draw.cycle("x", *others, "x"), draw.pick("x", *others)
        args = {zeroed: draw.full(zeroed, 0)} if draw.turn % 3 == 2 else {}
        if name == "x":
            return _marked(draw, draw.call(**args), values.nans)
        return draw.call(**args | {name: _sprinkled(draw, name, values.nans)})

    op.confine = _within_the_bound
    op.diagnoses += _R_DIAGNOSES


def add_forward(op: Op, scale: str, bias: str | None) -> None:
    """The clauses of an op that computes x·r·scale + bias."""

    def along_rows(call: Call, name: str) -> Any:
        return call[name][:, None] if len(op.axes) == 3 else call[name]

    def cancelled(draw: Draw, call: Call) -> Call:
        """With a bias that takes away the leading bits, even a 16-bit output shows FP32's last."""
        if bias is None or call[bias] is None:
            return call
        x = call["x"][:1, :, :1] if len(op.axes) == 3 else call["x"]
        r = leading(rows_of(call.having(x=x)).r)
        product = wide(x) * r * wide(along_rows(call, scale))
        opposite = -product.ravel() if op.arg[bias].axes else -product[np.abs(product).argmax()]
        # Where x is 0 any bias will do, and none may be subnormal or overflow.
        fits = (np.abs(opposite) > 2.0**-10) & (np.abs(opposite) < 2.0**13)
        return call.having(**{bias: draw.full(bias, np.where(fits, opposite, 1.0))})

    @op.clause()
    def final_rounding(draw: Draw) -> Call:
        """Only the store rounds to the output dtype."""
        return draw.call()

    if bias:

        @op.clause(big=shapes.listed((67, 4096)))
        def cancellation(draw: Draw) -> Call:
            """The bias is added before the final rounding, so it may cancel the product."""
            x = wide(draw.ordinary("x"))
            alike = x[:1, :, :1] if len(op.axes) == 3 else np.sign(x) * (1 + np.abs(x) / 64)
            call = draw.call(x=draw.full("x", alike), **{bias: draw.ordinary(bias)})
            return cancelled(draw, call)

    add(op, lambda draw, call: cancelled(draw, call) if draw.turn % 2 else call)

    @op.clause(big=shapes.fast_paths)
    def infinity(draw: Draw) -> Call:
        """A row whose x holds an infinity has r = 0, so that element gives NaN and the others 0,
        plus any bias. An infinite bias gives that infinity."""
        if bias and draw.turn % 3 == 2:
            return draw.call(**{bias: _sprinkled(draw, bias, values.infinities)})
        return _marked(draw, draw.call(), values.infinities)

    def windows(of_scale: Window, of_bias: Window, **x: Window) -> bounded.Windows:
        return {scale: of_scale, **({bias: of_bias} if bias else {}), **x}

    tiny = bounded.TINY
    bounded.add(
        op,
        fp16_range=[windows((-14, 5), (-14, 15)), windows((0, 5), (-14, -10))],  # |x·r| ≤ √D
        overflowing=[windows((14, 16), (10, 16)), windows((15, 16), (-3, 3))],
        tiny=[
            windows((-16, -12), tiny, x=(-24, -10)),
            windows((-1, 1), (-3, 0), x=(-24, -14)),
            windows(tiny, tiny),
            windows((-14, -12), tiny),
            windows((-14, -12), (-14, -13)),
        ],
    )

    def rounded_early(call: Call) -> dict[str, Formula]:
        fmt, rows = call.dtypes[0], rows_of(call)

        def bound(x: Array, r: Array, rho: Array, scale: Array, bias: Array) -> Bound:
            low, high = (fmt.round(x * r * (1 + side * (rho + FP32.u))) for side in (-1, 1))
            product = (low + high) / 2 * scale
            error = np.abs((high - low) / 2 * scale) + 2 * FP32.u * (np.abs(product) + np.abs(bias))
            return Bound(product + bias, error)

        shift = along_rows(call, bias) if bias and call[bias] is not None else 0.0
        operands = call["x"], leading(rows.r), rows.rho, along_rows(call, scale), shift
        return {"y": Bounded(bound, *operands)}

    sentence = f"x·r is rounded to {{dtype}} before {scale} multiplies it."
    op.diagnoses.append(Diagnosis("intermediate_rounded", sentence, matches(rounded_early)))


def _with_eps(eps: Callable[[Array, float, int], Any]) -> Any:
    """A wrong formula for r is the right one with another eps, which may differ from row to row."""

    def change(call: Call) -> Call:
        axis = call.op.width_axis
        mean = np.mean(wide(call["x"]) ** 2, axis, keepdims=True)
        return replace(
            call, args=call.args | {"eps": eps(mean, call["eps"], call["x"].shape[axis])}
        )

    return as_if(change)


_R_DIAGNOSES = [
    Diagnosis(key, sentence, _with_eps(eps), tested_by=("eps", "formula"))
    for key, sentence, eps in [
        (
            "eps_outside_root",
            "eps is added after the square root.",
            lambda mean, eps, width: eps * (2 * np.sqrt(mean) + eps),
        ),
        ("eps_ignored", "eps is left out.", lambda mean, eps, width: 0.0),
        (
            "eps_before_mean",
            "eps is added to the sum of the squares before the division by D.",
            lambda mean, eps, width: eps / width,
        ),
        (
            "divisor_d_minus_1",
            "the sum of the squares is divided by D − 1.",
            lambda mean, eps, width: eps + (mean / (width - 1) if width > 1 else np.nan),
        ),
    ]
]
