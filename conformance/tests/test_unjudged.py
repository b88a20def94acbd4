"""Every command tells the same about elements for which an op's formula gives no result."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from opconform.cli import main
from opconform.ops import CLAUSES
from opconform.vectors.manifest import by_call
from own_ops import loaded

SPEC = '''
from opconform.inputs.shapes import listed
from opconform.spec import FP32, MATRIX, Arg, Op

args = [Arg("x", "in", "the values", MATRIX), Arg("y", "out", "their powers", MATRIX)]
op = Op("cube", lambda x: x * x * x * x / x, args, dtypes=((FP32,),))

@op.clause(shapes=listed((1, 2), (1, 2)), any_shape=False)
def partly(draw):
    """One element's intermediate overflows."""
    return draw.call(x=[[3, 2**40]])

@op.clause(shapes=listed((1, 2)), any_shape=False)
def wholly(draw):
    """Both elements' do."""
    return draw.call(x=2**40)
'''
PORT = """
SLOW = True
calls = 0
def cube(x, y):
    global calls
    calls += 1
    y[...] = x * x * x * x / x + ({fault})
"""


@pytest.fixture
def opconform(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("s.py").write_text(SPEC)
    Path("right.py").write_text(PORT.format(fault=0))
    Path("stale.py").write_text(PORT.format(fault="calls == 2"))

    def opconform(line):
        code = main(shlex.split(f"{line} --spec s.py"))
        opconform.out = "".join(capsys.readouterr())
        return code

    with loaded("s.py"):
        op = CLAUSES["cube.partly"].op
        op.clauses = {name: op.clauses[name] for name in ("partly", "wholly", "alignment")}
        yield opconform


def verdicts(path):
    results = json.loads(Path(path).read_text())["results"]
    return [(each["status"], each["cause"], each["reason"]) for each in results[:2]]


def test_check_agrees_with_run(opconform):
    assert opconform("run --port right.py --op cube --json run.json") == 0
    assert "2 passed only in part" in opconform.out
    assert opconform("vectors in --op cube") == 0
    Path("out").mkdir()
    for fault in (1, 0):
        for path in Path("in").glob("*.safetensors"):
            with np.errstate(over="ignore"):
                y = {
                    f"{n}.y": a["x"] ** 4 / a["x"] + fault
                    for n, a in by_call(load_file(path)).items()
                }
            save_file(y, f"out/{path.name}")
        assert opconform("check in out --json check.json") == fault
    assert verdicts("check.json") == verdicts("run.json")
    assert verdicts("run.json") == [
        ("passed", None, "in 2 of its calls the formula gives no result for some elements"),
        ("not_run", "unjudged", "the formula gives no result for its inputs"),
    ]


def test_state_is_found_and_replayed_in_a_call_that_is_judged_in_part(opconform):
    assert opconform("run --port stale.py --op cube") == 1
    assert "comes from state" in opconform.out
    replay = "replay reports/failures/cube.partly-fp32.safetensors --port"
    assert opconform(f"{replay} stale.py") == 1
    assert opconform(f"{replay} right.py") == 0
    assert "which were not judged" in opconform.out
