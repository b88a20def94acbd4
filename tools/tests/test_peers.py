"""`make peers`: its reports, the form in which they are committed, and their causes."""

import fnmatch
import json
from collections import Counter
from dataclasses import replace

import pytest

import provenance
from opconform.errors import UsageError
from opconform.judging.verdicts import Result, tally
from opconform.ops import CLAUSES, OPS
from opconform.ports.declaration import Declaration
from opconform.report.results import Report
from peers import causes
from peers.__main__ import main
from peers.libraries import LIBRARIES, Library
from peers.record import packed, unpacked


def test_every_verdict_comes_back_and_no_other():
    results = [
        Result("clamp", "clamp.nan", ["fp32"], "passed"),
        Result("clamp", "clamp.range", ["fp32"], "passed"),
        Result("clamp", "clamp.sizes", ["fp32"], "passed", reason="not the largest"),
        Result("clamp", "clamp.nan", ["bf16"], "passed"),
        Result("clamp", "clamp.range", ["bf16"], "failed", 3, failure=["y"], diagnosis="flush"),
        Result("clamp", "clamp.nan", ["fp16"], "unsupported", reason="no FP16"),
        Result("cast", "cast.nan", ["fp32", "bf16"], "not_run", reason="not implemented"),
    ]
    record = packed(Report("port", Declaration("kernel", ["clamp"]), 0, "default", results))
    assert [result["status"] for result in record["results"]] == ["failed"]
    back = unpacked(json.loads(json.dumps(record)))
    assert sorted(back.results, key=repr) == sorted(results, key=repr)


@pytest.mark.parametrize("key", LIBRARIES)
def test_each_recorded_result_is_counted_and_has_a_cause_and_each_cause_a_result(key):
    record = json.loads((provenance.ROOT / f"reports/recorded/peers/{key}.json").read_bytes())
    counts, results = Counter(failed=len(record["results"])), unpacked(record).results
    for count in record["counts"]:
        counts[count["status"]] += count["count"]
    assert tally(results) == counts
    assert {result.op for result in results} == set(OPS)

    listed = causes.read_findings(key).causes
    assert set(causes.explained(listed, results)) == set(listed)
    assert len({cause.id for cause in listed}) == len(listed)
    patterns = {pattern for cause in listed for pattern in cause.clauses}
    assert {pattern for pattern in patterns if not fnmatch.filter(CLAUSES, pattern)} == set()


def test_pytorch_prints_what_its_snippets_say(capsys):
    pytest.importorskip("torch")
    shown = [cause for cause in causes.read_findings("torch").causes if cause.snippet]
    assert shown
    for cause in shown:
        exec(cause.snippet, {})
        assert capsys.readouterr().out.strip() == cause.prints, cause.id


CAUSE = """[[cause]]
id = "flush"
kind = "fault"
title = "Flushes"
text = "It flushes."
clauses = ["clamp.sub*"]
dtypes = ["fp32"]
snippet = "print(1 + 1)"
prints = "2"
right = "3"
"""


@pytest.fixture
def listed(tmp_path, monkeypatch):
    monkeypatch.setattr(causes, "FOLDER", tmp_path)
    return tmp_path / "numpy.toml"


def test_a_cause_covers_only_its_clauses_and_dtypes(listed):
    listed.write_text(CAUSE)
    flush, *others = results = [
        Result("clamp", "clamp.subnormals", ["fp32"], "failed"),
        Result("clamp", "clamp.subnormals", ["bf16"], "failed"),
        Result("clamp", "clamp.nan", ["fp32"], "unsupported"),
    ]
    passed = Result("clamp", "clamp.range", ["fp32"], "passed")
    found = causes.explained(causes.read_findings("numpy").causes, [*results, passed])
    assert {cause.id: each for cause, each in found.items()} == {
        "flush": [flush],
        "unexplained": others,
    }


def test_skipped_calls_excuse_no_failure_and_a_convention_no_crash():
    convention = causes.Cause("steps", "convention", "Steps", "Each rounds.", ("*",))
    failed = Result("clamp", "clamp.nan", ["fp32"], "failed", kind="value")
    assert convention.covers(failed)
    assert not convention.covers(replace(failed, kind="crash"))
    assert not convention.covers(replace(failed, status="not_run"))
    skipped = causes.Cause("few", "skipped", "Few shapes", "They take long.", ("*",))
    assert skipped.covers(Result("clamp", "clamp.nan", ["fp32"], "not_run"))
    assert not skipped.covers(Result("clamp", "clamp.nan", ["fp32"], "failed"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('snippet = "print(1 + 1)"', "", "needs `snippet`"),
        ('"fault"', '"limit"', "needs an https address"),
        ('right = "3"', 'right = "3"\nsource = "javascript:0"', "needs an https address"),
        ("dtypes", "dtype", "unknown field `dtype`"),
    ],
)
def test_a_cause_without_its_evidence_is_refused(listed, old, new, words):
    listed.write_text(CAUSE.replace(old, new))
    with pytest.raises(UsageError, match=rf"numpy\.toml.*{words}"):
        causes.read_findings("numpy")


def test_a_run_fails_on_a_snippet_that_changed_and_a_library_that_is_absent(
    listed, tmp_path, monkeypatch, capsys
):
    def run(*options):
        return main([*options, "--jobs=1", f"--output={tmp_path}"]), capsys.readouterr().out

    monkeypatch.setitem(LIBRARIES, "numpy", Library("numpy", "NumPy", "numpy", ["numpy_port.py"]))
    listed.write_text(CAUSE)
    assert run("--peer=numpy", "--op=rms_norm_vector")[0] == 0
    record = json.loads((tmp_path / "numpy.json").read_bytes())
    assert {result.status for result in unpacked(record).results} == {"passed"}
    assert not record["complete"]

    listed.write_text(CAUSE.replace("1 + 1", "3"))
    status, said = run("--peer=numpy", "--check")
    assert status == 1
    assert "the snippet of flush prints '3', and not '2'" in said

    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    status, said = run("--peer=ggml")
    assert status == 1
    assert "ggml: not run: " in said
    assert not (tmp_path / "ggml.json").exists()
