import math
from dataclasses import replace
from functools import partial

import numpy as np

from opconform.numerics.formats import TF32, Array, wide
from opconform.numerics.formula import cancels, in_base_two, may_round_weights, rounded_once
from opconform.ops.common import attention_clauses, attention_sizes
from opconform.ops.common import attention_inputs as inputs
from opconform.ops.common.conventions import APPROXIMATE, TF32_OPERANDS
from opconform.spec import (
    BOOL,
    FP32,
    Arg,
    Call,
    Convention,
    Diagnosis,
    Op,
    Term,
    amax,
    dot,
    equal,
    exp,
    may_round,
    may_truncate,
    position,
    size,
    take,
    total,
    where,
)

_QUERIES, _KEYS = ("H", "Lq", "D"), ("G", "Lk", "D")


def formula(
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    scale: Term,
    causal: bool,
    top_left: bool = False,
    round_scores: bool = False,
    tf32: bool = False,
    approximate: bool = False,
    of_no_key: float = 0,
) -> Term:
    fmt = q.format
    cut, narrow = tf32 and fmt is FP32, fmt is not FP32

    def rounded(step: Term) -> Term:
        return may_round(step, fmt) if round_scores and narrow else step

    group = (position("H") // (size("H") // size("G"))).named("g")
    k, v = take(k, "G", group), take(v, "G", group)
    factor = where(equal(scale, 0), 1, scale).named("f")  # q may be scaled before it is rounded
    if cut:
        q, k, v = (may_truncate(each, TF32) for each in (q * factor / factor, k, v))
    elif round_scores and narrow:
        q = replace(rounded(q * factor) / factor, format=fmt)
    scores = rounded(rounded(dot(q, k, "D")) * scale).named("d")
    scores = in_base_two(scores if mask is None else rounded(scores + mask)).named("b")
    if causal:
        last = position("Lq") if top_left else position("Lq") + size("Lk") - size("Lq")
        scores = where(position("Lk") <= last, scores, -math.inf)
    scores = rounded_once(scores).named("s")
    greatest = amax(scores, "Lk").named("m")
    weights = exp(rounded(scores - cancels(greatest)), approximate)
    if tf32:  # the weights are an FP32 operand in every dtype
        weights = may_round_weights(weights, "Lk", TF32, cut=True)
    weights = (may_round_weights(weights, "Lk", fmt) if narrow else weights).named("w")
    probabilities = weights / total(weights, "Lk")
    probabilities = may_truncate(probabilities, TF32) if tf32 else probabilities
    probabilities = may_round(probabilities, fmt) if narrow else probabilities
    return where(equal(greatest, -math.inf), of_no_key, dot(probabilities.named("p"), v, "Lk"))


def _open_nans(call: Call) -> Array | None:
    """A kernel may skip what a query does not see, or multiply it by 0, so a NaN there is open."""
    q, k, v, mask = (None if call[n] is None else wide(call[n]) for n in ("q", "k", "v", "mask"))
    assert q is not None and k is not None and v is not None
    bad_keys = (np.isnan(k) | np.isnan(v)).any(-1).repeat(len(q) // len(k), 0)[:, None]
    bad_queries = np.isnan(q).any(-1, keepdims=True)
    bad_mask = False if mask is None else ~(mask < math.inf)
    if not (bad_keys.any() or bad_queries.any() or np.any(bad_mask)):
        return None
    later = ~inputs.visible(call.op, call.sizes, call["causal"])
    hidden = later if mask is None else later | (mask == -math.inf)
    unseen = (hidden & bad_keys | later & bad_mask).any(-1, keepdims=True)
    return np.asarray(unseen | bad_queries & hidden.all(-1, keepdims=True))


op = Op(
    "attention",
    formula,
    [
        Arg("q", "in", "the queries", _QUERIES, domain=(-24, 12), values=inputs.queries),
        Arg("k", "in", "the keys of each group", _KEYS, domain=(-24, 12), values=inputs.keys),
        Arg("v", "in", "the values of each group", _KEYS),
        Arg("mask", "in", "added to the scores", ("Lq", "Lk"), optional=True, values=inputs.mask),
        Arg("scale", "scalar", "multiplies q·k", domain=(-24, 24), values=inputs.scale),
        Arg(
            "causal",
            "scalar",
            "whether a query sees only the keys up to its own",
            typed=BOOL,
            values=inputs.causal,
        ),
        Arg("y", "out", "the weighted values", _QUERIES),
    ],
    summary="Scaled dot-product attention, with grouped heads, a mask and causality.",
    sentence="""y is softmax(scale·q·kᵀ + mask)·v, where head h has the keys and values of group
    h // (H/G).""",
    example={
        "q": [[[1, 0], [0, 2]]],
        "k": [[[1, 1], [0, -1], [2, 0.5]]],
        "v": [[[1, 0], [0, 1], [4, -4]]],
        "mask": None,
        "scale": 0.5,
        "causal": True,
    },
    notes="""H is a multiple of G, and Lk is at least 1. The weights may be rounded to q's dtype
before they meet v, before or after the division by their sum, and that sum may be of either form.
A NaN in a masked key or value, or in a query that sees no key, is left open, and so is a NaN or +∞
in the mask at a key that `causal` hides.""",
    relate=lambda sizes: {"Lk": max(sizes["Lk"], 1), **inputs.whole_groups(sizes)},
    fold=inputs.fold,
    model_shapes=[(1, 64, 128, 1, 128), (1, 1, 128, 1, 1024)],
    cost=lambda sizes: sizes["H"] * sizes["Lq"] * sizes["Lk"] * sizes["D"],
    may_be_empty=("H", "Lq"),
    left_open=("q", "k", "v", "scale"),
    left_open_where=_open_nans,
    without=(
        *("model_widths", "wide_rows", "tall_and_wide"),
        *("past_caches", "many_elements", "sparse_rows", "sparse_sums"),
    ),
    conventions=[
        Convention("top_left", "Causal query i sees the keys up to i.", "PyTorch's is_causal"),
        Convention(
            "round_scores",
            "The scaled q, and the scores at each step, may be rounded to q's dtype.",
            "eager attention in Hugging Face's transformers",
        ),
        APPROXIMATE,  # A report names the first that fits, and this one admits less than the next.
        TF32_OPERANDS,
    ],
)
op.diagnoses.append(
    Diagnosis(
        "no_key_nan",
        "a query that sees no key gives NaN, and must give 0.",
        ("no_key", "formula"),
        partial(formula, of_no_key=math.nan),
    )
)
attention_sizes.add(op)
attention_clauses.add(op)
