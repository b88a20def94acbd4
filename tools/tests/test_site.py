"""The built site, from reports in which every free text is hostile, on disk and in Chromium."""

import functools
import http.server
import json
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
from measure.generators import mark_generators
from opconform import files
from opconform.judging.verdicts import STATUSES, Result
from opconform.ops import CLAUSES, OPS
from opconform.ports.declaration import Declaration
from opconform.report.coverage.model import Coverage, Line
from opconform.report.html import BADGES, first_dtypes
from opconform.report.results import Report
from peers import causes
from peers.record import packed
from sitegen.__main__ import main

HOSTILE = "<script>hacked=1</script> | *a* [b](c.md) {: .d} --8<-- `e`"
LINES = f'\n\n```\n# {HOSTILE}\n```\n\n--8<-- "absent.md"\n'
SOURCE = "kernels/a|<script>b.py"
LISTING = "generated/coverage/kernels-a--script-b.py.html"
GENERATORS = """def anywhere(b: Builder):
    return b.add()
def in_hardware(b: Builder):
    return b.call("llvm.x86.avx512bf16.cvtneps2bf16.512")
"""


def run(statuses, **declared):
    results = [
        Result("clamp", clause.id, ["fp32"], status, reason=LINES, failure=[HOSTILE])
        for clause, status in zip(OPS["clamp"].clauses.values(), statuses, strict=False)
    ]
    halves = zip(["clamp.nan", "clamp.many_rows"], ["passed", "not_run"], strict=True)
    results += [Result("clamp", clause, ["fp16"], status) for clause, status in halves]
    declaration = Declaration("kernel", ["clamp"], notes=[HOSTILE], **declared)
    return asdict(Report(HOSTILE, declaration, 0, "default", results))


CAUSES = """
[[cause]]
id = "sum"
kind = "fault"
title = "`log_softmax` keeps its sum in 16 bits"
text = "So it is off."
clauses = ["log_softmax.*"]
snippet = "import torch"
prints = "0.0"
right = "-0.00247"

[[cause]]
id = "three-stores"
kind = "convention"
title = "Three operators"
text = "Each stores 16 bits."
clauses = ["modulate.formula"]
"""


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
    files.write(root / "kernels/rms_norm.cu", b"a();\n")
    coverage.files["kernels/rms_norm.cu"].group = "cuda"
    coverage.files["kernels/rms_norm.cu"].lines.update({1: Line(1)})
    files.write(root / "kernels/formats.py", GENERATORS.encode())
    coverage.files["kernels/formats.py"].lines.update({n: Line(1) for n in (1, 2, 3, 4)})
    mark_generators(coverage.files["kernels/formats.py"], GENERATORS, features={"avx2"})
    coverage.write(root / "reports/coverage.json")
    counts = json.loads((root / "reports/coverage.json").read_text())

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
    peer.declaration.conventions.update(silu_and_mul=["round_activation"])
    peer.results += [
        Result(
            op, f"{op}.{name}", ["bf16"], status, failure=["x = [[6, 0]]", "Matches a known fault"]
        )
        for op, name, status in [
            ("log_softmax", "formula", "failed"),
            ("modulate", "formula", "failed"),
            ("modulate", "a_clause_that_is_gone", "not_run"),
            ("silu_and_mul", "formula", "passed"),
        ]
    ]
    stamp = provenance.stamp([SOURCE], root=root) | {"commit": "0123abc"}
    reports = {
        "coverage": counts,
        "results/scalar": run(STATUSES),
        "results/jit": run(["passed"]),
        "results/cuda-emulated": run(["passed"], runs_on="emulated"),
        "results/cuda": run(["not_run"], unavailable=HOSTILE),
        "results/front": run(["passed"]) | {"sources": {"paths": [SOURCE], "sha256": "0"}},
        "peers/torch": packed(peer) | {"versions": {"torch": HOSTILE}},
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
    (root / "torch.toml").write_text(CAUSES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(causes, "FOLDER", root)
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


def test_a_pasted_name_leads_with_its_own_rule_or_file(page):
    page.goto("index.html")
    box, first = page.get_by_role("textbox", name="Search"), ".md-search-result__item:first-child"
    for query, leader in {
        "final_rounding": "[href$='.final_rounding']",
        "accumulates": "[href$='#rms_norm_backward.accumulates']",
        "rms_norm.cu": "[href*='rms_norm.cu.html']",
        "--complete": "[href*='.html']:has(mark:text-is('complete'))",
        "resize": "[href$='.resize']",
        "dgamma": "[href*='ops/rms_norm_backward.html']",
        "mul_inplace.aliasing": "[href$='#mul_inplace.aliasing']",
    }.items():
        box.fill(query)  # with no key, as the mouse pastes
        page.locator(f"{first} > {leader}").first.wait_for()
    box.press("Enter")
    assert page.locator("h4:target").inner_text() == "mul_inplace.aliasing"


def test_no_source_or_faulty_port_is_searched(site):
    index = json.loads((site / "search/search_index.json").read_text(encoding="utf-8"))
    texts = " ".join(section["text"] for section in index["docs"])
    assert "Diagnosed as" in (site / "generated/trust.html").read_text(encoding="utf-8")
    assert texts.count("Diagnosed as") == 1  # of the one that escaped
    assert "in_hardware" not in texts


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
            "peers/torch",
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
    looks = page.locator("details:not(.cell) .status").evaluate_all(
        """badges => badges.map(badge => {
            const s = getComputedStyle(badge), striped = s.backgroundImage != "none";
            return [s.borderStyle, s.borderRadius, s.fontWeight, striped].join();
        })"""
    )
    assert len(set(looks)) == len({sign for sign, _ in BADGES.values()}) == len(BADGES) == 8
    cells = page.locator("tr:has(th:text-is('clamp')), tr:has(code:text-is('clamp'))").locator("td")
    assert [text.strip() for text in cells.all_inner_texts()] == [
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
    assert "? unexplained" in text("peers")


def test_a_librarys_cell_leads_to_its_cause(page):
    def cell(op, dtype):
        page.goto("generated/peers.html")
        place = first_dtypes(OPS[op].dtypes).index(dtype)
        row = page.locator(f"//tr[th/a/code='{op}']/following-sibling::tr[{place}]")
        return row.locator("td").nth(1)

    cell("log_softmax", "bf16").get_by_role("link", name="fault").click()
    assert "log_softmax" in page.locator("h2:target").inner_text()
    shown = " ".join(page.locator("article").inner_text().split())
    assert "import torch" in shown
    assert "The right answer is -0.00247" in shown
    assert "x = [[6, 0]]" in shown and "Matches a known fault" not in shown

    two_causes = cell("modulate", "bf16")
    assert "2/2" in two_causes.inner_text()
    two_causes.get_by_text("? unexplained").click()
    two_causes.locator("p", has_text="convention").get_by_role("link").click()
    assert "convention" in page.locator("h2:target + p").inner_text()

    passed = cell("silu_and_mul", "bf16")
    assert "passed" in passed.inner_text()
    passed.get_by_role("link").click()
    assert page.locator("h3:target").inner_text().startswith("round_activation")
    assert "not run" in cell("gelu", "bf16").inner_text()


def article(page, name):
    page.goto(f"{name}.html")
    return " ".join(page.locator("article").inner_text().split())


@pytest.mark.parametrize("base", ["disk", "server"], indirect=True)
def test_each_download_is_saved_and_holds_no_path_of_the_builder(page, sources):
    def saved(name, link):
        page.goto(f"generated/{name}.html")
        with page.expect_download() as download:
            page.get_by_role("link", name=link).first.click()
        return download.value.path()

    cobertura, lcov = (saved("coverage/index", link) for link in ("Cobertura", "LCOV"))
    assert ElementTree.parse(cobertura).find("sources/source").text == "."
    assert "SF:kernels/rms_norm.cu\nDA:1,1\n" in lcov.read_text()
    assert sources.name not in cobertura.read_text() + lcov.read_text()
    assert Report.read(saved("results", "Every result as JSON")).port == HOSTILE


@pytest.mark.skipif(not shutil.which("genhtml"), reason="lcov is not installed")
def test_genhtml_takes_the_lcov_file(site, sources, tmp_path):
    command = ["genhtml", "--branch-coverage", "-o", tmp_path, "--ignore-errors", "source"]
    lcov = site / "generated/coverage/coverage.lcov"
    printed = subprocess.check_output([*command, lcov], cwd=sources, text=True)
    assert "(5 of 6 lines)" in printed
    assert "(1 of 2 branches)" in printed


def test_a_listing_says_first_what_qualifies_its_figures(page):
    cuda = article(page, "generated/coverage/kernels-rms_norm.cu").partition("Nothing missed")[0]
    for words in "emulated", "at commit 0123abc", "✗ never ran":
        assert words in cuda
    formats = article(page, "generated/coverage/kernels-formats.py")
    assert "emulated" not in formats
    assert "✓ Nothing missed" not in formats
    counts = page.locator(".cov-source td:nth-child(3)").all_inner_texts()
    assert counts == ["⚙ 1", "⚙ 1", "○ not run", "○ not run"]
    assert "in_hardware: not run here" in article(page, "generated/coverage/index")


def test_the_recorded_summary_is_marked_stale_and_leads_to_the_report(page):
    assert "↻ stale" in article(page, "coverage-summary")
    page.get_by_role("link", name="coverage report").click()
    assert page.url.endswith("generated/coverage/index.html")


def test_a_partial_pass_names_what_did_not_run(page):
    page.goto("generated/results.html")
    cell = page.locator(".cell:has(.in-part)").first
    cell.locator("summary").click()
    assert " ".join(cell.inner_text().split()) == "◐ passed in part 1/2 not run: clamp.many_rows"


def test_the_guide_installs_and_then_ports(page):
    page.goto("index.html")
    page.locator("article").get_by_role("link", name="Port an op").click()
    page.wait_for_url("**/port.html")
    blocks = page.locator("article :is(pre, table)").all_inner_texts()
    assert [each.split()[0] for each in blocks[:3]] == ["pip", "opconform", "#include"]


def test_marks_outlast_a_visit_to_a_clause(page):
    page.goto(f"{LISTING}?clause=clamp.nan")
    page.select_option(".cov select", "clamp.formula")
    page.locator("#L3 [data-clauses]").click()
    page.locator("#L3").get_by_role("link", name="clamp.formula").click()
    page.wait_for_url("**/clamp.html*")
    page.go_back()
    assert page.locator(".cov select").input_value() == "clamp.formula"
    assert page.locator(".cov-marked").get_attribute("id") == "L3"


def test_files_with_the_same_share_are_sorted_larger_first(page):
    page.goto("generated/coverage/index.html")
    files_in = "tr:has(> td > a[href^='kernels-']) a"
    for order in ["script", "formats", "rms_norm"], ["formats", "rms_norm", "script"]:
        page.get_by_role("button", name="Lines").click()
        shown = page.locator(files_in).all_inner_texts()
        assert all(word in name for word, name in zip(order, shown, strict=True))


SAYS_IT_SCROLLS = """() => [...document.querySelectorAll("article *")].every(box =>
    !["auto", "scroll"].includes(getComputedStyle(box).overflowX)
    || box.scrollWidth <= box.clientWidth + 1
    || getComputedStyle(box, "::before").content.includes("Scrolls"))"""


def test_on_a_phone_what_is_cut_says_so_and_headings_stay(page):
    page.set_viewport_size({"width": 390, "height": 700})
    for name in "contract", "generated/ops/rope", "generated/peers", "generated/results":
        page.goto(f"{name}.html")
        page.wait_for_function(SAYS_IT_SCROLLS)
    for width in 390, 1400:
        page.set_viewport_size({"width": width, "height": 700})
        page.wait_for_function(SAYS_IT_SCROLLS)
        page.get_by_role("cell", name="bf16").nth(15).scroll_into_view_if_needed()
        assert 0 <= page.get_by_role("columnheader", name="Scalar").bounding_box()["y"] < 700


def test_each_step_of_an_op_leads_to_its_derivation(page):
    page.goto("generated/ops/rms_norm_backward.html")
    page.get_by_role("link", name="sum along an axis").click()
    assert page.locator("h3:target").inner_text().startswith("Sums")


def test_a_benchmark_defines_its_shapes_and_names_each_best_peer(page):
    assert "narrow many short rows rows 65536, D 24" in article(page, "generated/benchmarks")
    page.locator("summary:has-text('cast')").first.click()
    assert "decode 1×4096 fp32 4.00× numpy" in " ".join(page.inner_text("details[open]").split())
