"""Finds the clause that catches each faulty port."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import catalogue
from catalogue import Fault
from evidence import pins
from opconform.explain.explainer import Explainer
from opconform.judging.runner import Runner
from opconform.judging.selection import Item, Selection
from opconform.judging.verdicts import Result
from opconform.ports.claims import CLAIMS
from opconform.ports.port import Port
from opconform.spec import label

PINS = pins.read()
_ISOLATED = """import sys
sys.path.append({folder!r})
from catalogue import FAULTS
globals().update(vars(next(fault for fault in FAULTS if fault.name == {name!r}).build()))
"""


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


def first_failure(
    fault: Fault, seed: int, likely: Sequence[str] = (), explain: bool = False
) -> Result | None:
    """`likely` holds ids of clauses, of this op or another, whose names are tried early."""
    pin = PINS.get(fault.name, {})
    likely = [pin["clause"], *likely] if pin else likely
    names = [] if fault.group == "state" else [each.partition(".")[2] for each in likely]

    def order(item: Item) -> tuple[int, bool, bool]:
        clause, dtypes = item
        place = names.index(clause.name) if clause.name in names else len(names)
        group = "claims" if clause.tier in CLAIMS else clause.tier
        own_group = fault.group if fault.group in ("library", "claims") else "kernel"
        return place, group != own_group, bool(names) and label(dtypes) != pin.get("dtypes")

    explainer = partial(Explainer, advises=False)
    if pin.get("diagnosis"):  # which a large call gets only once it has shrunk, however slowly
        explainer = partial(explainer, least_seconds=120.0)
    with opened(fault) as port:
        selection = Selection([fault.op], seed=seed)
        runner = Runner(port, selection, explainer=explainer if explain else None)
        results = (runner.verdict(*item) for item in sorted(runner.items, key=order))
        return next((result for result in results if result.status == "failed"), None)
