"""`make suite-speed`: its report, and the page that shows it."""

import json

import pytest

import provenance
import suite_speed
from sitegen import benchmarks
from sitegen.reports import Record


def test_a_run_is_timed_and_a_baseline_that_gives_no_verdict_is_not(tmp_path, monkeypatch):
    port = tmp_path / "conformance/examples/numpy_port.py"
    port.parent.mkdir(parents=True)
    port.write_text("raise ImportError")
    every = suite_speed.cases
    monkeypatch.setattr(suite_speed, "cases", lambda *given: list(every(*given))[:1])
    output = tmp_path / "speed.json"
    assert (
        suite_speed.main(["--op=threshold_u8", f"--baseline={tmp_path}", f"--output={output}"]) == 0
    )
    report = json.loads(output.read_text())
    (row,) = report["rows"]
    assert not report["complete"] and not provenance.is_stale(report)
    assert row["ours"]["cpu_seconds"] > 0 and "exit status 2" in row["baseline"]["not_run"]
    page = benchmarks.suite_page(Record(output, report, stale=False))
    assert suite_speed.spelled(row["ours"]) in page and "<td>not run</td>" in page
    assert "There is no report" in benchmarks.suite_page(None)


def test_a_timed_run_uses_no_cache_of_the_user(tmp_path, monkeypatch):
    for name in ("XDG_CACHE_HOME", "OPCONFORM_CACHE_DIR", "REFOPS_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "warm"))
    checkout = suite_speed.Checkout(provenance.ROOT, tmp_path)
    code = (
        "from opconform.ports import cuda_source; from refops.cuda import cache;"
        "print(cuda_source._cache(), cache.root(), sep='\\n')"
    )
    _, printed = checkout._timed([checkout.python, "-c", code], checkout.root)
    assert printed.splitlines() == [str(tmp_path / "cache" / n) for n in ("opconform", "refops")]


def test_a_folder_that_is_no_checkout_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        suite_speed.main([f"--baseline={tmp_path}"])
    assert "is no checkout" in capsys.readouterr().err
