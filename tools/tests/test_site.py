"""The built site, from reports in which every free text is hostile, on disk and in Chromium."""

import functools
import http.server
import shutil
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import asdict
from html import unescape
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit
from xml.etree import ElementTree

import msgspec
import pytest

import provenance
from bench.cells import Cell
from bench.contenders import CEILING, OURS
from bench.race import entry
from bench.summary import summarise
from opconform import files
from opconform.judging.verdicts import STATUSES, Result
from opconform.ops import CLAUSES, OPS
from opconform.ports.declaration import Declaration
from opconform.report.coverage.model import Coverage, Line
from opconform.report.html import BADGES
from opconform.report.results import Report
from peer_record import packed
from sitegen.__main__ import main

HOSTILE = "<script>hacked=1</script> | *a* [b](c.md) {: .d} --8<-- `e`"
LINES = f'\n\n```\n# {HOSTILE}\n```\n\n--8<-- "absent.md"\n'
SOURCE = "kernels/a|<script>b.py"
LISTING = "generated/coverage/kernels-a--script-b.py.html"


def run(statuses, **declared):
    results = [
        Result("clamp", clause.id, ["fp32"], status, reason=LINES, failure=[HOSTILE])
        for clause, status in zip(OPS["clamp"].clauses.values(), statuses, strict=False)
    ]
    declaration = Declaration("kernel", ["clamp"], notes=[HOSTILE], **declared)
    return asdict(Report(HOSTILE, declaration, 0, "default", results))


def write_reports(root):
    files.write(root / SOURCE, f'a = "{HOSTILE}"\n\nb = 2\nc = 3\n'.encode())
    coverage = Coverage(not_measured={"a.py": LINES})
    coverage.files[SOURCE].lines.update(
        {
            1: Line(5, clauses={"clamp.nan"}),
            3: Line(2, Counter({(0,): 2, (1,): 0}), {"clamp.formula"}),
            4: Line(0),
        }
    )
    coverage.write(root / "reports/coverage.json")

    def cell(op, seconds):
        times = {OURS: 2e-6, "numpy": seconds, CEILING: 1e-6}
        times = {name: {"seconds": each} for name, each in times.items()}
        return entry(Cell(op, "fp32", (1, 4096)), times | {"jax": {"reason": HOSTILE}})

    def fault(*caught_by):
        texts = dict.fromkeys(["name", "op", "group", "summary", "diagnosis"], HOSTILE)
        flags = {"allclose": False, "vectors": True, "misdiagnosed": False}
        return texts | flags | {"caught_by": caught_by}

    cells = [cell("clamp", 1e-6), cell("cast", 8e-6)]
    legal = {"name": HOSTILE, "summary": HOSTILE, "seeds": 2, "thorough": True}
    peer = msgspec.convert(run(["failed", "failed", "passed"]), Report)
    peer.results[0].reason = ""
    stamp = provenance.stamp([SOURCE], root=root)
    reports = {
        "results/scalar": run(STATUSES),
        "results/jit": run(["passed"]),
        "results/cuda-emulated": run(["passed"], runs_on="emulated"),
        "results/cuda": run(["not_run"], unavailable=HOSTILE),
        "results/front": run(["passed"]) | {"sources": {"paths": [SOURCE], "sha256": "0"}},
        "peers": {"peers": {HOSTILE: packed(peer)}},
        "bench": {
            "cells": cells,
            "probes": {},
            "summary": summarise(cells, {}, "cpu", 2),
            "threads": 2,
            "complete": False,
        },
        "evidence": {
            "seeds": [0, 1],
            "faults": [fault("clamp.nan", "clamp.range"), fault("clamp.nan", None)],
            "legal": [legal | {"failed": [], "allclose_fails": True}],
            "baseline": HOSTILE,
        },
        "mutation": {
            "targets": [{"name": HOSTILE, "mutants": 9, "killed": 6, "equivalent": 3}],
            "survivors": [dict.fromkeys(["file", "line", "change", "kind", "reason"], HOSTILE)],
        },
    }
    reports["bench-avx2"] = reports["bench"] | {"unheld": {"jax": HOSTILE}}
    for name, report in reports.items():
        files.write_json(root / f"reports/{name}.json", {"format_version": 1} | stamp | report)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root = tmp_path_factory.mktemp("a checkout")
    ignore = shutil.ignore_patterns("generated")
    shutil.copytree(provenance.ROOT / "docs", root / "docs", ignore=ignore)
    shutil.copy(provenance.ROOT / "mkdocs.yml", root)
    write_reports(root)
    assert main(["--root", str(root)]) == 0
    return root


def build(root, program):
    command = [sys.executable, "-m", program, "build", "--strict"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return (root / "site").rename(root / program)


@pytest.fixture(scope="module")
def site(sources):
    return build(sources, "mkdocs")


class Links(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.followed, self.loaded = Counter(), set(), set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, name, attributes):
        for key, value in attributes:
            if key == "id":
                self.ids[value] += 1
            elif key in ("href", "src", "data-url"):
                (self.followed if name in ("a", "option") else self.loaded).add(value)


def check_links(site):
    pages = {path.as_uri(): Links(path) for path in site.rglob("*.html") if path.stem != "404"}
    present = {path.as_uri() for path in site.rglob("*") if path.is_file()}
    broken = []
    for base, page in pages.items():
        for written in page.followed | page.loaded:
            url = urlsplit(urljoin(base, written))
            target, anchor = f"file://{url.path}", unquote(url.fragment)
            if url.scheme != "file":
                good = written not in page.loaded
            else:
                good = target in present and (not anchor or pages[target].ids[anchor] == 1)
            broken += [] if good else [(base, written)]
    assert not broken
    for clause in CLAUSES.values():
        page = pages[(site / f"generated/ops/{clause.op}.html").as_uri()]
        assert page.ids[clause.id] == 1


def test_every_link_and_anchor_resolves_and_nothing_is_loaded_from_outside(site):
    check_links(site)


def test_zensical_builds_the_same_sources(sources):
    pytest.importorskip("zensical")
    check_links(build(sources, "zensical"))


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("there is no chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def base(request, site):
    """Where the site is opened from: the disk, or else a server of our own."""
    if getattr(request, "param", "disk") == "disk":
        yield f"{site.as_uri()}/"
        return
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def page(browser, base):
    """A tab that fails its test on any console error. An outside request is stopped, and is one."""
    problems = []
    with browser.new_context(base_url=base) as context:
        context.set_default_timeout(60_000)
        context.route(lambda url: not url.startswith(base), lambda route: route.abort())
        context.on("console", lambda line: line.type == "error" and problems.append(line.text))
        context.on("weberror", lambda error: problems.append(error.error))
        yield context.new_page()
    assert not problems


@pytest.mark.parametrize("base", ["disk", "server"], indirect=True)
def test_search_finds_a_clause_by_its_id(page):
    page.goto("index.html")
    page.get_by_role("textbox", name="Search").press_sequentially("threshold_u8.strict")
    page.locator(".md-search-result__link[href$='#threshold_u8.strict']").click()
    assert page.locator("h4:target").inner_text() == "threshold_u8.strict"


def test_formulas_render(page):
    page.goto("generated/ops/rms_norm_backward.html")
    assert "\\" not in "".join(page.locator("math").all_text_contents())
    above, below = (part.bounding_box() for part in page.locator("mfrac > *").all()[:2])
    assert above["y"] + above["height"] <= below["y"]


def test_each_formula_is_well_formed(site):
    for op in OPS:
        text = (site / f"generated/ops/{op}.html").read_text(encoding="utf-8")
        formula = ElementTree.fromstring(text[text.index("<math") : text.index("</math>") + 7])
        words = " ".join(formula.itertext()).replace(",", " ").split()  # a boolean is a condition
        assert {arg.name for arg in OPS[op].operands} <= {*words}


@pytest.mark.parametrize(
    "name",
    [
        *[
            "results",
            "peers",
            "trust",
            "benchmarks",
            "ops/clamp",
            "clauses/clamp",
            "coverage/index",
        ],
        LISTING,
    ],
)
def test_hostile_words_stay_text_and_fit_a_phone(page, name):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(name if name == LISTING else f"generated/{name}.html")
    assert HOSTILE.replace(" `e`", "") in page.locator("article").text_content()
    assert page.evaluate("typeof hacked") == "undefined"
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.parametrize("name", ["results", "clauses/clamp", "coverage/index"])
def test_markdown_leaves_a_reports_lines_alone(site, name):
    assert LINES in unescape((site / f"generated/{name}.html").read_text(encoding="utf-8"))


def test_from_rule_to_line_and_back(page):
    page.goto("generated/ops/clamp.html")
    page.locator(".clause:has([id='clamp.nan'])").get_by_role("link", name="lines").click()
    page.locator(":target + * a").click()
    assert page.locator(".cov-marked").get_attribute("id") == "L1"
    page.locator("#L3 [data-clauses]").click()
    page.locator("#L3").get_by_role("link", name="clamp.formula").click()
    assert page.locator("h4:target").inner_text() == "clamp.formula"


def test_statuses_differ_by_more_than_colour(page):
    page.goto("generated/results.html")
    looks = page.locator("details .status").evaluate_all(
        """badges => badges.map(badge => {
            const s = getComputedStyle(badge), striped = s.backgroundImage != "none";
            return [s.borderStyle, s.borderRadius, s.fontWeight, striped].join();
        })"""
    )
    assert len(set(looks)) == len({sign for sign, _ in BADGES.values()}) == len(BADGES) == 7
    cells = page.locator("tr:has(th:text-is('clamp')), tr:has(code:text-is('clamp'))").locator("td")
    assert cells.all_inner_texts() == [
        "fp32",
        "✗ failed 1/5",
        "✓ passed",
        "≈ passed, emulated",
        "○ not run",
        "↻ passed, stale",
    ]


def test_losses_escapes_and_unexplained_differences_are_shown(page):
    def text(name):
        page.goto(f"generated/{name}.html")
        return " ".join(page.locator("article").inner_text().split())

    timings, trust = text("benchmarks"), text("trust")
    assert "clamp fp32 decode 0.50× numpy" in timings
    assert "Basic ops, worst cell at least 0.95 × 0.50 ✗ missed" in timings
    assert "This run was partial" in timings
    assert "All 2 1 2 0" in trust
    assert "missed on 1 of 2 seeds" in trust
    assert "mutants 9 9 killed 6 6 equivalent 3 3" in trust
    assert "Unexplained" in text("peers")
