"""Faults in a library's checks, errors and resizing."""

import numpy as np

from ..base import (
    ALL,
    AXPBY,
    BACKWARD,
    BIAS,
    BROADCAST,
    BROADCASTS,
    CAST,
    CLAMP,
    DIV,
    FORWARD,
    MODULATE,
    MUL,
    NORMS,
    OUT_OF_PLACE,
    PAIRWISE,
    STRIDED,
    THRESHOLD,
    VECTOR,
    WITH_VECTOR,
)
from ..formats import FP32, INT8, address
from ..library import Library, LibraryError, every_dtype, problems, resize
from .kinds import Group

kind = Group("library", lambda ops, **fields: Library(**fields).port(ops))


def resize_if(condition):
    def variant(tensor, shape, dtype):
        if condition(tensor.array, shape, dtype):
            tensor.array = np.zeros(shape, dtype)

    return variant


def resize_dgamma_if(condition):
    def prepare(q):
        if condition(q.arrays["side"], q):
            q.arrays["side"] = q.tensors["side"].array = np.zeros(q.width, q.x.dtype)

    return prepare


def resize_in_place_operand(q):
    if q.x.shape != q.arrays["w"].shape:
        resize(q.tensors["x"], q.arrays["w"].shape, q.x.dtype)


def reallocate_dgamma(q):
    if not any(problems(q, every_dtype)):
        q.tensors["side"].array = q.arrays["side"].copy()


def flatten(role):
    def prepare(q):
        if q.arrays[role].ndim != 1:
            q.tensors[role].array = q.arrays[role].reshape(-1)

    return prepare


def clear_before_error(q):
    if any(problems(q, every_dtype)):
        q.arrays[q.outputs[-1]][...] = 0


def lose_source(q):
    if q.tensors["x"] is q.tensors["out"] and q.x.dtype != q.dtype:
        q.arrays["x"] = np.zeros_like(q.x)


def also_refuses(condition):
    def variant(q, supported):
        yield from problems(q, supported)
        for role, array in q.arrays.items():
            if condition(q, role, array):
                yield "extra", f"{q.names[role]} is not accepted"

    return variant


def blames_first(q, supported):
    for check, _ in problems(q, supported):
        yield check, f"{q.names['x']} does not fit"


def starts(q, role):
    return address(q.arrays[role])


kind(
    "no_resize",
    OUT_OF_PLACE,
    "An output of the wrong shape or dtype is left as it is.",
    "never_written",
    resized=("side",),
)
kind("inv_rms_not_resized", STRIDED, "inv_rms is never resized.", "never_written", resized=("out",))
kind(
    "resize_ignores_dtype",
    THRESHOLD + CAST + FORWARD + STRIDED,
    "An output of the right shape keeps its wrong dtype.",
    resize=resize_if(lambda old, shape, dtype: old.shape != shape),
)
kind(
    "resize_compares_item_size",
    CAST + MODULATE,
    "An output keeps a wrong dtype of the right size.",
    resize=resize_if(
        lambda old, shape, dtype: (old.shape, old.itemsize) != (shape, dtype.itemsize)
    ),
)
kind(
    "resize_compares_count",
    CAST + BROADCAST + BACKWARD,
    "An output with the right number of elements keeps its wrong shape.",
    resize=resize_if(lambda old, shape, dtype: (old.size, old.dtype) != (np.prod(shape), dtype)),
)
kind(
    "resize_never_shrinks",
    THRESHOLD + FORWARD + VECTOR,
    "An output that is too large is left so.",
    resize=resize_if(
        lambda old, shape, dtype: (
            old.dtype != dtype or (old.shape != shape and old.size <= np.prod(shape))
        )
    ),
)
kind(
    "resize_only_when_empty",
    MODULATE + STRIDED,
    "Only an empty output is resized.",
    "never_written",
    resize=resize_if(lambda old, shape, dtype: old.size == 0),
)
kind(
    "needless_reallocation",
    OUT_OF_PLACE,
    "An output that already matches gets new storage.",
    resize=resize_if(lambda old, shape, dtype: True),
)
kind(
    "inv_rms_reallocated",
    STRIDED,
    "An inv_rms that already matches gets new storage.",
    resize=resize_if(
        lambda old, shape, dtype: len(shape) == 2 or (old.shape, old.dtype) != (shape, dtype)
    ),
)
kind(
    "inv_rms_always_fp32",
    STRIDED,
    "inv_rms is resized to FP32 whatever the compute type.",
    resize=lambda tensor, shape, dtype: resize(tensor, shape, FP32 if len(shape) == 2 else dtype),
)
kind(
    "dgamma_resized",
    BACKWARD,
    "A dgamma of the wrong size is resized.",
    prepare=resize_dgamma_if(lambda old, q: old.size != q.width),
)
kind(
    "dgamma_retyped",
    BACKWARD,
    "A dgamma of the wrong dtype is replaced.",
    prepare=resize_dgamma_if(lambda old, q: old.dtype != q.x.dtype),
)
kind(
    "empty_dgamma_allocated",
    BACKWARD,
    "An empty dgamma is allocated.",
    prepare=resize_dgamma_if(lambda old, q: old.size == 0 < q.width),
)
kind(
    "dgamma_reallocated",
    BACKWARD,
    "dgamma gets new storage on every call.",
    prepare=reallocate_dgamma,
)
kind(
    "dgamma_flattened",
    BACKWARD,
    "A dgamma of another shape is reshaped to one axis.",
    prepare=flatten("side"),
)
kind(
    "vector_flattened",
    BIAS + FORWARD,
    "The caller's vector is reshaped to one axis.",
    prepare=flatten("w"),
)

for name, ops, checks, what in (
    (
        "operand_dtype",
        PAIRWISE + BROADCASTS + FORWARD + BACKWARD,
        "w.dtype",
        "the second operand's dtype",
    ),
    ("shift_dtype", MODULATE + STRIDED, "shift.dtype", "the added vector's dtype"),
    ("dy_dtype", BACKWARD, "dy.dtype", "dy's dtype"),
    ("dgamma_dtype", BACKWARD, "side.dtype", "dgamma's dtype"),
    ("operand_size", PAIRWISE, "w.size w.shape", "x's shape"),
    ("operand_shape", PAIRWISE, "w.shape", "x's shape, beyond its number of elements"),
    ("dy_size", BACKWARD, "dy.size dy.shape", "dy's shape"),
    ("dy_shape", BACKWARD, "dy.shape", "dy's shape, beyond its number of elements"),
    ("short_vector", WITH_VECTOR, "w.short", "that the vector has enough elements"),
    ("long_vector", WITH_VECTOR, "w.long", "that the vector has no more than D elements"),
    ("shift_length", MODULATE + STRIDED, "shift.short shift.long", "the added vector's length"),
    ("long_dgamma", BACKWARD, "side.long", "that dgamma has no more than D elements"),
    ("output_dtype", CAST + STRIDED, "out.supported", "that the output dtype is supported"),
    ("scale_dtype", STRIDED, "w.supported", "that scale's dtype is supported"),
    ("compute_dtype", STRIDED, "compute.supported", "that compute is FP32 or FP64"),
    ("compute_for_x", STRIDED, "x.compute", "that an FP64 x has FP64 compute"),
    (
        "compute_for_scale",
        STRIDED,
        "w.compute shift.compute",
        "that an FP64 scale has FP64 compute",
    ),
):
    kind(f"{name}_unchecked", ops, f"Nothing checks {what}.", unchecked=tuple(checks.split()))
kind(
    "int8_accepted",
    CLAMP + MUL + THRESHOLD + CAST + FORWARD + VECTOR,
    "INT8 input is not refused.",
    supported=lambda op: (*every_dtype(op), INT8),
)
kind(
    "vector_shape_refused",
    WITH_VECTOR,
    "A vector with D elements is refused unless it has one axis.",
    problems=also_refuses(lambda q, role, array: role == "w" and array.ndim != 1),
)
kind(
    "column_vector_refused",
    MODULATE + BACKWARD,
    "A vector is refused unless D is its last axis.",
    problems=also_refuses(
        lambda q, role, array: q.is_vector(role) and array.shape[-1:] != (q.width,)
    ),
)
kind(
    "dgamma_shape_refused",
    BACKWARD,
    "A dgamma with D elements is refused unless it has one axis.",
    problems=also_refuses(lambda q, role, array: role == "side" and array.ndim != 1),
)
kind(
    "empty_refused",
    CLAMP + FORWARD,
    "A tensor with no elements is refused.",
    problems=also_refuses(lambda q, role, array: role == "x" and array.size == 0),
)

kind(
    "resized_before_error",
    CAST + MODULATE + BROADCAST + NORMS,
    "The output is resized before the checks.",
    phases=("resize_outputs", "check", "leave_if_empty", "launch"),
)
kind(
    "operand_resized_before_error",
    MUL + AXPBY,
    "y is resized to x's shape before the error.",
    prepare=resize_in_place_operand,
)
kind(
    "changed_before_error",
    DIV + BIAS + FORWARD + BACKWARD,
    "An argument is cleared before the error.",
    prepare=clear_before_error,
)
kind(
    "returns_before_checks",
    ALL,
    "A call with no elements is not checked.",
    problems=lambda q, supported: problems(q, supported) if q.x.size else (),
)
kind(
    "returns_before_resize",
    OUT_OF_PLACE,
    "A call with no elements does not resize its output.",
    phases=("check", "leave_if_empty", "resize_outputs", "launch"),
)
kind(
    "error_without_op",
    CLAMP + CAST + BIAS + BACKWARD,
    "The error does not name the op.",
    error=lambda op, text: LibraryError(text),
)
kind(
    "error_names_other_op",
    BACKWARD + VECTOR,
    "The error names rms_norm_forward.",
    error=lambda op, text: LibraryError(f"rms_norm_forward: {text}"),
)
kind(
    "error_without_argument",
    MUL + THRESHOLD + MODULATE + STRIDED,
    "The error does not name the argument.",
    error=lambda op, text: LibraryError(f"{op}: invalid argument"),
)
kind(
    "error_names_other_argument",
    MODULATE + FORWARD + BACKWARD,
    "The error always names x.",
    problems=blames_first,
)
kind(
    "error_of_other_type",
    AXPBY + FORWARD,
    "The error is not of the library's own type.",
    error=lambda op, text: ValueError(f"{op}: {text}"),
)

kind(
    "overlap_ignored",
    PAIRWISE + BROADCASTS + CAST + NORMS,
    "Overlapping arguments give a wrong result.",
    sees_overlap=lambda q, output, other: False,
)
kind(
    "overlap_seen_by_address",
    MUL + FORWARD,
    "Only an overlap with equal start addresses is noticed.",
    sees_overlap=lambda q, output, other: starts(q, output) == starts(q, other),
)
kind(
    "overlap_ahead_missed",
    AXPBY + MODULATE,
    "An output that starts inside an input is not noticed.",
    sees_overlap=lambda q, output, other: starts(q, output) <= starts(q, other),
)
kind(
    "overlap_behind_missed",
    DIV + BROADCAST,
    "An input that starts inside the output is not noticed.",
    sees_overlap=lambda q, output, other: starts(q, output) >= starts(q, other),
)
kind(
    "overlap_with_vector_missed",
    BIAS + MODULATE + FORWARD,
    "A vector that lies inside the output is not noticed.",
    sees_overlap=lambda q, output, other: not q.is_vector(other),
)
kind(
    "dx_is_dy_missed",
    BACKWARD,
    "dx sharing memory with dy gives a wrong result.",
    sees_overlap=lambda q, output, other: other != "dy",
)
kind(
    "source_lost_in_resize",
    CAST,
    "cast(t, t, other dtype) resizes t before it is read.",
    prepare=lose_source,
)
kind(
    "alias_refused_by_front",
    MUL + FORWARD,
    "The checks refuse y being x.",
    problems=also_refuses(
        lambda q, role, array: role in ("w", "out") and np.may_share_memory(array, q.x)
    ),
)
