"""Judges ports side by side, so that each call is drawn and worked out once for them all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

from opconform.judging.properties import Case, Property
from opconform.judging.runner import Runner
from opconform.judging.selection import Item
from opconform.judging.verdicts import Result
from opconform.spec import Call, Clause, Dtypes

_DRAWN: dict[Item, dict[Any, Any]] = {}
"""Of the item that is being judged. The oracle keeps its work for as long as a call lives."""
_MOST_WORKED_OUT = 2**16
"""In elements. On the thorough profile's hundred larger calls, that work would take gigabytes."""


def _to_keep(call: Call) -> Call:
    """A large call as a copy, which shares its arrays and not the oracle's work."""
    return replace(call) if call.elements > _MOST_WORKED_OUT else call


class _Shared(Property):
    def _drawn(self) -> dict[Any, Any]:
        drawn = _DRAWN.get((self.clause, self.dtypes), {})
        settings = self.limits, self.seed, self.profile, self.own_shapes
        own: dict[Any, Any] = drawn.setdefault(settings, {})
        return own

    def call(self, case: Case) -> Call:
        drawn = self._drawn()
        if case not in drawn:
            drawn[case] = super().call(case)
        call: Call = drawn[case]
        return call

    def _draw(self, holds: Callable[[int, Call], float]) -> None:
        """Hypothesis would draw the last port's calls again, for as long as they score the same."""
        drawn, key = self._drawn(), self.slow and self.profile.everything
        scores: list[float] = []
        for call, score in drawn.get(key, ()):
            scores.append(holds(len(scores), _to_keep(call)))
            if scores[-1] != score:
                break
        else:
            if scores:
                return
        made: list[tuple[Call, float]] = []

        def recorded(number: int, call: Call) -> float:
            score = scores[number] if number < len(scores) else holds(number, call)
            made.append((_to_keep(call), score))
            return score

        super()._draw(recorded)
        drawn[key] = made

    def shrink(self, scores: Sequence[float], fails: Callable[[Call], bool]) -> None:
        _DRAWN.clear()  # Hypothesis shrinks only what it has drawn itself
        super().shrink(scores, fails)


class SharingRunner(Runner):
    def property(self, clause: Clause, dtypes: Dtypes) -> Property:
        own = super().property(clause, dtypes)
        return _Shared(*(getattr(own, each.name) for each in fields(own)))


def verdicts(
    runners: Sequence[SharingRunner], items: Iterable[Item]
) -> Iterator[tuple[str, Result]]:
    """Each with its port's name. A port is given only those items that are for it."""
    takers = [(runner, set(runner.items)) for runner in runners]
    for item in items:
        _DRAWN[item] = {}
        try:
            for runner, taken in takers:
                if item in taken:
                    yield runner.port.name, runner.verdict(*item)
        finally:
            _DRAWN.clear()
