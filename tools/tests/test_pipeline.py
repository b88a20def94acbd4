"""What makes `make conformance` fail, how it runs its jobs, and what `make record` refuses."""

import json
from collections import Counter

import pytest

import provenance
from opconform.ports.declaration import Declaration
from opconform.report.coverage.model import Coverage, Line
from opconform.report.results import Report
from pipeline import jobs, plan, record, text
from pipeline.__main__ import failed_jobs, shortfalls


def test_jobs_share_the_cores_and_wait_for_what_they_reuse(tmp_path):
    (tmp_path / "step.py").write_text(
        "import pathlib, sys\nprint(sys.argv[1])\n"
        "mine, *needed = (pathlib.Path(__file__).with_name(name) for name in sys.argv[1:])\n"
        "code = not all(path.exists() for path in needed)\nmine.touch()\nsys.exit(code)\n"
    )
    path = {"PYTHONPATH": str(tmp_path)}
    work = [
        jobs.Job("second", ["step", "b", "a"], path, after="first"),
        jobs.Job("first", ["step", "a"], path),
        jobs.Job("failing", ["step", "c", "nothing"], path),
    ]
    jobs.run(work, tmp_path, 2)
    assert [job.code for job in work] == [0, 0, 1]
    assert [job.log(tmp_path).read_text() for job in work] == ["b\n", "a\n", "c\n"]


def report(unavailable):
    return Report("port", Declaration("kernel", [], unavailable=unavailable), 0, "default", [])


@pytest.mark.parametrize(
    ("name", "reports", "fails"),
    [
        ("cuda", {"cuda": report("no GPU")}, False),
        ("cuda", {"cuda": report(None)}, True),
        ("cuda", {}, True),
        ("cuda-emulated", {"cuda-emulated": report("no g++"), "cuda": report("no GPU")}, True),
    ],
)
def test_only_a_missing_gpu_is_excused(name, reports, fails):
    job = plan.judge(name)
    job.code = 2
    assert failed_jobs([job], reports) == [job] * fails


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
    found = shortfalls(covering(name, *by_all), covering(name, *by_clauses))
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
