"""Offers each call to compiled code first, since Python's checks cost more than a small op."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

from refops.prototypes import PARAMETERS
from refops.tensor import CPU

P = ParamSpec("P")

DONE, DECLINED, UNKNOWN, _NOT_CONNECTED = range(4)


def with_shortcut(op: Callable[P, None], connect: Callable[[], Any]) -> Callable[P, None]:
    """`op` gets the calls that the `Shortcut` which `connect` makes does not complete.

    It is an op of the front, or a checked JIT kernel.
    """
    if any(parameter.below for parameter in PARAMETERS.get(op.__name__, ())):
        return op  # the shortcut would not check the indices
    attempt: Callable[[tuple[Any, ...]], int] = _not_connected
    shortcuts: list[Any] = []  # several threads may connect at once, and all use the first
    spec = inspect.getfullargspec(inspect.unwrap(op))
    names, on_jit = (
        dict(enumerate(spec.args)),
        {"backend": "jit"} if "backend" in spec.kwonlyargs else {},
    )

    @functools.wraps(op)
    def public(*args: Any, **named: Any) -> None:
        nonlocal attempt
        while named and (name := names.get(len(args))) in named:
            args = (*args, named.pop(name))
        outcome = DECLINED if named and named != on_jit else attempt(args)
        if not outcome:
            return
        if outcome == UNKNOWN:
            shortcuts[0].learn(op, args)
            return
        op(*args, **named)
        if outcome == _NOT_CONNECTED and getattr(args[0], "_device", CPU) is CPU:
            shortcuts.append(connect())
            attempt = shortcuts[0].attempt

    return public


def _not_connected(args: tuple[Any, ...]) -> int:
    return _NOT_CONNECTED
