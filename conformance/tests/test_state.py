"""Failures that come from earlier calls or from chance, and what `replay` makes of them."""

import textwrap
from pathlib import Path

import pytest

from opconform import files
from opconform.cli import main
from opconform.errors import UsageError
from opconform.explain import reproduce
from opconform.explain.explainer import Explainer
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.numerics.formats import FORMATS
from opconform.ops import CLAUSES
from opconform.ports.arena import LEAD
from opconform.ports.port import Port
from opconform.spec import call_file

PORT = """
import os, random, time
import numpy as np
with open("loads", "a") as loads:
    loads.write("+")
state = {{}}

def broadcast_mul(x, v, y):
{body}
    y[...] = x.astype("f4") * v.astype("f4")

def threshold_u8(x, t, y):
    if x.size:
        state["other op"] = True
    y[...] = x.astype("f4") > np.float32(t)
"""
BY_SHAPE = "v = state.setdefault((v.shape, v.dtype), v.copy())"


@pytest.fixture(autouse=True)
def in_a_folder_with_time_to_spare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reproduce, "SEARCH_SECONDS", 1e4)
    monkeypatch.setattr(reproduce, "RESTART_SECONDS", 1e4)


def write(body):
    Path("port.py").write_text(PORT.format(body=textwrap.indent(body, "    ")))


def judged(body, *items, timeout=30):
    """Each item is a clause, of broadcast_mul unless it says, and after a colon its dtype."""
    write(body)
    with Port.open("port.py", timeout) as port:
        runner, results = Runner(port, Selection(), (), Path("failures"), Explainer), []
        for name, _, dtype in (item.partition(":") for item in items):
            clause = CLAUSES[name if "." in name else f"broadcast_mul.{name}"]
            results.append(runner.verdict(clause, (FORMATS[dtype or "fp32"],)))
    return results


def replay(result, *options):
    return main(["replay", str(result.failure_file), "--port", "port.py", *options])


def saved(result):
    return call_file.load(Path(result.failure_file))[1:]


def test_a_stale_weight_is_state_and_its_replay_fails_until_it_is_fixed(capsys):
    (result,) = judged(BY_SHAPE, "stateless")
    assert result.diagnosis == "state"
    assert result.failure[-1].endswith("(the same shapes, with other values in v)")
    call, (earlier,) = saved(result)
    assert call["x"].shape == earlier["x"].shape == (4, 64)
    assert replay(result) == 1
    assert result.failure[1] in capsys.readouterr().out
    write("pass")
    assert replay(result) == 0
    assert "after 1 earlier call" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("body", "first", "culprit"),
    [
        ("if 'other op' in state: return", "threshold_u8.formula", "threshold_u8 [fp32]"),
        ("if state.setdefault(0, x.dtype) != x.dtype: return", "formula:fp16", "mul [fp16]"),
        ("if not state.setdefault(0, x.size): return", "empty", "broadcast_mul [fp32]"),
        ("if 'other op' in state: os.abort()", "threshold_u8.formula", "threshold_u8 [fp32]"),
    ],
    ids=["op", "dtype", "clause", "crash"],
)
def test_state_from_further_back_is_cut_to_the_call_that_matters(body, first, culprit):
    before, _, result = judged(body, first, "threshold_u8.empty", "formula")
    assert (before.status, result.diagnosis) == ("passed", "state")
    assert culprit in result.failure[-1]
    assert len(saved(result)[1]) == 1
    assert replay(result) == 1


def test_shrinking_does_not_hide_a_plain_fault_behind_state():
    # After a wide call every call is wrong, so any cropped input fails in that process.
    body = "if x.shape[1] > 100: state[0] = 1\nif state: return"
    (result,) = judged(body, "formula")
    call, earlier = saved(result)
    assert (call["x"].shape[1] > 100, earlier) == (True, [])
    assert replay(result) == 1


def test_a_fault_of_the_first_call_is_found_whichever_clause_comes_first():
    _, result = judged("if x.size and not state: return state.update(ready=1)", "empty", "formula")
    assert "as the first call in a fresh process" in result.failure[-1]
    assert replay(result) == 1


def test_a_race_is_not_taken_for_state():
    (result,) = judged("if random.random() < 0.08: return", "sizes")
    assert result.diagnosis == "race"
    assert saved(result)[1] == []
    assert replay(result) == 1


def test_a_failure_that_never_comes_back_says_so():
    (result,) = judged("if not os.path.exists('done'): return os.mkdir('done')", "formula")
    assert (result.status, result.diagnosis) == ("failed", None)
    assert "did not come back" in result.failure[-1]


def test_a_hang_keeps_the_calls_before_it():
    _, result = judged("if state: time.sleep(60)", "threshold_u8.formula", "formula", timeout=1)
    assert result.kind == "hang"
    assert replay(result, "--timeout", "1") == 1


def test_a_passing_run_loads_the_port_once():
    assert {result.status for result in judged("pass", "empty", "formula", "nan")} == {"passed"}
    assert Path("loads").read_text() == "+"


def test_a_port_that_is_slow_to_load_is_restarted_once_for_a_plain_fault(monkeypatch):
    monkeypatch.setattr(reproduce, "QUICK_SECONDS", 0)
    monkeypatch.setattr(reproduce, "RESTART_SECONDS", 0)
    first, *others = judged("return", "formula", "sizes", "formula:fp16", "nan")
    assert Path("loads").read_text() == "++"
    assert "fresh" not in first.failure[-1]
    assert all("Not tried in a fresh process" in result.failure[-1] for result in others)


def test_state_in_a_port_that_is_slow_to_load_still_replays(monkeypatch):
    monkeypatch.setattr(reproduce, "QUICK_SECONDS", 0)
    monkeypatch.setattr(reproduce, "RESTART_SECONDS", 0)
    results = judged(BY_SHAPE, "stateless", "stateless:fp16", "regular_data")
    assert [replay(result) for result in results] == [1, 1, 1]


def test_a_file_with_earlier_calls_cannot_be_read_as_a_plain_one():
    (result,) = judged(BY_SHAPE, "stateless")
    path = Path(result.failure_file)
    tensors, metadata = files.read_tensors(path, call_file.MOST_BYTES)
    assert metadata["format_version"] == "2"
    for change in ({"format_version": "1"}, {"earlier": "[]"}, {"earlier": "[3]"}):
        path.unlink()
        files.write_tensors(path, tensors, metadata | change)
        with pytest.raises(UsageError, match="is not a failure file"):
            call_file.load(path)


def test_the_arena_has_room_for_any_layout_that_a_file_may_hold():
    assert 2 * call_file.MOST_DISTANCE <= LEAD
