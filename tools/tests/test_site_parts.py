"""The site's generator, piece by piece."""

import json
import re
from html import unescape

import numpy as np
import pytest

import provenance
from opconform.judging.verdicts import Result
from opconform.ops import OPS
from opconform.ports.declaration import Declaration
from opconform.report.results import Report
from sitegen import ops, plots
from sitegen.__main__ import generated, main
from sitegen.example import example
from sitegen.reports import Reports


def words(blocks):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", "".join(blocks))).split())


def write_run(path, status, **declared):
    results = [Result("clamp", "clamp.nan", ["fp32"], status)]
    Report("port", Declaration("kernel", ["clamp"], **declared), 0, "default", results).write(path)


def test_a_sentence_lands_only_on_an_op_that_it_fits(tmp_path):
    def page(op):
        return words(ops.page(OPS[op], Reports(tmp_path)))

    threshold = page("threshold_u8")
    assert "any NaN will do" in page("clamp")
    assert "any NaN will do" not in threshold
    assert "rounded to x's dtype. Tested where T is fp16 or bf16." in threshold


@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_a_clause_names_no_argument_that_its_op_lacks(op):
    sentences = " ".join(clause.sentence for clause in op.clauses.values())
    telling = {"bias", "beta", "gamma", "dgamma", "eps", "residual", "mask", "inv_rms"}
    assert telling & {*re.findall(r"\w+", sentences)} <= {*op.arg}
    assert ("without D elements" in sentences) <= ("vector_shape" in op.clauses)


def test_a_rule_on_outputs_names_those_that_it_binds(tmp_path):
    clauses = OPS["rms_norm_backward"].clauses
    for name, output in ("resize", "dx"), ("overwrites", "dx"), ("never_resized", "dgamma"):
        assert re.findall(r"`(\w+)`", clauses[name].sentence) == [output]
    fused = words(ops.page(OPS["add_rms_norm"], Reports(tmp_path)))
    assert "residual has the very bits" in fused
    assert "rounds to the compute type" in words(
        ops.page(OPS["rms_norm_strided"], Reports(tmp_path))
    )


def test_the_example_shows_what_the_oracle_allows():
    shown = words(example(OPS["rms_norm_forward"]))
    assert "y[0,1] 12.07476708 12.0625 (0x4141)" in shown  # 27/√5, in BF16
    low, high = map(float, re.search(r"y\[0,1\] \S+ (\S+) to (\S+)", shown).groups())
    assert low < 27 / np.sqrt(5) < high < low * (1 + 32 * 2.0**-24)
    assert "dst[0,2] 70000 inf (0x7C00)" in words(example(OPS["cast"]))
    assert "any NaN" in words(example(OPS["clamp"]))


def test_reference_code_brings_the_helpers_it_calls_and_no_other():
    def defined(op):
        return re.findall(r"^def (\w+)", ops.reference_code(OPS[op]), re.MULTILINE)

    assert defined("rms_norm_backward") == [
        "widen",
        "total",
        "dot",
        "inverse_rms",
        "rms_norm_backward",
    ]
    assert defined("clamp") == ["widen", "clamp"]


@pytest.mark.parametrize("summable", [False, True])
def test_the_plot_has_legal_ports_under_the_bound_and_faulty_ones_over_it(summable):
    curves = plots.errors(summable)
    bound = np.array(curves.pop(plots.BOUND))
    over = {name: bool((curve > bound).any()) for name, curve in curves.items()}
    assert over == {name: name.startswith("faulty") for name in curves}
    assert sum(over.values()) == 2


def test_with_no_report_nothing_looks_passed(tmp_path):
    pages = dict(generated(Reports(tmp_path)))
    for name in ("results", "peers", "trust", "benchmarks", "coverage/index", "ops/cast"):
        legend = r"(?s)<details.*?</details>|<th>Meaning</th>.*?</table>"
        without_legend = re.sub(legend, "", pages[f"{name}.md"])
        assert set(re.findall(r'"status ([\w-]+)"', without_legend)) == {"not-run"}, name


def test_this_machines_result_wins_unless_it_did_not_run(tmp_path):
    def cuda():
        run = next(run for run in Reports(tmp_path).implementations if run.name == "CUDA")
        return run.report.declaration.runs_on, run.results[0].status

    write_run(tmp_path / "reports/recorded/cuda.json", "passed", runs_on="H100")
    write_run(tmp_path / "reports/results/cuda.json", "not_run", unavailable="no GPU")
    assert cuda() == ("H100", "passed")
    write_run(tmp_path / "reports/results/cuda.json", "failed", runs_on="A100")
    assert cuda() == ("A100", "failed")


def test_a_report_goes_stale_when_its_sources_change(tmp_path):
    (tmp_path / "reports/recorded").mkdir(parents=True)
    (tmp_path / "kernel.py").write_text("old")
    stamp = provenance.stamp(["kernel.py"], root=tmp_path)
    (tmp_path / "reports/recorded/bench.json").write_text(json.dumps({"format_version": 1} | stamp))
    assert not Reports(tmp_path).read("bench").stale
    (tmp_path / "kernel.py").write_text("new")
    assert Reports(tmp_path).read("bench").stale


@pytest.mark.parametrize("text", ["{", '{"format_version": 2}', '{"format_version": 1}'])
def test_a_broken_report_is_named(tmp_path, capsys, text):
    (tmp_path / "reports/results").mkdir(parents=True)
    (tmp_path / "reports/results/jit.json").write_text(text)
    assert main(["--root", str(tmp_path)]) == 2
    assert "jit.json" in capsys.readouterr().err
