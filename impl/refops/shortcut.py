"""Offers each call to compiled code first, since the checks in Python outlast a small kernel."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

from refops.tensor import CPU

P = ParamSpec("P")

DONE, DECLINED, UNKNOWN, _NOT_CONNECTED = range(4)
_JIT = {"backend": "jit"}


def with_shortcut(op: Callable[P, None]) -> Callable[P, None]:
    """`op` gets the calls that `refops.jit.shortcut` leaves."""
    attempt: Callable[[tuple[Any, ...]], int] = _not_connected
    shortcut: Any = None
    names = dict(enumerate(inspect.getfullargspec(op).args))

    @functools.wraps(op)
    def public(*args: Any, **named: Any) -> None:
        nonlocal attempt, shortcut
        while named and (name := names.get(len(args))) in named:
            args = (*args, named.pop(name))
        outcome = DECLINED if named and named != _JIT else attempt(args)
        if not outcome:
            return
        if outcome == UNKNOWN:
            shortcut.learn(op, args)
            return
        op(*args, **named)
        if outcome == _NOT_CONNECTED and args[0]._device is CPU:
            from refops.jit.shortcut import Shortcut

            shortcut = Shortcut()
            attempt = shortcut.attempt

    return public


def _not_connected(args: tuple[Any, ...]) -> int:
    return _NOT_CONNECTED
