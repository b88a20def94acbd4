"""Ports that are judged side by side get the calls and verdicts that each would get alone."""

import gc
import types
from dataclasses import dataclass

import numpy as np
import pytest

import sharing
from opconform.judging.oracle import _EVALUATIONS
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.ports.port import Port
from pipeline import judge


def recording(real, off=0):
    seen = []

    def axpby_inplace(y, x, a, b):
        seen.append((y.tobytes(), x.tobytes(), np.float64([a, b]).tobytes()))
        y[...] = real(a) * y.astype(real) + real(b) * x.astype(real) + off

    return seen, types.SimpleNamespace(axpby_inplace=axpby_inplace, SLOW=True)


@dataclass(frozen=True)
class FormulaOnly(Selection):
    def items(self, *given, **named):
        return [item for item in super().items(*given, **named) if item[0].name == "formula"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("most_worked_out", [2**16, 2**4])
def test_each_port_gets_the_calls_that_it_would_get_alone(monkeypatch, most_worked_out):
    monkeypatch.setattr(sharing, "_MOST_WORKED_OUT", most_worked_out)
    chosen = FormulaOnly(["axpby_inplace"], ["fp32"], "thorough")  # in which Hypothesis steers
    kinds = [(np.float32,), (np.float32,), (np.float64,), (np.float32, 1)]
    alone, together = ([recording(*kind) for kind in kinds] for _ in range(2))
    expected = []
    for _, module in alone:
        with Port.in_process(module) as port:
            expected.append(Runner(port, chosen).verdict(*chosen.items()[0]).status)
    ports = [Port.in_process(module) for _, module in together]
    found = sharing.verdicts([sharing.SharingRunner(p, chosen) for p in ports], chosen.items())
    assert [result.status for _, result in found] == expected == [*["passed"] * 3, "failed"]
    for port in ports:
        port.close()
    assert [seen for seen, _ in together] == [seen for seen, _ in alone]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_oracles_work_on_large_drawn_calls_is_not_kept(monkeypatch):
    monkeypatch.setattr(sharing, "_MOST_WORKED_OUT", 0)
    chosen = FormulaOnly(["axpby_inplace"], ["fp32"], "thorough")
    (item,), before = chosen.items(), len(_EVALUATIONS)
    with Port.in_process(recording(np.float32)[1]) as port:
        runner = sharing.SharingRunner(port, chosen)
        for _ in sharing.verdicts([runner, runner], [item]):
            gc.collect()
            assert len(_EVALUATIONS) - before <= len(runner.property(*item).listed)


PORT = """
import os
SLOW = True
def mul_inplace(y, x):
    {}
"""


def test_a_crash_gets_a_verdict_and_a_missing_share_leaves_none(tmp_path):
    chosen = FormulaOnly(["mul_inplace"], ["fp32"])
    (right := tmp_path / "right.py").write_text(PORT.format("y *= x"))
    (crashing := tmp_path / "crashing.py").write_text(PORT.format("os._exit(3)"))
    with Port.open(str(crashing)) as first, Port.open(str(right)) as second:
        judge.judge({"crashing": first, "right": second}, chosen, tmp_path, tmp_path / "failures")
    (crashed,), (passed,) = (
        judge.gathered(tmp_path, n, chosen).results for n in ("crashing", "right")
    )
    assert (crashed.status, crashed.kind, passed.status) == ("failed", "crash", "passed")
    assert judge.gathered(tmp_path, "right", FormulaOnly(["mul_inplace"])) is None
