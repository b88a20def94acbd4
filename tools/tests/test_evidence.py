"""Both catalogues on one seed, in one process. `make evidence` runs many seeds."""

import pytest

from catalogue import FAULTS, LEGAL
from evidence import faults, legal
from opconform.judging.selection import Selection
from opconform.ops import OPS

RECORDED = faults.recorded_catches()


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_faulty_port_fails_and_is_not_misdiagnosed(fault):
    likely = [RECORDED[fault.name]] if fault.name in RECORDED else []
    failure = faults.first_failure(fault, 0, likely, explain=True)
    assert failure, fault.summary
    assert failure.diagnosis in (None, *fault.explained_by)


@pytest.mark.parametrize("op", OPS)
def test_no_legal_port_fails(op):
    found = legal.results(LEGAL, Selection([op], seed=101))
    results = [(name, result) for name, each in found.items() for result in each]
    assert not [(name, result) for name, result in results if result.status == "failed"]
    passing = {name for name, result in results if result.status == "passed"}
    assert passing == {port.name for port in LEGAL if hasattr(port.build(), op)}
