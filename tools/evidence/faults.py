"""Finds the clause that catches each faulty port."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import catalogue
import provenance
from catalogue import Fault
from evidence import pins
from opconform.explain.explainer import Explainer
from opconform.judging.failure import Failure
from opconform.judging.properties import Property
from opconform.judging.runner import Runner
from opconform.judging.selection import Item, Selection
from opconform.judging.verdicts import Result
from opconform.judging.violations import Violation
from opconform.ports.claims import CLAIMS
from opconform.ports.port import Port
from opconform.spec import Call

_ISOLATED = """import sys
sys.path.append({folder!r})
from catalogue import FAULTS
globals().update(vars(next(fault for fault in FAULTS if fault.name == {name!r}).build()))
"""


class _Unhurried(Explainer):
    """A large call is diagnosed only once it has shrunk, which a busy machine may not get to."""

    def _shrink(self, prop: Property, failure: Failure, seconds: float) -> tuple[Call, Violation]:
        return super()._shrink(prop, failure, max(seconds, 120.0))


@contextlib.contextmanager
def opened(fault: Fault) -> Iterator[Port]:
    if not fault.crashes:
        with Port.in_process(fault.build(), fault.name) as port:
            yield port
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "faulty.py")
        path.write_text(
            _ISOLATED.format(folder=str(Path(catalogue.__file__).parents[1]), name=fault.name)
        )
        with Port.open(str(path)) as port:
            yield port


def recorded_catches() -> dict[str, str]:
    """The clause that caught each fault when the evidence was last made."""
    paths = (
        provenance.ROOT / "reports" / name for name in ("recorded/evidence.json", "evidence.json")
    )
    faults = [f for path in paths if path.exists() for f in json.loads(path.read_bytes())["faults"]]
    caught = {fault["name"]: fault["caught_by"][0] for fault in faults if fault["caught_by"][0]}
    return caught | {name: pin["clause"] for name, pin in pins.read().items()}


def first_failure(
    fault: Fault, seed: int, likely: Sequence[str], explain: bool = False
) -> Result | None:
    """`likely` holds ids of clauses, of this op or another, whose names are tried first."""
    names = [] if fault.group == "state" else [each.partition(".")[2] for each in likely]

    def order(item: Item) -> tuple[int, bool]:
        clause, _ = item
        place = names.index(clause.name) if clause.name in names else len(names)
        group = "claims" if clause.tier in CLAIMS else clause.tier
        return place, group != (fault.group if fault.group in ("library", "claims") else "kernel")

    explainer = _Unhurried if fault.name in pins.read() else Explainer
    with opened(fault) as port:
        selection = Selection([fault.op], seed=seed)
        runner = Runner(port, selection, explainer=explainer if explain else None)
        results = (runner.verdict(*item) for item in sorted(runner.items, key=order))
        return next((result for result in results if result.status == "failed"), None)
