"""The coverage model, its pages and exports, and `opconform coverage` on a porter's library."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from opconform.errors import UsageError
from opconform.report.coverage import exports, gcov, pages, standalone
from opconform.report.coverage.model import Coverage, Function, Line, Ratio

HOSTILE = '<script>alert("&")</script>|\n\n'
SOURCE = "def f(x):\n    if x:\n        return 1\n\n    return 0  # <script>\n"


def branches(*counts):
    return Counter({(n,): count for n, count in enumerate(counts)})


@pytest.fixture
def coverage():
    coverage = Coverage(not_measured={"gpu.py": "it needs a GPU"})
    file = coverage.files["a.py"]
    file.group = "front"
    file.functions[Function(1, 5, "f")] = 1200
    file.lines.update(
        {
            1: Line(1),
            2: Line(1200, branches(1200, 0), {"clamp.formula", "clamp.nan"}),
            3: Line(1200, clauses={"clamp.nan"}),
            5: Line(0),
        }
    )
    return coverage


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_a_report_is_read_as_it_was_written(coverage, tmp_path):
    coverage.write(tmp_path / "c.json")
    assert Coverage.read(tmp_path / "c.json") == coverage
    assert coverage.totals() == ((3, 4), (1, 2), (1, 1))
    assert coverage.lines_of("clamp.nan") == {"a.py": [2, 3]}
    assert coverage.files["a.py"].misses() == [2, 5]


@pytest.mark.parametrize("damage", [{"files": [{}]}, {"files": 3}, {"format_version": 2}])
def test_a_damaged_report_is_refused(coverage, tmp_path, damage):
    coverage.write(path := tmp_path / "c.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(UsageError, match=r"c\.json"):
        Coverage.read(path)


def test_a_clause_is_credited_only_with_lines_that_ran(coverage):
    both = Coverage()
    both.add(coverage)
    both.add(coverage, "cast.ties")
    assert both.files["a.py"].lines[2].taken == [2400, 0]
    assert both.lines_of("cast.ties") == {"a.py": [1, 2, 3]}


def test_nearly_all_is_not_100_percent():
    assert [Ratio(n, 10**5).percent for n in (10**5 - 1, 10**5)] == ["99.9%", "100%"]


def test_gcovr_makes_cobertura_and_lcov_with_the_same_totals(coverage, tmp_path):
    (tmp_path / "a.py").write_text(SOURCE)
    coverage.write(tmp_path / "c.json")
    names = exports.export(tmp_path / "c.json", tmp_path / "out", tmp_path)
    found = ElementTree.parse(tmp_path / "out" / names["Cobertura"]).getroot().attrib
    sums = [found[f"{of}-{part}"] for of in ("lines", "branches") for part in ("covered", "valid")]
    assert sums == ["3", "4", "1", "2"]
    lcov = (tmp_path / "out" / names["LCOV"]).read_text()
    assert re.findall(r"^DA:(\d+),(\d+)", lcov, re.M)[1:] == [
        ("2", "1200"),
        ("3", "1200"),
        ("5", "0"),
    ]


def test_a_listing_has_every_line_and_marks_misses_in_words(coverage):
    html = pages.listing("a.py", coverage.files["a.py"], SOURCE, lambda clause: f"#{clause}")
    page = Page(html)
    rows = {it["id"]: it["class"] for tag, it in page.tags if tag == "tr" and it}
    assert rows == {"L1": "cov-hit", "L2": "cov-part", "L3": "cov-hit", "L4": "", "L5": "cov-miss"}
    for words in "LineBranchExecSource", "Branch 0 taken 1,200 times", "✗ never taken", "✗ 0":
        assert words in page.text
    assert [it["data-clauses"] for _, it in page.tags if "data-clauses" in it] == ["0", "3", "2"]


@pytest.mark.parametrize("text", [f"\ufeff{SOURCE}", SOURCE.replace("\n", "\r\n"), SOURCE.rstrip()])
def test_line_ends_do_not_change_a_listing(coverage, text):
    file = coverage.files["a.py"]
    assert pages.listing("a.py", file, text) == pages.listing("a.py", file, SOURCE)


def test_names_and_source_stay_text():
    coverage = Coverage(not_measured={HOSTILE: HOSTILE})
    file = coverage.files[HOSTILE]
    file.group, file.lines[1] = HOSTILE, Line(1, clauses={HOSTILE})
    file.functions[Function(1, 1, HOSTILE)] = 1
    summary = pages.summary(coverage, str, {HOSTILE: HOSTILE})
    for html in summary, pages.listing(HOSTILE, file, HOSTILE, str):
        assert HOSTILE in Page(html).text
        assert "<script" not in html


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_a_reader_can_sort_jump_and_open_a_line(coverage, tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    coverage.files["b.py"].lines[1] = Line(0)
    for name in coverage.files:
        (tmp_path / name).write_text(SOURCE)
    index = standalone.write(coverage, tmp_path, tmp_path / "out", HOSTILE)
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(index.as_uri())
        for order in ["b.py", "a.py"], ["a.py", "b.py"]:
            page.get_by_role("button", name="Lines").click()
            assert page.locator("tbody a").all_inner_texts() == order
        page.click("text=a.py")
        page.wait_for_load_state()
        for anchor in "#L2", "#L5", "#L2":
            page.click("text=Next miss")
            assert page.evaluate("location.hash") == anchor
        page.click("#L3 [data-clauses]")
        assert page.locator("#L3 li").all_inner_texts() == ["Run by:", "clamp.nan"]
        page.select_option("select", "clamp.formula")
        assert page.locator(".cov-marked").get_attribute("id") == "L2"


def test_template_instances_are_merged(tmp_path):
    source = tmp_path / "a.cpp"
    source.write_text(
        "template <class T> int sign(T x) {\n  if (x < 0)\n    return -1;\n  return 1;\n}\n"
        "int main() { return sign(-1) + sign(2.0) + sign(3.0) - 1; }\n"
    )
    subprocess.run(["g++", "--coverage", "a.cpp", "-o", "a"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a"], env={"GCOV_PREFIX": tmp_path / "counts"}, check=True)
    file = gcov.harvest(tmp_path / "counts").files[str(source)]
    assert (file.lines[2].count, file.lines[2].taken) == (3, [1, 2])
    assert file.functions[Function(1, 5, "sign")] == 3
    assert not gcov.harvest(tmp_path / "counts").files


PORT = b"""#include "opconform.h"
/* caf\xe9 */
int opconform_clamp(opconform_dtype dtype, int64_t n, void *y, float lo, float hi) {
  if (n == -7)
    return 99;
  for (int64_t i = 0; i < n; ++i) {
    float v = opconform_load(dtype, y, i);
    if (v < lo) v = lo;
    if (v > hi) v = hi;
    opconform_store(dtype, y, i, v);
  }
  return 0;
}
"""


@pytest.fixture
def command(tmp_path):
    def opconform(*arguments):
        command = [sys.executable, "-m", "opconform", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    def command(flags, *arguments, then=lambda: None):
        (tmp_path / "opconform.h").write_text(opconform("header").stdout)
        (tmp_path / "mine.c").write_bytes(PORT)
        build = ["gcc", *flags, "-shared", "-fPIC", "mine.c", "-o", "libmine.so", "-lm"]
        subprocess.run(build, cwd=tmp_path, check=True)
        then()
        chosen = ["--op", "clamp", "--dtype", "fp32"]
        return opconform("coverage", "--port", "libmine.so", "-o", "out", *chosen, *arguments)

    return command


def test_a_porter_sees_the_branch_that_no_clause_reached(command, tmp_path):
    done = command(["--coverage"])
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("Lines 8/9 (88.8%), branches 7/8 (87.5%): out/index.html\n")
    ((name, file),) = Coverage.read(tmp_path / "out/coverage.json").files.items()
    assert (name, file.misses()) == ("mine.c", [4, 5])
    assert file.lines[6].clauses - file.lines[7].clauses == {"clamp.empty"}
    for page in (tmp_path / "out").glob("*.html"):
        urls = {it.get("href") or it.get("src") for _, it in Page(page.read_text()).tags}
        local = [url for url in urls if url and not url.startswith(("#", "data:"))]
        assert all((page.parent / url).is_file() for url in local)
    assert not list(tmp_path.glob("*.gcda"))


def test_a_library_that_cannot_be_shown_is_refused_before_the_run(command, tmp_path):
    def edit():
        os.utime(tmp_path / "mine.c", (2**32, 2**32))

    refusals = {
        "counts nothing: compile and link": command([]),
        "give --root": command(["--coverage"], "--root", "elsewhere"),
        "build it again": command(["--coverage"], then=edit),
    }
    for words, done in refusals.items():
        assert (done.returncode, done.stdout) == (2, "")
        assert words in done.stderr
