"""`--spec FILE` and `--shape OP=SIZES` in each command, from a user's own folder."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from safetensors.numpy import load_file, save_file

from native import build
from opconform.clauses import add_shared
from opconform.cli import main
from opconform.judging.runner import Runner
from opconform.judging.selection import Selection
from opconform.ops import OPS
from opconform.ports import header
from opconform.ports.port import Port
from opconform.spec import Op
from opconform.spec.op import RESERVED_NAMES
from opconform.vectors.manifest import by_call
from own_ops import CROSS_ENTROPY, HERE, SPEC, loaded, own_numpy, verdicts

EXAMPLE = CROSS_ENTROPY.read_text()
PORT = """
from own_ops import own_numpy
SLOW = True
def cross_entropy(logits, target, loss):
    own_numpy.cross_entropy(logits, target, loss)
    loss += {fault}
"""
OWN = "--spec 'my ops.py' --op cross_entropy --dtype fp32"


@pytest.fixture
def opconform(tmp_path, monkeypatch, capsys):
    """Each command starts with only the built-in ops, as in a process of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(HERE.parent), prepend=":")
    shutil.copy(CROSS_ENTROPY, "my ops.py")
    Path("right.py").write_text(PORT.format(fault=0))
    Path("wrong.py").write_text(PORT.format(fault="logits.shape == (7, 77)"))

    def opconform(line):
        with loaded():
            code = main(shlex.split(line))
        opconform.out, opconform.err = capsys.readouterr()
        return code

    return opconform


def test_the_guide_shows_the_example_and_a_clause_that_a_right_kernel_passes(opconform):
    guide = (HERE.parents[2] / "docs/guides/own-op.md").read_text()
    spec, clause = re.findall('title="cross_entropy.py.*?\n(.*?)```', guide, re.DOTALL)
    assert spec == EXAMPLE
    assert spec.count("\n") < 20
    Path("s.py").write_text(spec + clause)
    with loaded("s.py"), Port.in_process(own_numpy) as port:
        (result,) = verdicts(port, "cross_entropy", "fp32", ["flat_rows"]).values()
    assert result.status == "passed"


def test_an_op_may_go_without_the_clause_on_alignment():
    args = OPS["mul_inplace"].args
    op = add_shared(Op("mul_inplace", lambda y, x: y * x, args, exact=True, without=("alignment",)))
    kernels = SimpleNamespace(mul_inplace=lambda y, x: y.__imul__(x), SLOW=True)
    with Port.in_process(kernels) as port:
        result = Runner(port, Selection()).verdict(op.clauses["formula"], op.dtypes[0])
    assert result.status == "passed"


def test_a_fault_at_the_users_shape_is_found_reported_and_replayed(opconform):
    assert opconform(f"run --port wrong.py {OWN} --shape cross_entropy=7x77 --json r.json") == 1
    assert "With the shape cross_entropy=7x77." in opconform.out
    replay = re.search("opconform (replay .*)", opconform.out)[1]
    assert (opconform(replay), opconform(replay.replace("wrong.py", "right.py"))) == (1, 0)
    assert opconform(replay.partition(" --spec")[0]) == 2
    assert "needs --spec FILE" in opconform.err
    assert opconform("report r.json --spec 'my ops.py'") == 0
    assert "minus the log of its" in Path("r.html").read_text()
    assert opconform("report r.json") == 0
    assert not Path(".hypothesis").exists()


@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["alone", "xdist"])
def test_the_plugin_takes_a_spec_and_a_shape(opconform, workers):
    given = f"--port wrong.py {OWN} --shape cross_entropy=V=77,rows=7 --json r.json"
    words = shlex.split(re.sub(r"--(\w+) ", r"--opconform-\1=", given))
    pytest_ = [sys.executable, "-m", "pytest", "-p", "opconform.plugin", "-k", "formula or empty"]
    done = subprocess.run([*pytest_, *words, *workers], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    results = json.loads(Path("r.json").read_text())["results"]
    assert [result["status"] for result in results] == ["failed", "passed"]
    assert not Path(".hypothesis").exists()


def test_vectors_have_the_users_op_and_shape(opconform):
    assert opconform(f"vectors in {OWN} --shape cross_entropy=7x777") == 0
    check = re.search("opconform (check .*)", opconform.out)[1]
    Path("OUTPUTS").mkdir()
    for code, wrong_shape in enumerate([None, (7, 777)]):
        for path in Path("in").glob("*.safetensors"):
            calls = by_call(load_file(path))
            for args in calls.values():
                args["loss"] = args["loss"].copy()
                own_numpy.cross_entropy(**args)
                args["loss"] += args["logits"].shape == wrong_shape
            save_file({f"{n}.loss": a["loss"] for n, a in calls.items()}, f"OUTPUTS/{path.name}")
        assert opconform(check) == code
    assert opconform("check in OUTPUTS") == 2
    assert "needs --spec FILE" in opconform.err


def test_coverage_of_a_c_port_with_an_op_of_its_own(opconform, tmp_path, monkeypatch):
    for name in ("GCOV_PREFIX", "GCOV_PREFIX_STRIP"):  # which the command sets
        monkeypatch.setenv(name, "")
    assert opconform("header --spec 'my ops.py'") == 0
    Path("opconform.h").write_text(opconform.out)
    Path("k.c").write_text((HERE / "own_c.c").read_text().partition("int opconform_matmul")[0])
    subprocess.run(shlex.split("gcc --coverage -O1 -shared -fPIC k.c -o k.so -lm"), check=True)
    assert opconform("run --port ./k.so") == 2
    assert "--spec FILE" in opconform.err
    assert opconform(f"coverage --port ./k.so {OWN}") == 0
    assert (tmp_path / "reports/coverage/index.html").exists()


def test_explain_and_bench_know_the_op(opconform):
    assert opconform("explain cross_entropy --spec 'my ops.py'") == 0
    assert "cross_entropy.in_bounds" in opconform.out
    assert opconform(f"bench --port right.py {OWN}") == 2
    assert "nothing of ours to compare with" in opconform.out
    assert opconform.err == "opconform: nothing was timed\n"


def test_a_spec_from_a_windows_editor_loads(opconform):
    Path("s.py").write_bytes(b"\xef\xbb\xbf" + EXAMPLE.replace("\n", "\r\n").encode())
    assert opconform("header --spec s.py --spec ./s.py") == 0
    assert "int opconform_cross_entropy(" in opconform.out


CLAUSE = '\n@op.clause()\ndef mine(draw):\n    """Mine."""\n    '
SLIPS = [
    ('amax(logits, "V")', 'amax(logits, "D")', "amax is over 'D', but its operand has"),
    ('indexes="V"', 'indexes="W"', "has the axis 'W'"),
    ('indexes="V"', 'indexes="rows"', "target is an index, so it needs indexes='V'"),
    ("    ],\n", "    ], dtypes=((__import__('opconform').spec.INT8,),)\n", "format: typed=INT8"),
    ('("rows",), typed', '("rows"), typed', "needs a tuple of names"),
    ('("rows",), typed', '("batch",), typed', "has the axis rows, which it lacks"),
    ('"out"', '"output"', "has the role 'output'"),
    ('"out"', '"in"', "it needs an output"),
    ("typed=FP32", 'typed="fp32"', "neither a format nor a number"),
    ("    ],\n", "    ], dtypes=(FP32,)\n", "each of its dtypes must be a tuple"),
    ("    ],\n", "    ], dtypes=FP32\n", "a tuple of tuples"),
    ("    ],\n", "    ], core=((FP32, FP32),)\n", "must be among its dtypes"),
    ("    ],\n", "    ], exact=True\n", "it cannot be exact"),
    ("    ],\n", "    ], flat=True\n", "it cannot be flat"),
    ("    ],\n", "    ], aliases=('loss', 'logits')\n", "the same axes and type"),
    ("    ],\n", "    ], relate=lambda n: {'W': 1}\n", "`relate` must give"),
    ("(-40, 10)", "(1e-9, 100)", "needs two exponents"),
    ("formula(logits, target)", "formula(x, target)", "must take (logits, target)"),
    ("    return top", "    top", "not None"),
    ("return top +", "return top, top +", "gives 2 of 1 outputs"),
    ("return top +", "return max(top, 0) +", "use where(condition, a, b) (s.py, line 7)"),
    ("return top +", "return top * (target == 0) +", "equal(a, b), not =="),
    (" log(total", " __import__('numpy').log(total", "not those of NumPy"),
    (" log(total", " __import__('math').log(total", "not those of NumPy"),
    ('amax(logits, "V")', "logits.max(1)", "not those of NumPy"),
    ('"cross_entropy"', '"clamp"', "there is an op named clamp already"),
    ('"cross_entropy"', '"round"', "already has a meaning in a port"),
    ('"cross_entropy"', '"Cross entropy"', "a lower-case identifier"),
    ("op = Op(", "Op(", "it defines no op"),
    ("op = Op(", "op = Op((", "SyntaxError"),
    ("],\n)", "],\n)" + CLAUSE + "draw.call()", "must return `draw.call(...)`"),
    ("],\n)", "],\n)" + CLAUSE + "return draw.call(logit=0)", "has no argument 'logit'"),
    ("],\n)", "],\n)\nop.known_input('rang', FP32, logits=[[1]])", "did you mean range?"),
    ("],\n)", "],\n)\nop.known_input('range', logits=[[1]])", "which are not its dtypes"),
]


@pytest.mark.parametrize(("right", "slip", "words"), SLIPS)
def test_a_slip_in_a_spec_gives_one_line(opconform, right, slip, words):
    Path("s.py").write_text(EXAMPLE.replace(right, slip))
    assert opconform("run --port right.py --spec s.py") == 2
    assert opconform.err.startswith("opconform: cannot use the spec s.py: ")
    assert words in opconform.err
    assert opconform.err.count("\n") == 1


def test_no_op_can_take_a_name_from_the_header():
    assert set(re.findall(r"\bopconform_(\w+)", header.text())) - {*OPS} <= RESERVED_NAMES


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_names_that_c_has_taken_still_give_a_header_that_compiles(tmp_path, compiler):
    clashing = EXAMPLE.replace("logits", "stream").replace("target", "V").replace("rows", "new")
    (tmp_path / "s.py").write_text(clashing.replace("a score", "/* a */ score"))
    with loaded(tmp_path / "s.py"):
        assert "int64_t new_, int64_t V_" in header.prototype(OPS["cross_entropy"])
        build(tmp_path, '#include "opconform.h"', "-DOPCONFORM_CUDA", compiler=compiler)
        build(tmp_path, '#include "opconform.h"', "-Wall", "-Werror", compiler=compiler)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--shape clamp", "clamp takes rows × D, each from 1 up, as in clamp=8x4096"),
        ("--shape clamp=0x8", "each from 1 up"),
        ("--shape clamp=2x2x2", "clamp takes rows × D"),
        ("--shape clamp=rows=2,rows=2", "clamp takes rows × D"),
        ("--shape clmp=2x2", "did you mean clamp?"),
        ("--shape clamp=100000x100000", "at most 268,435,456 elements"),
        ("--shape clamp=2x2 --op cast", "which --op leaves out"),
        ("--shape clamp=2x9 --width-multiple 8", "beyond LIMITS"),
        (f"--shape cross_attention=3x4x8x2x4 --spec '{SPEC}'", "4x4x8x2x4 do"),
    ],
)
def test_a_shape_that_cannot_be_used_is_refused(opconform, options, words):
    assert opconform(f"vectors in {options}") == 2
    assert words in opconform.err
    assert not Path("in").exists()
