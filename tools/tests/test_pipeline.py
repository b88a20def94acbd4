"""What makes `make conformance` fail, how it runs its jobs, and what `make record` refuses."""

import json
from collections import Counter

import pytest

import provenance
from opconform.judging.verdicts import Result
from opconform.ports.declaration import Declaration
from opconform.report.coverage.model import Coverage, Line
from opconform.report.results import Report
from pipeline import jobs, plan, problems, record, reuse, text


def test_jobs_get_their_variables_and_a_log_each(tmp_path, monkeypatch):
    (tmp_path / "step.py").write_text(
        "import os, sys\nprint(os.environ.get('GIVEN'))\nsys.exit(int(sys.argv[1]))\n"
    )
    monkeypatch.setenv("GIVEN", "inherited")
    path = {"PYTHONPATH": str(tmp_path)}
    work = [
        jobs.Job("first", ["step", "0"], path),
        jobs.Job("second", ["step", "0"], path | {"GIVEN": None}),
        jobs.Job("failing", ["step", "1"], path | {"GIVEN": "own"}),
    ]
    jobs.run(work, tmp_path, 2)
    assert [job.code for job in work] == [0, 0, 1]
    assert [job.log(tmp_path).read_text() for job in work] == ["inherited\n", "None\n", "own\n"]


def test_the_users_settings_do_not_reach_the_counts(monkeypatch):
    monkeypatch.setenv("REFOPS_WARP_ORDER", "ascending")
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    variables = plan.WHOLE.measure("cuda").variables
    assert (variables["REFOPS_WARP_ORDER"], variables["NUMBA_NUM_THREADS"]) == (None, "2")


def report(unavailable=None, *statuses):
    results = [Result("clamp", "clamp.formula", ["fp32"], status) for status in statuses]
    return Report("port", Declaration("kernel", [], unavailable=unavailable), 0, "default", results)


@pytest.mark.parametrize(
    ("name", "own", "problem"),
    [
        ("cuda", report("no GPU", "not_run"), None),
        ("cuda", report(None, "not_run"), "refops.cuda has no verdict"),
        ("cuda", None, "refops.cuda has no verdict"),
        ("cuda-emulated", report("no g++", "not_run"), "refops.cuda.emulated has no verdict"),
        ("jit", report(None, "passed", "failed"), "refops.jit failed 1 of its clauses"),
        ("jit", report(None, "passed", "unsupported"), "refops.jit did not run (1): clamp.formula"),
    ],
)
def test_only_a_missing_gpu_is_excused(name, own, problem):
    reports = dict.fromkeys(plan.PORTS, report(None, "passed")) | {name: own}
    assert problems.of_verdicts(reports) == ([problem] if problem else [])


@pytest.mark.parametrize(
    ("edited", "changed"),
    [
        ("impl/refops/scalar/a.py", {"scalar"}),
        ("impl/refops/jit/a.py", {"jit", "front"}),
        ("impl/refops/cuda/a.cu", {"cuda", "cuda-emulated"}),
        ("conformance/cudaemu/a.h", {"cuda", "cuda-emulated"}),
        ("impl/refops/a.py", set(plan.PORTS)),
        ("conformance/opconform/ops/a.py", set(plan.PORTS)),
        ("tools/sharing.py", set(plan.PORTS)),
    ],
)
def test_an_edit_changes_the_keys_of_the_ports_that_it_bears_on(tmp_path, edited, changed):
    back_ends = [f"impl/refops/{name}" for name in ("scalar", "jit", "cuda")]
    back_ends.append("conformance/cudaemu")
    for folder in (*back_ends, "conformance/opconform/ops", "tools/pipeline", "tools/measure"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "tools/sharing.py").touch()
    before = {name: reuse.key(name, tmp_path) for name in plan.PORTS}
    (tmp_path / edited).write_text("edited")
    assert {name for name in plan.PORTS if reuse.key(name, tmp_path) != before[name]} == changed


@pytest.mark.parametrize(
    ("key", "op", "status", "reused"),
    [
        ("same", "clamp", "passed", True),
        ("other", "clamp", "passed", False),
        ("same", "cast", "passed", False),
        ("same", "clamp", "failed", False),
        ("same", "clamp", "not_run", False),
    ],
)
def test_only_passes_under_the_same_key_are_reused(tmp_path, key, op, status, reused):
    path = tmp_path / "results.json"
    assert reuse.verdicts(path, key, op) is None
    report(None, "passed", status).write(path)
    reuse.add_to(path, key="same")
    assert bool(reuse.verdicts(path, key, op)) == reused


def test_a_port_that_did_not_run_says_why():
    rows = {port: cells[-1] for port, *cells in text.verdicts({"cuda": report("no GPU")})}
    assert (rows["refops.cuda"], rows["refops.jit"]) == ("not run: no GPU", "no verdict")


def covering(name, count, *taken):
    coverage = Coverage()
    coverage.files[name].lines[7] = Line(count, Counter({(n,): c for n, c in enumerate(taken)}))
    return coverage


@pytest.mark.parametrize(
    ("name", "by_all", "by_clauses", "problem"),
    [
        ("cuda/host.py", (2, 1, 1), (0, 0, 0), None),
        ("cuda/host.py", (0,), (0,), "Not covered"),
        ("cuda/host.py", (2, 2, 0), (2, 2, 0), "Not covered"),
        ("cuda/cast.cu", (2, 1, 1), (1, 1, 0), "Kernel lines that only a unit test covers"),
    ],
)
def test_one_missed_line_or_branch_fails_the_run(name, by_all, by_clauses, problem):
    found = problems.of_coverage(covering(name, *by_all), covering(name, *by_clauses))
    assert found == ([f"{problem} (1): {name}:7"] if problem else [])


@pytest.mark.parametrize(
    ("changes", "objection"),
    [
        ({}, None),
        ({"declaration": {"unavailable": None}, "complete": True, "problems": []}, None),
        ({"declaration": {"unavailable": "no GPU"}}, "no GPU"),
        ({"sources": {"paths": ["Makefile"], "sha256": "0"}}, "its sources have changed since"),
        ({"complete": False}, "it is of a partial run"),
        ({"problems": ["Not covered"]}, "the run failed"),
    ],
)
def test_only_a_whole_and_current_report_is_recorded(tmp_path, changes, objection):
    path = tmp_path / "report.json"
    assert record.objection(path) == "there is none"
    path.write_text(json.dumps(provenance.stamp(["Makefile"]) | changes))
    assert record.objection(path) == objection
