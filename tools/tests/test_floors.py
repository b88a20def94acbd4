"""What keeps the project from sliding back: pinned diagnoses, the coverage floor, no cycles."""

import graphlib
import json
from pathlib import Path

import grimp
import pytest

import compact
import suite_coverage
from catalogue import FAULTS
from evidence import pins
from sitegen.coverage import Coverage
from sitegen.reports import Reports


def test_a_lost_diagnosis_stays_pinned_until_it_is_unpinned(tmp_path):
    path, name = tmp_path / "pins.json", FAULTS[0].name
    path.write_text('[{"fault": "gone"}]')
    row = {"name": name, "caught_by": ["a.b"], "diagnosis": "why", "misdiagnosed": False}
    row["dtypes"], pin = "fp16", {"fault": name, "clause": "a.b", "dtypes": "fp16"}
    assert pins.refresh([row], False, path) == []
    assert pins.refresh([row | {"diagnosis": None}], False, path) == [name]
    assert pins.read(path) == {name: pin | {"diagnosis": "why"}}
    assert pins.refresh([row | {"diagnosis": None}], True, path) == []
    assert pins.read(path) == {name: pin | {"diagnosis": None}}


@pytest.mark.parametrize(
    ("lines", "branches", "failed", "status"),
    [(950, 950, 0, 0), (949, 1000, 0, 1), (1000, 949, 0, 1), (1000, 1000, 1, 1)],
)
def test_lines_and_branches_each_have_a_floor(
    tmp_path, monkeypatch, lines, branches, failed, status
):
    def run_pytest(command, cwd):
        counts = {"covered_lines": lines, "covered_branches": branches}
        counts |= {"num_statements": 1000, "num_branches": 1000}
        file = {"summary": counts, "missing_lines": []}
        measured = {"totals": counts, "files": {"conformance/opconform/a.py": file}}
        Path(command[-1].partition("json:")[2]).write_text(json.dumps(measured))
        return failed

    def page():
        return dict(Coverage(Reports(tmp_path)).files())["coverage/index.md"]

    assert "not measured" in page()
    monkeypatch.setattr(suite_coverage, "REPORT", tmp_path / "reports/suite-coverage.json")
    monkeypatch.setattr(suite_coverage.subprocess, "call", run_pytest)
    assert suite_coverage.main([]) == status
    assert f"{branches / 10:.1f}%" in page()
    assert "stale" in page()  # this checkout lacks the sources
    assert ("partial" in page()) == bool(failed)


def test_a_committed_report_has_a_line_for_each_row():
    report = {"a": {"b": [1, 2]}, "c": {"rows": [{"d": [{"e": "\n"}]}, {"d": None}]}}
    assert json.loads(compact.encoded(report)) == report
    assert compact.encoded(report).count(b"\n") == 9


def test_no_module_imports_the_package_that_imports_it():
    """import-linter's contracts see only the cycles among siblings."""
    graph = grimp.build_graph("opconform", "refops", "cudaemu", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules
