"""The exit status, from the command line and from pytest, and the files that a run leaves."""

import hashlib
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from native import build, only_clauses, opconform
from opconform import files
from opconform.cli import main
from opconform.cli.commands import coverage
from opconform.errors import UsageError
from opconform.judging.failure_files import FailureFiles
from opconform.judging.verdicts import Result
from opconform.ports.declaration import Declaration
from opconform.report.results import Report
from opconform.vectors.manifest import Manifest

PORT = """
import os, time
import numpy as np
SLOW = True
calls = []
def mul_inplace(y, x):
    {}
    y *= x
"""
CHOSEN = ["--op=mul_inplace", "--dtype=fp32"]
JSON = Path("out.json")
DROPS_NAN = "if np.isnan(x).any(): y[...] = 0; return"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Holds a right port, and the JSON of an earlier run that passed."""
    monkeypatch.chdir(tmp_path)
    write_port("pass")
    passed = Result("clamp", "clamp.formula", ["fp32"], "passed")
    Report("earlier.py", Declaration("kernel", ["clamp"]), 0, "default", [passed]).write(JSON)


def write_port(body, waivers="", name="port.py"):
    Path(name).write_text(PORT.format(body))
    Path("w.txt").write_text(waivers)


def run(*words, port="port.py"):
    return opconform("run", "--port", port, *CHOSEN, "--json", JSON, "--waivers=w.txt", *words)


def under_pytest(*words, port="port.py"):
    ours = [*CHOSEN, f"--json={JSON}", "--waivers=w.txt", *[f"--port={port}"] * bool(port)]
    ours = [word.replace("--", "--opconform-", 1) for word in ours]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "opconform.plugin", *ours, *words]
    return subprocess.run(command, capture_output=True, text=True)


def results():
    return {r.clause.removeprefix("mul_inplace."): r for r in Report.read(JSON).results}


def test_a_waiver_covers_a_crash_only_if_it_says_so():
    write_port("y.size or os._exit(3)", "*.empty: soon")
    done = run()
    assert (done.code, results()["empty"].status) == (1, "failed")
    assert "does not cover this kind of failure: [crash]" in done.text
    assert "not needed" not in done.text
    Path("w.txt").write_text("*.empty [crash]: soon")
    assert (run("--complete").code, results()["empty"].status) == (0, "xfailed")


@pytest.mark.parametrize(
    ("later", "status", "kind"),
    [
        ("pass", "xfailed", "value"),
        ("os._exit(3)", "failed", "crash"),
        ("raise NotImplementedError", "failed", "unsupported"),
    ],
)
def test_a_waived_wrong_value_hides_nothing_later_in_its_clause(monkeypatch, later, status, kind):
    only_clauses(monkeypatch, "nan")
    body = f"""if np.isnan(x).any():
        calls.append(0)
        if len(calls) == 3: {later}
        y[...] = 0; return"""
    write_port(body, "*.nan: soon")
    run()
    assert (results()["nan"].status, results()["nan"].kind) == (status, kind)


def test_complete_fails_when_waived_hangs_leave_clauses_not_run():
    write_port("if not y.size or np.isnan(x).any(): time.sleep(60)", "* [hang]: soon")
    done = run("--timeout=0.5", "--complete")
    assert {result.status for result in results().values()} == {"passed", "xfailed", "not_run"}
    assert done.code == 1
    assert "these did not run in a core dtype" in done.text


def test_a_waived_formula_is_no_pass():
    write_port("return", "mul_inplace.*: not written yet")
    done, plugin = run(), under_pytest("-k", "formula or empty")
    assert (done.code, plugin.returncode, results()["empty"].status) == (1, 1, "passed")
    assert "No pass: an op's formula is waived" in done.text
    assert "No pass: an op's formula is waived" in plugin.stdout


@pytest.mark.parametrize(
    ("body", "words", "code"),
    [
        ("pass", ["-k", "formula or mine"], 0),
        ("pass", ["-k", "mine"], 2),
        ("pass", ["-k", "nothing_of_the_kind"], 2),
        ("pass", ["-k", "mine", "-n", "1"], 2),
        ("raise NotImplementedError", ["-k", "formula or mine"], 2),
        ("pass", ["-k", "formula", "--opconform-op=clamp", "--opconform-complete"], 1),
    ],
)
def test_the_users_passing_tests_are_no_verdict(body, words, code):
    write_port(body)
    Path("test_mine.py").write_text("def test_mine(): assert __name__")
    assert under_pytest("test_mine.py", *words).returncode == code
    assert Report.read(JSON).port == "port.py"


@pytest.mark.parametrize("workers", ["0", "1"])
def test_what_x_leaves_out_shows_as_not_run(workers):
    write_port("return")
    assert under_pytest("-x", "-n", workers).returncode == 1
    assert (results()["formula"].status, results()["nan"].cause) == ("failed", "stopped")


@pytest.mark.parametrize(
    ("port", "words"), [(None, []), ("missing.py", []), ("port.py", ["--opconform-op=conv2d"])]
)
def test_pytest_that_cannot_start_fails_and_leaves_no_json(port, words):
    assert under_pytest(*words, port=port).returncode == pytest.ExitCode.USAGE_ERROR
    assert not JSON.exists()


def test_collecting_is_no_run():
    assert under_pytest("--collect-only").returncode == 0
    assert Report.read(JSON).port == "earlier.py"


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--port=missing.py"],
        ["run", "--port=port.py", "--waivers=missing.txt"],
        ["check", "missing", "missing"],
        ["coverage", "--port=missing.so"],
    ],
)
def test_a_run_that_cannot_start_leaves_no_json(words):
    assert opconform(*words, "--json", JSON).code == 2
    assert not JSON.exists()


def test_a_wrong_option_leaves_no_json_and_names_the_ops(capsys):
    for path in ("port.py", JSON):
        assert main(["run", "--op=conv2d", "--port=port.py", f"--json={path}"]) == 2
    assert (JSON.exists(), Path("port.py").exists()) == (False, True)
    assert "The ops are add_rms_norm, " in capsys.readouterr().err


def test_a_bench_that_cannot_start_leaves_no_times():
    times = {"format_version": 1, "port": "a", "ours": "b", "runs_on": "cpu", "cells": []}
    JSON.write_text(json.dumps(times))
    assert opconform("bench", "--port=missing.py", "--json", JSON).code == 2
    assert not JSON.exists()


@pytest.mark.parametrize("name", ["port.py", "link", "mine.json"])
@pytest.mark.parametrize(
    "words",
    [
        ["run", "--port=port.py", "--json"],
        ["run", "--port=port.py", "--failures"],
        ["bench", "--port=port.py", "--json"],
        ["check", ".", ".", "--json"],
        ["report", JSON, "-o"],
        ["coverage", "--port=port.py", "-o"],
        ["init", "c"],
    ],
)
def test_no_file_of_the_users_is_replaced(words, name):
    Path("link").symlink_to("port.py")
    Path("mine.json").write_text('{"format_version": 1, "results": []}')
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = opconform(*words, name)
    assert done.code == 2
    assert done.text.startswith("opconform: cannot write")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


RELEASED_PAGE = (
    '<!doctype html>\n<html lang="en" class="report"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,"><title>'
)


@pytest.mark.parametrize("text", ["", RELEASED_PAGE])
def test_an_empty_file_and_our_own_are_replaced_even_through_a_link(text):
    Path("page.html").write_text(text)
    Path("out.html").symlink_to("page.html")
    assert [opconform("report", JSON).code for _ in range(2)] == [0, 0]
    assert "earlier.py" in Path("page.html").read_text()


def test_coverage_replaces_each_of_its_own_files_and_none_of_the_users(monkeypatch):
    for name in ("GCOV_PREFIX", "GCOV_PREFIX_STRIP"):
        monkeypatch.setenv(name, "")  # so that what the command sets is undone
    source = """#include "opconform.h"
    int opconform_clamp(opconform_dtype dtype, int64_t n, void *y, float lo, float hi) {
      return OPCONFORM_UNSUPPORTED;
    }"""
    Path("mine.c").write_text(source)
    build(Path.cwd(), '#include "mine.c"', "--coverage", "-O0")
    words = ["coverage", "--port=port.so", "--op=clamp", "--dtype=fp32", "-o", "out"]
    for _ in range(2):
        assert "out/index.html" in opconform(*words).text.splitlines()[-1]
    written = coverage._outputs(Path("out"), ["mine.c"])
    assert set(Path("out").iterdir()) == set(written)
    assert all(files.is_ours(path, kind) for path, kind in written.items())
    for path in written:
        path.write_text("mine")
        assert opconform(*words).text.startswith(f"opconform: cannot write {path}: it exists")
        assert path.read_text() == "mine"
        path.unlink()


def test_two_ports_keep_their_own_failure_files(monkeypatch):
    only_clauses(monkeypatch, "formula", "nan")
    plain = "reports/failures/mul_inplace.nan-fp32.safetensors"
    saved = []
    for port in ("port.py", "other.py", "./port.py"):
        write_port(DROPS_NAN, name=port)
        run(port=port)
        saved.append(results()["nan"].failure_file)
    assert saved[0] == saved[2] == plain != saved[1]
    assert [files.read_metadata(Path(path))["port"] for path in saved[:2]] == [
        "../../port.py",
        "../../other.py",
    ]
    write_port("pass")
    assert f"clauses that have now passed: {plain}" in run().text
    replays = [opconform("replay", path, "--port=port.py").text for path in saved[:2]]
    assert ["at another path" in text for text in replays] == [False, True]


def test_a_failure_file_takes_no_name_that_is_in_use():
    result = Result("clamp", "clamp.nan", ["fp32"], "failed")
    first, second = (FailureFiles(Path(), port) for port in ("a", "b"))
    with first.reserved(result) as plain, second.reserved(result) as tagged:
        assert plain != tagged
    assert not plain.exists()
    plain.write_text("mine")
    tagged.write_text("mine")
    with pytest.raises(UsageError, match="not a failure file"), second.reserved(result):
        pass
    with second.reserved(replace(result, dtypes=["fp16"])) as free:
        assert free.name == "clamp.nan-fp16.safetensors"


def test_a_manifest_verifies_though_it_lacks_a_field_that_was_added_since():
    entry = {"op": "clamp", "clause": "clamp.nan", "dtypes": ["fp32"], "rules": {}}
    values = {"ops": [], "dtypes": [], "profile": "default", "seed": 0, "limits": {}}
    values |= {"entries": [entry], "opconform": "0.1.0"}
    checksum = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
    head = {"format_version": 1, "checksum": checksum, "arguments": {}}
    Path("manifest.json").write_text(json.dumps(head | values))
    assert Manifest.read(Path()).entries[0].clause == "clamp.nan"
