"""Both catalogues on one seed. The legal ports take turns at the large shapes and the sweeps.

`make evidence` runs many seeds, and gives every port every call.
"""

import pytest

from catalogue import FAULTS, LEGAL
from evidence import faults, legal
from opconform.judging.selection import Selection
from opconform.ops import OPS


def in_group(value, name, group, *marks):
    return pytest.param(value, id=name, marks=[pytest.mark.xdist_group(group), *marks])


def fault_params():
    """Coverage slows a test down by half, so it is taken for one fault of each outcome."""
    seen = set()
    for fault in FAULTS:
        pin = faults.PINS.get(fault.name, {})
        outcome = fault.group, pin.get("clause"), pin.get("diagnosis")
        marks = [pytest.mark.no_cover] * (outcome in seen)
        seen.add(outcome)
        yield in_group(fault, fault.name, f"faulty_{fault.op}", *marks)


@pytest.mark.parametrize("fault", list(fault_params()))
def test_a_faulty_port_fails_and_keeps_its_diagnosis(fault):
    failure, pin = faults.first_failure(fault, 0, explain=True), faults.PINS.get(fault.name, {})
    assert failure, fault.summary
    assert failure.diagnosis in (None, *fault.explained_by)
    assert failure.diagnosis or not pin.get("diagnosis"), f"it had {pin}"


def test_every_pin_is_of_a_fault_in_the_catalogue():
    assert faults.PINS
    assert set(faults.PINS) <= {fault.name for fault in FAULTS}


@pytest.mark.no_cover
@pytest.mark.parametrize("op", [in_group(op, op, f"legal_{op}") for op in OPS])
def test_no_legal_port_fails(op):
    found = legal.results(LEGAL, Selection([op], seed=101), by_turns=True)
    results = [(name, result) for name, each in found.items() for result in each]
    assert not [(name, result) for name, result in results if result.status == "failed"]
    passing = {name for name, result in results if result.status == "passed"}
    assert passing == {port.name for port in LEGAL if hasattr(port.build(), op)}
