"""Runs the legal ports side by side, so that each call is drawn once for them all."""

import contextlib
import io
import warnings
from collections import defaultdict
from collections.abc import Sequence

import sharing
from catalogue import Legal
from opconform.judging.selection import Selection
from opconform.judging.verdicts import Result
from opconform.ports.claims import CLAIMS
from opconform.ports.port import Port


def results(ports: Sequence[Legal], selection: Selection) -> dict[str, list[Result]]:
    found = defaultdict(list)
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        opened = [stack.enter_context(Port.in_process(port.build(), port.name)) for port in ports]
        runners = [sharing.SharingRunner(port, selection) for port in opened]
        for name, result in sharing.verdicts(runners, selection.items(library=True, claims=CLAIMS)):
            found[name].append(result)
    return found
