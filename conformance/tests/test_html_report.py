"""`opconform report`, and the badges that it shares with the site."""

import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from opconform.cli import main
from opconform.judging.verdicts import STATUSES, Result
from opconform.ports.declaration import Declaration
from opconform.report import html
from opconform.report.results import Report

HOSTILE = '<script>alert("1")</script> | </pre></title>&lt;'


def result(status, clause="clamp.nan", dtype="fp32", **fields):
    return Result(clause.partition(".")[0], clause, [dtype], status, **fields)


def report(*results, port="port.py", **declared):
    return Report(port, Declaration("kernel", ["clamp"], **declared), 0, "default", list(results))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.urls, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, name, attributes):
        self.tags.add(name)
        self.urls |= {value for key, value in attributes if key in ("src", "href")}

    def handle_data(self, data):
        self.text += data


def test_loading_every_command_does_not_import_jinja():
    command = [sys.executable, "-X", "importtime", "-m", "opconform", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "opconform.report.templating" in imported
    assert "jinja2" not in imported


def test_the_command_writes_a_page_that_needs_no_other_file(tmp_path):
    failed = result("failed", "clamp.signed_zero", failure=["y = [[-0]]", "the other zero"])
    report(result("passed"), failed, limits={"alignment": 16}).write(tmp_path / "run.json")
    assert main(["report", str(tmp_path / "run.json")]) == 0
    text = (tmp_path / "run.html").read_text(encoding="utf-8")
    page = Page(text)
    assert page.urls == {"data:,"}
    assert '<meta name="generator" content="opconform">' in text
    assert not re.search(r"<script|url\(|@import", text)
    for words in ("✗ failed 1/2", "A zero keeps its sign", "y = [[-0]]", "{'alignment': 16}"):
        assert words in page.text


@pytest.mark.parametrize("name", ["absent.json", "broken.json", "other.json"])
def test_a_bad_results_file_is_refused(tmp_path, capsys, name):
    (tmp_path / "broken.json").write_text("{")
    (tmp_path / "other.json").write_text('{"format_version": 1}')
    assert main(["report", str(tmp_path / name), "-o", str(tmp_path / "out.html")]) == 2
    assert name in capsys.readouterr().err
    assert not (tmp_path / "out.html").exists()


def test_the_results_file_is_never_overwritten(tmp_path):
    path, original = tmp_path / "run.html", report(result("passed"))
    original.write(path)
    assert main(["report", str(path)]) == 2
    assert Report.read(path) == original


def test_a_ports_words_stay_text():
    fields = {"reason": HOSTILE, "failure": [HOSTILE], "failure_file": HOSTILE}
    results = [Result(HOSTILE, HOSTILE, [HOSTILE], status, **fields) for status in STATUSES]
    page = Page(html.page(report(*results, port=HOSTILE, runs_on=HOSTILE, notes=[HOSTILE])))
    assert "script" not in page.tags
    assert page.text.count("<script>") == page.text.count(HOSTILE) > 20


def test_a_run_that_judged_nothing_says_not_run():
    text = Page(html.page(report(unavailable="no GPU"))).text
    assert re.search(r"port\.py\s+○ not run", text)
    assert "no GPU" in text


@pytest.mark.parametrize(
    ("status", "runs_on", "stale", "kind", "words"),
    [
        ("passed", "cpu", False, "passed", "passed"),
        ("passed", "emulated", False, "emulated", "passed, emulated"),
        ("passed", "cpu", True, "stale", "passed, stale"),
        ("passed", "emulated", True, "stale", "passed, emulated, stale"),
        ("failed", "emulated", True, "failed", "failed, emulated, stale"),
        ("xfailed", "cpu", False, "waived", "waived"),
        ("unsupported", "cpu", False, "unsupported", "unsupported"),
        ("not_run", "emulated", True, "not run", "not run"),
    ],
)
def test_a_verdict_says_all_that_qualifies_it(status, runs_on, stale, kind, words):
    cell = html.Run("", report(result(status), runs_on=runs_on), stale).cell("clamp", "fp32")
    assert (cell.badge, cell.words) == (kind, words)


def test_a_cell_holds_only_its_own_dtype():
    results = (
        result("passed"),
        result("failed", dtype="bf16"),
        result("xfailed", "cast.nan", "fp16"),
    )
    text = html.page(report(*results))
    rows = [" ".join(Page(row).text.split()) for row in re.findall("<tr>.*?</tr>", text, re.S)]
    assert rows[1:3] == [
        "clamp ✓ passed ✗ failed failed: clamp.nan",
        "cast ! waived waived: cast.nan",
    ]
    assert '<span class="status waived">' in text.partition("</table>")[0]
    assert html.Run("", report(*results)).cell("clamp", "fp16").words == "not run"
