"""Checks and runs a public op's plain calls without a step in Python.

A call is plain if its outputs fit and its arguments' types are ones that the front has admitted.
Layouts, shapes and overlaps are checked here on every call, from the arrays themselves. Any other
call is left untouched for the front, which alone resizes and raises.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from refops.dtypes import FP32
from refops.jit import adaln, elementwise, rms_norm
from refops.jit.cache import compile_function, inline
from refops.jit.cast import converter
from refops.jit.kernel import SMALL
from refops.jit.native import (
    ARRAY,
    C_INT,
    DATA,
    DTYPE,
    DTYPE_CODE,
    FLAGS,
    ITEMS,
    LENGTH,
    OBJECT,
    RANK,
    READABLE,
    SHAPE,
    VALUE,
    WRITABLE,
    Words,
    address_of,
    elements,
    hold,
    is_array,
    is_float,
    is_tensor,
    let_go,
    new_words,
    round_to_fp32,
    words_at,
)
from refops.jit.pool import POOL, THREADS, is_ready, run_parts, step
from refops.jit.rms_norm import NOTHING
from refops.shortcut import DECLINED, DONE, NEW_TYPES, Attempt
from refops.tensor import Tensor

# An argument's role is a form and flags. The first argument has one of the first four forms.
# _PER_ROW is the strided op's inv_rms, and may be None.
_FLAT, _ROWS, _LINE, _STRIDE_1, _ALIKE, _VECTOR, _PER_ROW, _SCALAR, _DTYPE = range(9)
_FORM, _WRITTEN, _RESULT, _SAME = 15, 16, 32, 64  # two arguments that are _SAME may be one array
_Y = _ALIKE | _WRITTEN | _RESULT
_UPDATED = _WRITTEN | _RESULT | _SAME

# The widths at which a call that is not SMALL needs nothing prepared by the kernel port.
_ANY, _NONE = range(2**62), range(0)
_WIDE, _NOT_LONG = _ANY[adaln.NARROW + 1 :], range(rms_norm.LONG)
_MOST_CALLS = 256


class _Op(NamedTuple):
    task: Callable[..., int]
    """Takes size, width, the result, and then the first argument and the others in order."""
    roles: Sequence[int]
    widths: range = _ANY
    whole_rows: bool = False


def _cast_task(size: int, width: int, dst: Any, src: Any, dtype: Any) -> int:
    return converter(src, dst).task(size, width, dst, src)


def _strided_task(*args: Any) -> int:
    nothing = NOTHING[np.dtype(args[8])]
    return rms_norm.STRIDED_ROWS.task(*args[:7], nothing, nothing)


_OPS = {
    "clamp": _Op(elementwise.CLAMP.task, [_FLAT | _UPDATED, _SCALAR, _SCALAR]),
    "mul_inplace": _Op(elementwise.MUL.task, [_FLAT | _UPDATED, _ALIKE | _SAME]),
    "div_inplace": _Op(elementwise.DIV.task, [_FLAT | _UPDATED, _ALIKE | _SAME]),
    "axpby_inplace": _Op(
        elementwise.AXPBY.task, [_FLAT | _UPDATED, _ALIKE | _SAME, _SCALAR, _SCALAR]
    ),
    "threshold_u8": _Op(elementwise.THRESHOLD.task, [_FLAT, _SCALAR, _Y]),
    "cast": _Op(_cast_task, [_FLAT, _Y, _DTYPE]),
    "add_row_bias_inplace": _Op(adaln.ADD_ROW_BIAS.task, [_ROWS | _UPDATED, _VECTOR], _WIDE),
    "modulate": _Op(adaln.MODULATE.task, [_ROWS | _SAME, _VECTOR, _VECTOR, _Y | _SAME], _WIDE),
    "broadcast_mul": _Op(adaln.BROADCAST_MUL.task, [_ROWS | _SAME, _VECTOR, _Y | _SAME], _WIDE),
    "rms_norm_forward": _Op(
        lambda *args: rms_norm.FORWARD.task(*args, NOTHING[FP32], NOTHING[FP32]),
        [_ROWS | _SAME, _VECTOR, _SCALAR, _Y | _SAME],
        _NOT_LONG,
        whole_rows=True,
    ),
    "rms_norm_backward": _Op(
        lambda *args: rms_norm.BACKWARD.task(*args, NOTHING[FP32], 0),
        [_ROWS, _VECTOR, _ALIKE, _SCALAR, _Y, _VECTOR | _WRITTEN],
        _NONE,
    ),
    "rms_norm_vector": _Op(
        lambda *args: rms_norm.VECTOR.task(*args, NOTHING[FP32], NOTHING[FP32]),
        [_LINE, _SCALAR, _SCALAR, _SCALAR, _Y],
        _NOT_LONG,
        whole_rows=True,
    ),
    "rms_norm_strided": _Op(
        _strided_task,
        [_STRIDE_1, _VECTOR, _VECTOR, _SCALAR, _Y, _PER_ROW | _WRITTEN, _DTYPE, _DTYPE],
        _NOT_LONG,
        whole_rows=True,
    ),
}

# The words of an op's plan. After the roles comes an entry for each admitted call: its task, the
# code of each argument's type, and the bytes in each one's elements.
_BOARD, _LEAST_WIDTH, _WIDTH_LIMIT, _WHOLE_ROWS, _CALLS, _COUNT, _ROLES = range(7)
_FLOAT = 1  # a float's code. A tensor's is its dtype's, and that of anything else is its address.
_admitted: dict[str, dict[tuple[int, ...], list[int]]] = {op: {} for op in _OPS}
_known_by_address: dict[int, Any] = {}  # kept, so that no other object gets the address


def _attempt(plan_array: Any, arguments: Any) -> int:
    plan, items = words_at(words_at(plan_array)[DATA]), words_at(arguments)
    count, given = plan[_COUNT], items[LENGTH]
    if given > count:
        return DECLINED

    # Each argument on its own, and against the first. A task's words are 0 unless set here.
    codes, arrays, words = new_words(), new_words(), new_words()
    size = width = 0
    last = 2
    for k in range(given):
        item, role = words_at(items[ITEMS + k]), plan[_ROLES + k]
        form, word = role & _FORM, 0
        if form == _SCALAR:
            if not is_float(item):
                return DECLINED
            codes[k], word = _FLOAT, round_to_fp32(item[VALUE])
        elif form == _DTYPE or (form == _PER_ROW and not is_tensor(item)):
            codes[k] = address_of(item)
        elif is_tensor(item) and item[ARRAY] and is_array(words_at(item[ARRAY])):
            arrays[k] = item[ARRAY]
            array = words_at(arrays[k])
            if k == 0:
                size = elements(array)
                width = _width(array, form, size)
            if ~array[FLAGS] & (WRITABLE if role & _WRITTEN else READABLE):
                return DECLINED
            if not (_fits(array, form, words_at(arrays[0]), width) if k else size * width):
                return DECLINED
            codes[k], word = words_at(array[DTYPE])[DTYPE_CODE], array[DATA]
        else:
            return DECLINED
        if role & _RESULT:
            words[2] = word
        if form != _DTYPE and (k == 0 or not role & _RESULT):
            last += 1
            words[last] = word
    words[0], words[1] = size, width
    if size >= SMALL and not plan[_LEAST_WIDTH] <= width < plan[_WIDTH_LIMIT]:
        return DECLINED

    entry = _find(plan, codes)
    if not entry:
        return NEW_TYPES
    board = words_at(plan[_BOARD])
    each = step(size, width if plan[_WHOLE_ROWS] else 1, board[THREADS])
    if _overlap(plan, entry + 1 + count, arrays) or not is_ready(board, size, each):
        return DECLINED  # the kernel port wakes the helpers
    for k in range(given):
        hold(arrays[k])  # without the GIL, another thread may give a tensor a new array
    run_parts(board, plan[entry], words, size, each)
    for k in range(given):
        let_go(arrays[k])
    return DONE


@inline
def _width(first: Words, form: int, size: int) -> int:
    """The elements in a row, or 0 if the first argument does not have its form."""
    rank, shape = first[RANK] & C_INT, words_at(first[SHAPE])
    if form == _ROWS:
        return int(shape[rank - 1]) if rank else 0
    if form == _STRIDE_1:
        return int(shape[1]) if rank == 3 and shape[2] == 1 else 0
    return size if form == _FLAT or rank == 1 else 0


@inline
def _fits(array: Words, form: int, first: Words, width: int) -> bool:
    rank, shape, theirs = array[RANK] & C_INT, words_at(array[SHAPE]), words_at(first[SHAPE])
    if form == _VECTOR:
        return bool(elements(array) == width)
    if form == _PER_ROW:
        return bool(rank == 2 and shape[0] == theirs[0] and shape[1] == 1)
    if rank != first[RANK] & C_INT:
        return False
    while rank and shape[rank - 1] == theirs[rank - 1]:
        rank -= 1
    return not rank


@inline
def _find(plan: Words, codes: Words) -> int:
    """Where the entry with these codes begins, or 0."""
    count = plan[_COUNT]
    for call in range(plan[_CALLS]):
        entry, k = _ROLES + count + call * (1 + 2 * count), 0
        while k < count and plan[entry + 1 + k] == codes[k]:
            k += 1
        if k == count:
            return int(entry)
    return 0


@inline
def _overlap(plan: Words, item_sizes: int, arrays: Words) -> bool:
    """Whether an array that is written shares a byte with another, and is not _SAME with it."""
    starts, ends = new_words(), new_words()
    for k in range(plan[_COUNT]):
        if arrays[k]:
            array, role = words_at(arrays[k]), plan[_ROLES + k]
            starts[k] = array[DATA]
            ends[k] = starts[k] + elements(array) * plan[item_sizes + k]
            for j in range(k):
                other = plan[_ROLES + j]
                same = role & other & _SAME and starts[j] == starts[k]
                meet = starts[k] < ends[j] and starts[j] < ends[k]
                if meet and (role | other) & _WRITTEN and not same:
                    return True
    return False


def connect(name: str) -> Attempt:
    """What tries a call of this op, for the types that have been admitted so far."""
    op, calls = _OPS[name], list(_admitted[name].values())
    head = POOL.board, op.widths.start, op.widths.stop, op.whole_rows, len(calls), len(op.roles)
    plan = np.array([*head, *op.roles, *(word for entry in calls for word in entry)], np.int64)
    return functools.partial(_compiled(), plan)


def admit(name: str, args: Sequence[Any]) -> None:
    """Notes the types of a call that was plain but for them, and that the front has accepted."""
    op, calls = _OPS[name], _admitted[name]
    if len(calls) >= _MOST_CALLS:
        return
    values: list[Any] = []
    codes, item_sizes = [0] * len(op.roles), [0] * len(op.roles)
    for k, (arg, role) in enumerate(zip(args, op.roles, strict=False)):
        if role & _FORM == _SCALAR:
            value, codes[k] = 0.0, _FLOAT
        elif isinstance(arg, Tensor):
            value, item_sizes[k] = arg._array, arg._array.itemsize
            codes[k] = ctypes.c_int64.from_address(id(value.dtype) + 8 * DTYPE_CODE).value
        else:
            value, codes[k] = arg, id(arg)
            _known_by_address[id(arg)] = arg
        if role & _RESULT:
            values.insert(0, value)
        if k == 0 or not role & _RESULT:
            values.append(value)
    calls[tuple(codes)] = [op.task(0, 0, *values), *codes, *item_sizes]


@functools.cache
def _compiled() -> Any:
    return compile_function(_attempt, (OBJECT, OBJECT))
