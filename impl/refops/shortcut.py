"""Offers each call to compiled code first, since Python's checks cost more than a small op."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

from refops.checks import boolean
from refops.prototypes import OPTIONS
from refops.tensor import CPU

P = ParamSpec("P")

DONE, DECLINED, UNKNOWN, _NOT_CONNECTED = range(4)


def with_shortcut(op: Callable[P, None], connect: Callable[[], Any]) -> Callable[P, None]:
    """`op` gets the calls that the `Shortcut` which `connect` makes does not complete.

    It is an op of the front, or a checked JIT kernel.
    """
    return _offering(op, op, connect)


def _offering(
    op: Callable[..., None], run: Callable[..., None], connect: Callable[[], Any]
) -> Callable[..., None]:
    """`run` is `op` with its options set. No signature holds them, so each set has a shortcut."""
    attempt: Callable[[tuple[Any, ...]], int] = _not_connected
    shortcuts: list[Any] = []  # several threads may connect at once, and all use the first
    spec, options = inspect.getfullargspec(inspect.unwrap(op)), OPTIONS.get(op.__name__, ())
    names = dict(enumerate(spec.args))
    on_jit = {"backend": "jit"} if "backend" in spec.kwonlyargs else {}

    @functools.cache
    def with_options(*chosen: str) -> Callable[..., None]:
        return _offering(op, functools.partial(op, **dict.fromkeys(chosen, True)), connect)

    @functools.wraps(op)
    def public(*args: Any, **named: Any) -> None:
        nonlocal attempt
        if named:
            while (name := names.get(len(args))) in named:
                args = (*args, named.pop(name))
            if chosen := options and _take_options(op.__name__, named):
                with_options(*chosen)(*args, **named)
                return
        outcome = DECLINED if named and named != on_jit else attempt(args)
        if not outcome:
            return
        if outcome == UNKNOWN:
            shortcuts[0].learn(run, args)
            return
        run(*args, **named)
        if outcome == _NOT_CONNECTED and getattr(args[0], "_device", CPU) is CPU:
            shortcuts.append(connect())
            attempt = shortcuts[0].attempt

    return public


def _take_options(op: str, named: dict[str, Any]) -> list[str]:
    """Removes the op's options, and gives the names of those that are set."""
    return [name for name in OPTIONS[op] if name in named and boolean(op, name, named.pop(name))]


def _not_connected(args: tuple[Any, ...]) -> int:
    return _NOT_CONNECTED
