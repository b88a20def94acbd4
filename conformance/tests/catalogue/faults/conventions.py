"""Ports that follow a convention that they do not declare, or declare one and break it."""

import numpy as np

from ..base import BACKWARD, FORWARD, Then, using
from ..block import (
    ADD_NORM,
    ATTENTION,
    BLOCK_NORMS,
    GELU_TANH,
    LAYER_NORM,
    LINEAR,
    LOG_SOFTMAX,
    QUANTIZE,
    SILU,
    SOFTMAX,
)
from ..formats import E4M3, FP32, significand, through, ties_away, toward_zero
from .block_norms import one_pass
from .kinds import IN_STORAGE, ROUNDED, SWALLOWED, clipped, groups, keep, tail, when, where
from .linear import operands, splits_in_storage

GROUPS = formula, precision = groups("formula", "precision")
NORMS = FORWARD + BLOCK_NORMS

EXACT = {
    "round_before_gamma": NORMS,
    "one_plus_gamma": NORMS,
    "round_residual": ADD_NORM,
    "round_activation": SILU,
    "top_left": ATTENTION,
    "reciprocal_scale": QUANTIZE,
    "no_saturation": QUANTIZE,
}
for name, ops in EXACT.items():
    formula(
        f"undeclared_{name}",
        ops,
        f"It follows {name} and does not say so.",
        ROUNDED,
        follows=name,
        declares="",
    )
    formula(f"declares_{name}", ops, f"It declares {name} and follows the default.", declares=name)


def stored_by(store):
    return Then(lambda v, c: store(v, c.dtype).astype(FP32))


def under(name, fault, ops, summary, diagnoses="", **changes):
    precision(
        f"{name}_{fault}", ops, f"Under {name}, {summary}", diagnoses, follows=name, **changes
    )


precision("undeclared_tf32", LINEAR, "Operands have 11 bits.", **operands(keep(11)))
precision("undeclared_tf32", ATTENTION, "q and k have 11 bits.", x=keep(11), k=keep(11))
precision(
    "undeclared_round_scores",
    ATTENTION,
    "The scaled scores are rounded to the dtype.",
    ROUNDED,
    scaled=IN_STORAGE,
)
precision("undeclared_approximate", SOFTMAX + SILU, "exp has 14 good bits.", exps=keep(14))
precision("undeclared_approximate", GELU_TANH, "tanh has 11 good bits.", curve=keep(11))
formula(
    "declares_one_of_two",
    ADD_NORM,
    "It follows round_residual and round_before_gamma, and declares the first.",
    ROUNDED,
    follows="round_residual round_before_gamma",
    declares="round_residual",
)

under(
    "round_before_gamma",
    "truncated",
    NORMS,
    "the normalised value is truncated.",
    normed=stored_by(toward_zero),
)
under(
    "round_before_gamma",
    "r_rounded",
    FORWARD + LAYER_NORM,
    "r is rounded too.",
    ROUNDED,
    r=IN_STORAGE,
)
under(
    "round_before_gamma",
    "not_in_tail",
    FORWARD,
    "the tail of a row past 64 is not rounded.",
    **where(lambda c: tail(c) & (c.D > 64), gained=lambda c: c.normed),
)
under(
    "round_before_gamma",
    "not_when_wide",
    ADD_NORM,
    "rows wider than 8,192 are not rounded.",
    **when(lambda c: c.D > 8192, gained=lambda c: c.normed),
)
under(
    "round_before_gamma",
    "ties_away",
    FORWARD,
    "the last store rounds ties away.",
    "ties_away",
    narrow=using(ties_away),
)
under("round_before_gamma", "one_pass", LAYER_NORM, "the variance is E[x²] − E[x]².", mean=one_pass)
under(
    "one_plus_gamma",
    "in_storage",
    NORMS,
    "1 + gamma is rounded to the dtype.",
    ROUNDED,
    gain=IN_STORAGE,
)
under(
    "one_plus_gamma",
    "beta_too",
    LAYER_NORM,
    "1 is added to beta too.",
    shift=Then(lambda v, c: v + 1),
)
under(
    "one_plus_gamma",
    "zero_skipped",
    FORWARD,
    "a gamma of −1 gives 0 beside a NaN.",
    SWALLOWED,
    product=Then(lambda v, c: np.where(c.gain == 0, 0, v)),
)
under(
    "fp32_weights",
    "rounded",
    NORMS + BACKWARD,
    "gamma is rounded to x's dtype.",
    ROUNDED,
    w=IN_STORAGE,
)
under(
    "fp32_weights",
    "beta_rounded",
    LAYER_NORM,
    "beta is rounded to x's dtype.",
    ROUNDED,
    shift=IN_STORAGE,
)
under(
    "fp32_weights",
    "dgamma_rounded",
    BACKWARD,
    "the gradient is rounded to x's dtype before it joins dgamma.",
    ROUNDED,
    gradient=IN_STORAGE,
)
under(
    "round_residual",
    "squares_unrounded",
    ADD_NORM,
    "the squares are those of the unrounded sum.",
    squares=lambda c: c.s * c.s,
)
under(
    "round_residual",
    "truncated",
    ADD_NORM,
    "the norm reads a truncated sum.",
    read=lambda c: toward_zero(c.s, c.dtype).astype(FP32),
)
under(
    "round_activation",
    "sigmoid_too",
    SILU,
    "the sigmoid is rounded too.",
    ROUNDED,
    silu=lambda c: c.x * through(1 / (1 + c.exps), c.dtype),
)
under(
    "round_activation",
    "ties_away",
    SILU,
    "the last store rounds ties away.",
    "ties_away",
    narrow=using(ties_away),
)
under(
    "top_left",
    "not_when_decoding",
    ATTENTION,
    "a single query sees every key.",
    **when(lambda c: c.Lq == 1, diagonal=lambda c: c.length),
)
under(
    "top_left",
    "not_with_more_queries",
    ATTENTION,
    "more queries than keys align at the bottom right.",
    diagonal=lambda c: min(0, c.length - c.Lq),
)
under(
    "round_scores",
    "of_5_bits",
    ATTENTION,
    "16-bit kernels' scores keep 5 bits.",
    **when(lambda c: c.dtype != FP32, scaled=keep(5)),
)
under("round_scores", "fp32_too", ATTENTION, "FP32 scores keep 11 bits.", scaled=keep(11))
under(
    "round_scores",
    "finite_mask",
    ATTENTION,
    "a masked key scores −10,000.",
    scores=Then(
        lambda v, c: np.where(np.isneginf(v) & ~np.isneginf(v).all(-1, keepdims=True), -1e4, v)
    ),
)
under(
    "tf32",
    "is_bf16",
    LINEAR,
    "FP32 operands keep 8 bits.",
    **when(lambda c: c.dtype == FP32, **operands(keep(8))),
)
under(
    "tf32",
    "is_bf16",
    ATTENTION,
    "FP32 operands keep 8 bits.",
    **when(lambda c: c.dtype == FP32, **dict.fromkeys("xkv", keep(8))),
)
under("tf32", "bias_cut", LINEAR, "the bias keeps 11 bits too.", shift=keep(11))
under(
    "tf32",
    "is_fp16",
    LINEAR,
    "FP32 operands have FP16's range.",
    **when(lambda c: c.dtype == FP32, **operands(clipped(-65504, 65504))),
)
under(
    "tf32",
    "splits_in_storage",
    LINEAR,
    "partial sums are rounded to the dtype.",
    ROUNDED,
    product=splits_in_storage,
)
under(
    "approximate",
    "exp_of_10_bits",
    SOFTMAX + LOG_SOFTMAX + SILU,
    "exp has 10 good bits.",
    exps=keep(10),
)
under("approximate", "tanh_of_8_bits", GELU_TANH, "tanh has 8 good bits.", curve=keep(8))
under(
    "approximate",
    "mask_has_weight",
    SOFTMAX,
    "exp's operand is raised to −30.",
    shifted=clipped(-30, None),
)
under(
    "reciprocal_scale",
    "of_23_bits",
    QUANTIZE,
    "1/scale keeps 23 bits.",
    quotient=lambda c: c.x * significand(1 / c.scale, 23),
)
under(
    "no_saturation",
    "too_early",
    QUANTIZE,
    "all that lies above 448 gives NaN in E4M3, though up to 464 rounds down.",
    y=Then(lambda v, c: np.where((np.abs(v) > 448) & (c.out_dtype == E4M3), np.nan, v)),
)
under(
    "no_saturation",
    "nan_for_infinity",
    QUANTIZE,
    "overflow gives NaN in E5M2 too.",
    y=Then(lambda v, c: np.where(np.abs(v) >= 61440, np.nan, v)),
)
