"""Kinds of fault that the first ops have, in the transformer ops."""

from dataclasses import replace
from functools import partial

from ..block import (
    ADD_NORM,
    ATTENTION,
    BLOCK,
    BLOCK_NORMS,
    GELU,
    GELU_TANH,
    IN_PLACE,
    LAYER_NORM,
    LINEAR,
    LOG_SOFTMAX,
    QUANTIZE,
    ROPE,
    SILU,
    SOFTMAX,
)

# Each kind, by the name that it has in one of the first ops.
KINDS = {
    "modulate.truncation": SOFTMAX + LAYER_NORM + GELU + SILU + ROPE + LINEAR + ATTENTION,
    "modulate.exact_ties_away": ROPE + LINEAR,
    "modulate.saturation": LOG_SOFTMAX + BLOCK_NORMS + SILU + ROPE + LINEAR,
    "modulate.tail_not_written": BLOCK,
    "modulate.tail_overrun": SOFTMAX + GELU_TANH + ROPE + LINEAR + ATTENTION + QUANTIZE,
    "modulate.tail_overrun_when_large": LOG_SOFTMAX + SILU + LINEAR + ATTENTION,
    "modulate.no_stride_loop": BLOCK,
    "modulate.last_chunk_dropped": GELU + SILU + QUANTIZE,
    "modulate.index_wraps": LAYER_NORM + GELU_TANH + ROPE + LINEAR + ATTENTION,
    "modulate.row_limit": SOFTMAX + BLOCK_NORMS + ROPE + LINEAR,
    "modulate.last_rows_dropped": LOG_SOFTMAX + ADD_NORM + ROPE,
    "modulate.from_133_by_4097": SOFTMAX + LAYER_NORM + LINEAR,
    "rms_norm_forward.last_not_summed_when_wide": BLOCK_NORMS,
    "rms_norm_forward.partial_sums_lost": BLOCK_NORMS,
    "rms_norm_forward.entry_for_2880": BLOCK_NORMS,
    "rms_norm_forward.entry_for_18432": ADD_NORM,
    "rms_norm_forward.from_512_by_7168_bf16": BLOCK_NORMS,
    "rms_norm_forward.from_4096_by_1024": LAYER_NORM,
    "add_row_bias_inplace.entry_for_11008_fp16": SILU,
    "modulate.old_output_read": SOFTMAX + GELU + LINEAR + ATTENTION,
    "modulate.zeros_not_written": SOFTMAX + SILU + LINEAR + ATTENTION + QUANTIZE,
    "modulate.output_cleared_first": IN_PLACE,
    "modulate.alias_tail_done_twice": GELU + SILU,
    "rms_norm_forward.x_as_scratch_when_wide": BLOCK_NORMS,
    "rms_norm_backward.side_overrun": ADD_NORM,
    "broadcast_mul.unused_read_past_end": LINEAR + ATTENTION,
    "modulate.alignment_assumed": SOFTMAX + GELU + ROPE + LINEAR + ATTENTION + QUANTIZE,
    "modulate.operand_alignment_assumed": ADD_NORM + SILU + LINEAR,
    "modulate.shift_alignment_assumed": LAYER_NORM + LINEAR,
    "broadcast_mul.alignment_assumed_when_large": GELU_TANH + LINEAR + QUANTIZE,
    "modulate.vector_cached_by_address": BLOCK_NORMS + LINEAR,
    "rms_norm_forward.eps_compiled_in": BLOCK_NORMS,
    "rms_norm_forward.nan_outlives_call": SOFTMAX + ATTENTION,
    "rms_norm_forward.missing_barrier": LAYER_NORM,
    "rms_norm_forward.wrong_after_empty_call": ROPE + ATTENTION,
    "modulate.x_taken_as_dense": SOFTMAX + SILU + ROPE + LINEAR + ATTENTION,
    "modulate.shared_scratch": LOG_SOFTMAX + LINEAR + ATTENTION,
}


def over(faults):
    by_name = {fault.name: fault for fault in faults}
    return [moved(by_name[name], op) for name, ops in KINDS.items() for op in ops]


def moved(fault, op):
    build = partial(fault.build.func, (op,), **fault.build.keywords)
    return replace(fault, name=f"{op}.{fault.name.partition('.')[2]}", op=op, build=build)
