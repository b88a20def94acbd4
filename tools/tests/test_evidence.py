"""Both catalogues on one seed. The legal ports take turns at the large shapes and the sweeps.

`make evidence` runs many seeds, and gives every port every call.
"""

import json
import pickle
from collections import Counter

import pytest

import provenance
from catalogue import FAULTS, LEGAL
from evidence import faults, legal
from evidence.ledger import Ledger
from evidence.parts import ASSERT_CLOSE, THOROUGH, false_alarms, of_thorough, seed_run
from opconform.judging.selection import Selection
from opconform.ops import OPS


def in_group(value, name, op, *marks):
    """xdist starts the groups with the most tests first. On its own, the long test of an op's legal
    ports would come last, with the other cores idle."""
    return pytest.param(value, id=name, marks=[pytest.mark.xdist_group(op), *marks])


def fault_params():
    """Coverage slows a test down by half, so it is taken for one fault of each outcome.

    The faults of size and of state take longest, and for them a clause is the same in every op.
    """
    seen = set()
    for fault in FAULTS:
        pin = faults.PINS.get(fault.name, {})
        clause = pin.get("clause", "")
        if fault.group in ("size", "state"):
            clause = clause.partition(".")[2]
        outcome = fault.group, clause, pin.get("diagnosis")
        marks = [pytest.mark.no_cover] * (outcome in seen)
        seen.add(outcome)
        yield in_group(fault, fault.name, fault.op, *marks)


@pytest.mark.parametrize("fault", list(fault_params()))
def test_a_faulty_port_fails_and_keeps_its_diagnosis(fault):
    failure, pin = faults.first_failure(fault, 0, explain=True), faults.PINS.get(fault.name, {})
    assert failure, fault.summary
    assert failure.diagnosis in (None, *fault.explained_by)
    assert failure.diagnosis or not pin.get("diagnosis"), f"it had {pin}"


def test_every_fault_has_a_pin():
    """`python -m evidence --faults NAME --legal-seeds 0 --no-thorough` adds one."""
    assert set(faults.PINS) == {fault.name for fault in FAULTS}


@pytest.mark.no_cover
@pytest.mark.parametrize("op", [in_group(op, op, op) for op in OPS])
def test_no_legal_port_fails(op):
    found = legal.results(LEGAL, Selection([op], seed=101), by_turns=True)
    results = [(name, result) for name, each in found.items() for result in each]
    assert not [(name, result) for name, result in results if result.status == "failed"]
    passing = {name for name, result in results if result.status == "passed"}
    assert passing == {port.name for port in LEGAL if hasattr(port.build(), op)}


def test_a_report_claims_only_finished_runs_and_shows_every_false_alarm():
    ledger, name = Ledger({f.name: {"caught_by": ["a.b"] * 3} for f in FAULTS}), LEGAL[0].name
    assert not ledger.report()["complete"]
    assert {(port["seeds"], port["allclose_fails"]) for port in ledger.report()["legal"]} == {
        (0, None)
    }
    ledger.legal_runs = {run: {op: [] for op in OPS} for run in (ASSERT_CLOSE, seed_run(0))}
    ledger.legal_runs[ASSERT_CLOSE]["cast"] = [LEGAL[1].name]
    ledger.legal_runs[seed_run(1)] = {"clamp": [f"{name} clamp.nan"]}
    ledger.faults[FAULTS[0].name] = {"caught_by": ["a.b"] * 2}
    report = ledger.report()
    assert (report["complete"], report["seeds"]) == (True, [0, 1])
    keys = "seeds", "thorough", "failed", "allclose_fails"
    assert [[port[key] for key in keys] for port in report["legal"][:2]] == [
        [1, False, ["clamp.nan"], False],
        [1, False, [], True],
    ]


def test_the_thorough_runs_parts_judge_everything_once():
    """As a worker process gets them, and for a port that declares conventions."""
    conventions = {name: [op.conventions[0].name] for name, op in OPS.items() if op.conventions}

    def items(selection):
        return selection.following(conventions).items(True, ["strided", "concurrent"])

    parts = [items(part) for part in pickle.loads(pickle.dumps(of_thorough())).values()]
    assert all(parts) and len(parts) > len(OPS)
    whole = items(Selection(profile="thorough"))
    assert Counter(item for part in parts for item in part) == Counter(whole)


def test_the_thorough_run_is_not_claimed_while_a_type_combination_is_left():
    ledger = Ledger(legal_runs={THOROUGH: {part: [] for part in of_thorough()}})
    assert all(port["thorough"] for port in ledger.report()["legal"])
    del ledger.legal_runs[THOROUGH]["rms_norm_strided fp64-fp64-bf16-fp64"]
    assert not any(port["thorough"] for port in ledger.report()["legal"])


def test_a_part_that_judges_nothing_is_not_taken_for_a_pass():
    with pytest.raises(RuntimeError, match="no legal port was judged"):
        false_alarms(Selection(["threshold_u8"], dtypes=["fp64"]))


def test_a_run_goes_on_only_from_a_report_of_the_present_sources(tmp_path):
    earlier = Ledger({FAULTS[0].name: {"name": FAULTS[0].name, "caught_by": []}}, {"thorough": {}})
    report = provenance.stamp(["Makefile"]) | earlier.report()
    fresh, stale, absent = (tmp_path / name for name in ("fresh", "stale", "absent"))
    fresh.write_text(json.dumps(report))
    stale.write_text(json.dumps(report | {"sources": {"paths": ["Makefile"], "sha256": "0"}}))
    assert Ledger.resumed([absent, stale, fresh]) == earlier
    assert Ledger.resumed([stale]) == Ledger()
