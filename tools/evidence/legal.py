"""Runs the legal ports side by side, so that each call is drawn once for them all."""

import contextlib
import functools
import io
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields

from catalogue import Legal
from opconform.judging.properties import Case, Property
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.judging.verdicts import Result
from opconform.ports.claims import CLAIMS
from opconform.ports.port import Port
from opconform.spec import Call, Clause, Dtypes


class _Remembered(Property):
    @functools.cached_property
    def _calls(self) -> dict[Case, Call]:
        return {}

    def call(self, case: Case) -> Call:
        if case not in self._calls:
            self._calls[case] = super().call(case)
        return self._calls[case]


@functools.lru_cache(maxsize=3)
def _remembered(prop: Property) -> Property:
    return _Remembered(*(getattr(prop, each.name) for each in fields(prop)))


class _Sharing(Runner):
    def property(self, clause: Clause, dtypes: Dtypes) -> Property:
        return _remembered(super().property(clause, dtypes))


def results(ports: Sequence[Legal], selection: Selection) -> dict[str, list[Result]]:
    found = defaultdict(list)
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        opened = [stack.enter_context(Port.in_process(port.build(), port.name)) for port in ports]
        runners = [(runner := _Sharing(port, selection), set(runner.items)) for port in opened]
        for item in selection.items(library=True, claims=CLAIMS):
            for runner, items in runners:
                if item in items:
                    found[runner.port.name].append(runner.verdict(*item))
    return found
