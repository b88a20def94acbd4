"""Files that version 0.1.0 wrote, and C ports built with its header, through the command line."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

from native import judged, opconform

SAMPLES = Path(__file__).parent / "samples" / "v1"
RIGHT = Path(__file__).parents[1] / "examples" / "numpy_port.py"
WRONG = SAMPLES / "wrong_port.py"
# What the text of each failure must hold, since the file does.
FAILURES = {
    "threshold_u8.strict-fp16": "t = -0.18713379",
    "broadcast_mul.aliasing-fp32": "very same array",
    "mul_inplace.alignment-fp32": "y 20, x 28",
    "mul_inplace.shape_mismatch-fp32": "x = fp32[3×4]",
    "rms_norm_strided.optional_arguments-bf16-fp16-fp32-fp64": "bias = None",
    "rms_norm_vector.exact_sums-fp32": "x = fp32[256]",
    "rms_norm_backward.empty-fp32": "x = fp32[0×8]",
}
CAST = """
#include "opconform.h"
const int64_t opconform_max_width = 64, opconform_alignment = 16, opconform_slow = 1;

int opconform_cast(opconform_dtype from, opconform_dtype to, int64_t n, const void *src, void *dst)
{
    if (from != OPCONFORM_FP16 || to != OPCONFORM_BF16) return OPCONFORM_UNSUPPORTED;
    for (int64_t i = 0; i < n; i++)
        opconform_store(to, dst, i, RESULT(opconform_load(from, src, i)));
    return OPCONFORM_OK;
}
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def having(run, status):
    return {(r["clause"], *r["dtypes"]) for r in run.results if r["status"] == status}


def test_results_make_a_page_with_every_verdict():
    assert opconform("report", SAMPLES / "results.json", "-o", "page.html").code == 0
    page = html.unescape(re.sub("<[^>]*>", "", Path("page.html").read_text(encoding="utf-8")))
    assert "46 passed, 8 failed, 3 waived, 19 unsupported, 104 not run" in page
    results = json.loads((SAMPLES / "results.json").read_bytes())["results"]
    for result in results:
        if result["status"] == "failed":
            assert all(text in page for text in [result["clause"], *result["failure"]])
        if result["status"] == "xfailed":
            assert result["reason"] in page


@pytest.mark.parametrize("name", FAILURES)
def test_a_saved_failure_fails_the_wrong_port_and_passes_a_right_one(name):
    clause, _, dtypes = name.partition("-")
    file = SAMPLES / "failures" / f"{name}.safetensors"
    right, wrong = RIGHT, WRONG
    if clause.endswith("shape_mismatch"):
        right, wrong = Path("library.py"), SAMPLES / "wrong_library.py"
        right.write_text(
            f"import sys\nsys.path.append({str(Path(__file__).parent)!r})\n"
            "from catalogue.library import Library\n"
            "globals().update(vars(Library().port(['mul_inplace'])))\n"
        )
    failed, passed = (opconform("replay", file, "--port", port) for port in (wrong, right))
    assert (failed.code, passed.code) == (1, 0), failed.text + passed.text
    assert f"FAILED {clause} [{dtypes}]" in failed.text
    assert FAILURES[name] in failed.text
    assert f"PASSED {clause} [{dtypes}]" in passed.text


def test_waivers_cover_what_they_name_and_no_more():
    Path("port.py").write_text(WRONG.read_text(encoding="utf-8") + "SLOW = True\n", "utf-8")
    options = "run", "--port", "port.py", "--dtype", "fp16", "--waivers", SAMPLES / "waivers.txt"
    clamp, threshold = (judged(*options, "--op", op) for op in ("clamp", "threshold_u8"))
    assert (clamp.code, having(clamp, "xfailed")) == (0, {("clamp.nan", "fp16")})
    assert "the 16-bit min and max instructions drop a NaN" in clamp.text
    assert threshold.code == 1
    assert having(threshold, "xfailed") == {("threshold_u8.subnormals", "fp16")}
    assert ("threshold_u8.strict", "fp16") in having(threshold, "failed")


def test_vectors_judge_their_outputs():
    shutil.unpack_archive(SAMPLES / "vectors.zip")
    entries = json.loads(Path("vectors/manifest.json").read_bytes())["entries"]
    exported = {(entry["clause"], "fp32") for entry in entries if entry["file"]}
    right = judged("check", "vectors", "outputs")
    assert (right.code, having(right, "passed")) == (0, exported), right.text
    assert {"alignment", "wide_rows", "stateless"} <= right.named("not_run")

    file = "outputs/rms_norm_vector.eps-fp32.safetensors"
    outputs = load_file(file)
    outputs["19.y"] *= 1.001
    save_file(outputs, file)
    wrong = judged("check", "vectors", "outputs")
    assert (wrong.code, wrong.named("failed")) == (1, {"eps"})


@pytest.mark.parametrize(("result", "code"), [("v", 0), ("(v + 0.0f)", 1)], ids=["right", "wrong"])
def test_a_c_port_built_with_the_released_header_is_judged(result, code):
    command = ["gcc", "-O2", "-shared", "-fPIC", f"-DRESULT(v)={result}", "-I", SAMPLES]
    subprocess.run([*command, "-x", "c", "-", "-o", "port.so"], input=CAST.encode(), check=True)
    run = judged("run", "--port", "port.so", "--op", "cast", "--dtype", "fp16")
    assert run.code == code, run.text
    assert run.report["declaration"]["limits"] == {"max_width": 64, "alignment": 16}
    assert ("cast.formula", "fp16", "bf16") in having(run, "passed")
    assert ("cast.formula", "fp16", "fp32") in having(run, "unsupported")
    assert ("signed_zero" in run.named("failed")) == bool(code)


def test_the_header_keeps_every_released_prototype_and_code():
    def declared(text):
        pattern = r"OPCONFORM_EXPORT int opconform_\w+\(.*?\);|OPCONFORM_\w+ = -?\d+"
        return set(re.findall(pattern, re.sub(r"\s+", " ", text)))

    released = declared((SAMPLES / "opconform.h").read_text(encoding="utf-8"))
    # 13 ops with and without a stream, five dtypes and two statuses.
    assert len(released) == 2 * 13 + 5 + 2
    assert released <= declared(opconform("header").text)
