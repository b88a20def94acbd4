"""Lets compiled code take an op's plain calls, whose checks in Python outlast a small kernel."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

from refops.tensor import CPU

P = ParamSpec("P")
Attempt = Callable[[tuple[Any, ...]], int]

DONE, DECLINED, NEW_TYPES, _NOT_CONNECTED = range(4)
_JIT = {"backend": "jit"}


def with_shortcut(op: Callable[P, None]) -> Callable[P, None]:
    """Offers each call to `refops.jit.shortcut` first, and gives `op` those that it leaves."""
    attempt: Attempt = _not_connected
    names = dict(enumerate(inspect.getfullargspec(op).args))

    @functools.wraps(op)
    def public(*args: Any, **named: Any) -> None:
        nonlocal attempt
        while named and (name := names.get(len(args))) in named:
            args = (*args, named.pop(name))
        outcome = DECLINED if named and named != _JIT else attempt(args)
        if not outcome:
            return
        op(*args, **named)
        if outcome != DECLINED and args[0]._device is CPU:
            from refops.jit import shortcut

            if outcome == NEW_TYPES:
                shortcut.admit(op.__name__, args)
            attempt = shortcut.connect(op.__name__)

    return public


def _not_connected(args: tuple[Any, ...]) -> int:
    return _NOT_CONNECTED
