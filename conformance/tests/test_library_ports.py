"""A library is judged by what the contract means, whatever its names and however it holds data."""

import re

import numpy as np
import pytest

from catalogue import FAULTS
from catalogue.library import Library, LibraryError, Tensor
from evidence import pins
from opconform.cli import main
from opconform.errors import UsageError
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.ops import OPS
from opconform.ports.error_names import named_in
from opconform.ports.port import Port

OP = "rms_norm_backward"
PLACING = {"alignment", "in_bounds"}


def verdicts(module, op=OP, also=(), dtype="fp32", **declared):
    """Of the library clauses and a few others, by name. They are judged as they are asked for."""
    vars(module).update(declared, SLOW=True)
    with Port.in_process(module) as port:
        runner = Runner(port, Selection([op], [dtype]))
        for clause, dtypes in runner.items:
            if clause.tier != "kernel" or clause.name in also:
                yield clause.name, runner.verdict(clause, dtypes)


def others_than_passed(found):
    return {name: result.status for name, result in found if result.status != "passed"}


def worded(change):
    return Library(error=lambda op, text: LibraryError(change(f"{op}: {text}"))).port([OP])


@pytest.mark.parametrize(
    ("message", "declared", "named"),
    [
        ("RmsNormBackward: X.dtype differs from d_gamma's", {}, [OP, "x", "dgamma"]),
        ("lib::rms_norm_backward(dY) is not 4 x 8", {}, [OP, "dy"]),
        ("rms_norm_backward_impl: max(dxy, gammas)", {}, []),
        ("norm: weight and dy", {OP: "norm", "gamma": "weight"}, [OP, "gamma", "dy"]),
        ("weight", {"gamma": "weight", f"{OP}.gamma": "w"}, []),
        ("dy", {"x": "dy", "dy": "grad"}, ["x"]),
    ],
)
def test_which_names_a_message_holds(message, declared, named):
    assert named_in(message, OPS[OP], declared) == named


def test_a_name_counts_in_any_case_and_far_into_a_message():
    assert others_than_passed(verdicts(worded(lambda text: "- " * 400 + text.upper()))) == {}


def test_a_port_that_has_other_names_must_declare_them():
    def module():
        return worded(lambda text: re.sub(r"\bgamma", "weight", text))

    failure = dict(verdicts(module()))["shape_mismatch"].failure
    assert "does not name gamma (ERROR_NAMES" in failure[-1]
    assert others_than_passed(verdicts(module(), ERROR_NAMES={"gamma": "weight"})) == {}


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        (["x"], "must be a dict"),
        ({"gama": "weight"}, "'gama', which is no op"),
        ({"clamp.gamma": "weight"}, "which is no op"),
        ({"x": "the input"}, "not one word"),
        ({"x": 3}, "not one word"),
        ({"x": "argument", "dy": "Argument"}, "x and dy of rms_norm_backward are both"),
        ({"x": OP}, "are both"),
    ],
)
def test_names_that_would_blur_an_error_are_refused(declared, words):
    with pytest.raises(UsageError, match=words):
        next(verdicts(Library().port([OP]), ERROR_NAMES=declared))


class Copying(Tensor):
    def __init__(self, array=None):
        super().__init__(array if array is None else array.copy())


def behind_copies(module):
    """The port's tensors also give out only copies, as a `to_host()` does."""

    class Opaque:
        def __init__(self, array=None):
            self.own = Copying(array)

        array = property(lambda self: self.own.array.copy())

    function = getattr(module, OP)
    setattr(module, OP, lambda *values: function(*(getattr(v, "own", v) for v in values)))
    return module, Opaque


def test_a_tensor_that_copies_fails_nothing_and_is_told_what_it_could_not_show():
    module, also = Library().port([OP]), {"formula", "empty", "inputs_unchanged", *PLACING}
    found = dict(verdicts(module, also=also, TENSOR=Copying, CLAIMS=["strided", "concurrent"]))
    assert others_than_passed(found.items()) == dict.fromkeys([*PLACING, "strided"], "not_run")
    assert "TENSOR copies" in found["in_bounds"].reason
    assert "of its calls the port's TENSOR copies" in found["overlap"].reason


def test_where_storage_cannot_be_seen_keeping_it_is_not_run():
    module, tensor = behind_copies(Library().port([OP]))
    found = verdicts(module, also={"formula"}, TENSOR=tensor)
    assert others_than_passed(found) == {"keeps_storage": "not_run"}


def test_a_tensor_that_cannot_hold_a_wrong_dtype_is_not_blamed():
    def tensor(array=None):
        if array is not None and array.dtype != np.float32:
            raise NotImplementedError
        return Tensor(array)

    found = dict(verdicts(Library().port([OP]), TENSOR=tensor))
    never = dict.fromkeys(["dtype_mismatch", "unsupported_dtype"], "not_run")
    assert others_than_passed(found.items()) == never
    assert "TENSOR refuses" in found["resize"].reason


def test_a_copy_hides_no_change_to_an_input():
    def clears_gamma(q):
        q.arrays["w"][...] = 1

    module = Library(prepare=clears_gamma).port([OP])
    found = dict(verdicts(module, also={"inputs_unchanged"}, TENSOR=Copying))
    assert "changed its input gamma" in found["inputs_unchanged"].failure[-1]


PINS = pins.read()
KINDS = {fault.summary: fault for fault in FAULTS if fault.group == "library"}
NEED_A_VIEW = re.compile("overlap_(seen|ahead|behind|with_vector)")
"""Tensors that copy overlap only by being the same one."""


@pytest.mark.parametrize("fault", KINDS.values(), ids=lambda fault: fault.name)
def test_each_kind_of_faulty_library_is_caught_behind_a_tensor_that_copies(fault):
    dtype = PINS[fault.name]["dtypes"].partition("-")[0]
    found = verdicts(fault.build(), fault.op, {"empty", "aliasing"}, dtype, TENSOR=Copying)
    caught = any(result.status == "failed" for _, result in found)
    assert caught or NEED_A_VIEW.search(fault.name)


@pytest.mark.parametrize("library", [False, True])
def test_only_a_kernel_is_told_that_the_library_clauses_did_not_apply(library, tmp_path, capsys):
    port, results = tmp_path / "port.py", tmp_path / "results.json"
    declared = "class TENSOR:\n  def __init__(t, a): t.array = a\nERROR = OSError\n" * library
    port.write_text(f"{declared}SLOW = True\ndef clamp(y, lo, hi): raise NotImplementedError\n")
    main(["run", f"--port={port}", "--op=clamp", "--dtype=fp32", f"--json={results}"])
    for text in capsys.readouterr().out, results.read_text():
        assert ("The library clauses, on errors" in text) != library
