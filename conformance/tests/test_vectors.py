"""Exported vectors, and the verdicts on what a porter makes of them."""

import json
import runpy
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from evidence.vectors import caught_by
from native import judged, opconform
from opconform.cli.commands.init import examples
from opconform.files import read_tensors
from opconform.judging.properties import Property
from opconform.numerics.formats import FORMATS
from opconform.ops import OPS
from opconform.ports.port import Port
from opconform.vectors.manifest import Manifest

NUMPY = runpy.run_path(str(examples() / "numpy_port.py"))
FORMULA = "threshold_u8.formula-fp16.safetensors"


def entries(vectors):
    return [e for e in json.loads((vectors / "manifest.json").read_text())["entries"] if e["file"]]


def read(path):
    """The library's own reader for NumPy has no FP8."""
    if "quantize_fp8" not in path.name:
        return load_file(path)
    return {name: array.copy() for name, array in read_tensors(path, 2**30)[0].items()}


def run_vectors(vectors, outputs, **kernels):
    """What a porter would write, from the files alone."""
    outputs.mkdir(exist_ok=True)
    arguments = json.loads((vectors / "manifest.json").read_text())["arguments"]
    for entry in entries(vectors):
        tensors, written = read(vectors / entry["file"]), {}
        for number in range(entry["calls"]):
            values = []
            for arg in arguments[entry["op"]]:
                value = tensors.get(key := f"{number}.{arg['name']}")
                if arg["role"] == "scalar":
                    value = value[0].item()
                elif arg["role"] == "dtype":
                    value = FORMATS[entry["dtypes"][-1]].dtype
                elif arg["role"] != "in" and value is not None:
                    written[key] = value
                values.append(value)
            (NUMPY | kernels)[entry["op"]](*values)
        save_file(written, outputs / entry["file"])


def export(folder, *options):
    done = opconform("vectors", folder / "vectors", *options)
    assert done.code == 0, done.text
    run_vectors(folder / "vectors", folder / "outputs")
    return folder / "vectors", folder / "outputs"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export(tmp_path_factory.mktemp("export"), "--op", "threshold_u8", "--dtype", "fp16")


@pytest.fixture
def folders(exported, tmp_path):
    return tuple(shutil.copytree(folder, tmp_path / folder.name) for folder in exported)


def at_least(x, t, y):
    y[...] = x.astype(np.float32) >= t


def test_right_outputs_pass_for_every_op_and_what_was_not_tested_says_why(tmp_path):
    run = judged("check", *export(tmp_path, "--dtype", "fp16"), "--complete")
    assert run.code == 0, run.text
    assert {result["op"] for result in run.results if result["status"] == "passed"} == set(OPS)
    reasons = {r["clause"]: r["reason"] for r in run.results if r["status"] == "not_run"}
    for clause, word in {
        "alignment": "memory",
        "in_bounds": "memory",
        "aliasing": "memory",
        "inputs_unchanged": "memory",
        "stateless": "before a call",
        "wide_rows": "--big",
    }.items():
        assert word in reasons[f"modulate.{clause}"]
    assert any("library" in reason for reason in reasons.values())


def test_a_wrong_kernel_fails_by_name_and_may_be_waived(folders, tmp_path):
    run_vectors(*folders, threshold_u8=at_least)
    run = judged("check", *folders)
    assert run.code == 1
    assert "strict" in run.named("failed")
    assert "formula" in run.named("passed")
    assert "Matches a known fault" in run.text
    (tmp_path / "waivers.txt").write_text("threshold_u8.*: it uses >=")
    waived = judged("check", *folders, "--waivers", tmp_path / "waivers.txt")
    assert (waived.code, waived.named("xfailed")) == (0, run.named("failed"))


def test_an_output_that_is_left_as_it_came_was_never_written(folders):
    run_vectors(*folders, threshold_u8=lambda x, t, y: None)
    assert "y[0,0] was never written; allowed" in judged("check", *folders).text


def test_checking_draws_no_inputs(exported, monkeypatch):
    monkeypatch.delattr(Property, "call")
    assert judged("check", *exported).code == 0


def edited(change):
    def edit(path):
        tensors = load_file(path)
        save_file({k: v for k, v in (tensors | change(tensors)).items() if v is not None}, path)

    return edit


def as_complex(path):
    header = b'{"0.y":{"dtype":"C64","shape":[1],"data_offsets":[0,8]}}'
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))


DAMAGE = {
    "is missing, and": lambda path: path.unlink(),
    "cannot read": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "a dtype that the contract does not know": as_complex,
    "3.y is missing": edited(lambda t: {"3.y": None}),
    "999.y is not an output": edited(lambda t: {"999.y": t["0.y"]}),
    "3.y is int8[": edited(lambda t: {"3.y": t["3.y"].ravel()}),
    "3.y is uint8[": edited(lambda t: {"3.y": t["3.y"].view(np.uint8)}),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_output_is_named_and_fails_its_clause(folders, message):
    DAMAGE[message](folders[1] / FORMULA)
    run = judged("check", *folders)
    assert (run.code, run.named("failed")) == (1, {"formula"})
    assert message in run.text
    assert FORMULA in run.text


def test_an_extra_file_is_named_and_refused(folders):
    shutil.copy(folders[1] / FORMULA, folders[1] / "other.safetensors")
    run = judged("check", *folders)
    assert (run.code, run.report) == (2, None)
    assert "other.safetensors" in run.text


def in_manifest(change):
    def edit(vectors):
        document = json.loads((vectors / "manifest.json").read_text())
        change(document)
        (vectors / "manifest.json").write_text(json.dumps(document))

    return edit


def pointing_outside(vectors):
    manifest = Manifest.read(vectors)
    manifest.entries[0].file = f"../vectors/{manifest.entries[0].file}"
    manifest.write(vectors)


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (in_manifest(lambda m: m["entries"].pop(0)), "was changed"),
        (in_manifest(lambda m: m["entries"][0].update(calls=1)), "was changed"),
        (in_manifest(lambda m: m["entries"][0].update(calls="1")), "not a vectors manifest"),
        (in_manifest(lambda m: m.update(format_version=2)), "has format version 2"),
        (pointing_outside, "wrong file"),
        (lambda v: edited(lambda t: {"0.t": t["0.t"] * 2})(v / FORMULA), "is not the file in"),
        (lambda v: (v / FORMULA).unlink(), "No such file"),
        (lambda v: (v / "manifest.json").unlink(), "No such file"),
    ],
)
def test_vectors_that_are_not_as_exported_are_refused(folders, tamper, message):
    tamper(folders[0])
    run = judged("check", *folders)
    assert (run.code, run.report) == (2, None)
    assert message in run.text


def test_a_manifest_may_be_saved_again(folders):
    path = folders[0] / "manifest.json"
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert judged("check", *folders).code == 0


def test_unsupported_dtypes_need_no_outputs_and_may_have_none(tmp_path):
    vectors, outputs = export(tmp_path, "--op", "cast", "--dtype", "bf16")
    listing = "# no half precision\r\n\r\n*  FP16\r\ncast bf16-bf16  # a copy\r\n"
    (outputs / "unsupported.txt").write_text(listing, encoding="utf-8-sig")
    assert "though it is listed in unsupported.txt" in judged("check", vectors, outputs).text
    for path in outputs.glob("*16.safetensors"):
        path.unlink()
    run = judged("check", vectors, outputs)
    assert run.code == 0
    assert {(r["dtypes"][1], r["status"]) for r in run.results if r["status"] != "not_run"} == {
        ("fp32", "passed"),
        ("fp16", "unsupported"),
        ("bf16", "unsupported"),
    }
    assert judged("check", vectors, outputs, "--complete").code == 1
    (outputs / "unsupported.txt").write_text("\ncast fp61")
    assert "line 2: there is no dtype 'fp61'" in judged("check", vectors, outputs).text


def test_an_export_follows_its_seed(exported, tmp_path):
    def digests(seed):
        options = ("--op", "threshold_u8", "--dtype", "fp16", "--seed", seed)
        opconform("vectors", tmp_path / str(seed), *options)
        return {entry["sha256"] for entry in entries(tmp_path / str(seed))}

    assert digests(0) == {entry["sha256"] for entry in entries(exported[0])} != digests(1)


def test_an_export_keeps_to_limits_and_adds_big_shapes(tmp_path):
    limits = ("--width-multiple", 8, "--max-width", 16)
    vectors, outputs = export(
        tmp_path, "--op", "broadcast_mul", "--dtype", "bf16", "--big", *limits
    )
    files = (load_file(vectors / entry["file"]) for entry in entries(vectors))
    shapes = {t.shape for tensors in files for key, t in tensors.items() if key.endswith(".x")}
    assert {width for _, width in shapes} == {0, 8, 16}
    assert max(shapes)[0] > 65536
    run = judged("check", vectors, outputs)
    assert (run.code, run.results[0]["limits"]) == (0, {"width_multiple": 8, "max_width": 16})


def test_an_export_overwrites_nothing(tmp_path):
    (tmp_path / "manifest.json").write_text("mine")
    assert opconform("vectors", tmp_path, "--op", "clamp").code == 2
    assert (tmp_path / "manifest.json").read_text() == "mine"


def refusing(condition):
    def kernel(x, t, y):
        if condition(x):
            raise NotImplementedError
        NUMPY["threshold_u8"](x, t, y)

    return kernel


def spoiling_its_input(x, t, y):
    NUMPY["threshold_u8"](x, t, y)
    x[...] = 0


@pytest.mark.parametrize(
    ("kernel", "caught"),
    [
        (NUMPY["threshold_u8"], False),
        (at_least, True),
        (refusing(lambda x: x.dtype == np.float16), False),
        (refusing(lambda x: x.size == 35), True),
        (refusing(lambda x: x.size == 0), True),
        (spoiling_its_input, False),
    ],
)
def test_caught_by_sees_what_check_would(kernel, caught):
    with Port.in_process(SimpleNamespace(threshold_u8=kernel)) as port:
        assert bool(caught_by(port, "threshold_u8")) == caught
