"""An op's formula and the account of its bound, as the spec and `opconform explain` give them."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from opconform import spec as s
from opconform.ops import OPS
from opconform.report import accuracy, notation
from opconform.report.typesetting import MathML, Text
from opconform.spec import Arg, Op


def lines(op):
    for equation in notation.equations(op, MathML()):
        for element in ElementTree.fromstring(equation.right).iter():
            pairs = ("mfrac", "msub", "msup", "munder")
            assert element.tag not in pairs or len(element) == 2
    return [f"{a} = {b} {when}".strip() for a, b, when in notation.equations(op, Text())]


def op_of(formula, *more, **options):
    args = [Arg("x", "in", "", ("D",)), *(Arg(name, "scalar", "") for name in "ab"), *more]
    return Op("mine", formula, [*args, Arg("y", "out", "", ("D",))], **options)


def test_named_terms_are_equations_of_their_own():
    assert lines(OPS["rms_norm_backward"]) == [
        "r[i] = 1 / √(Σ_j(x[i,j]²) / D + eps)",
        "P[i] = Σ_j(x[i,j]·dy[i,j]·gamma[j])",
        "dx[i,j] = r[i]·gamma[j]·dy[i,j] − x[i,j]·r[i]³·P[i] / D",
        "dgamma[j] = dgamma[j] + Σ_i(dy[i,j]·x[i,j]·r[i])",
    ]


@pytest.mark.parametrize(
    ("formula", "text"),
    [
        (lambda x, a, b: x - (a - b), "x[i] − (a − b)"),
        (lambda x, a, b: x + (a - b), "x[i] + a − b"),
        (lambda x, a, b: x / a * b, "(x[i] / a)·b"),
        (lambda x, a, b: x / (a * b), "x[i] / (a·b)"),
        (lambda x, a, b: (x + a) ** 2 * -b, "(x[i] + a)²·(−b)"),
        (lambda x, a, b: (-x) ** 2 - -0.5, "(−x[i])² − (−0.5)"),
        (lambda x, a, b: -(x + a) * b, "−(x[i] + a)·b"),
        (lambda x, a, b: s.exp(x - s.amax(x, "D")), "exp(x[i] − max_i′(x[i′]))"),
        (lambda x, a, b: x - s.mean(x, "D"), "x[i] − Σ_i′(x[i′]) / D"),
        (lambda x, a, b: x * s.dot(x, x, "D"), "x[i]·Σ_i′(x[i′]²)"),
        (lambda x, a, b: s.take(x, "D", (s.position("D") + 1) % s.size("D")), "x[(i + 1) mod D]"),
        (lambda x, a, b: s.take(x * a, "D", s.position("D") // 2), "x[⌊i / 2⌋]·a"),
        (lambda x, a, b: s.maximum(abs(x), s.minimum(a, b)), "max(|x[i]|, min(a, b))"),
        (lambda x, a, b: s.tanh(s.erf(s.log(s.sqrt(x)))), "tanh(erf(log(√(x[i]))))"),
        (lambda x, a, b: s.round_to(x * a, x.format), "round_to(x[i]·a, T)"),
        (lambda x, a, b: s.may_round(x, s.FP16), "may_round(x[i], fp16)"),
        (
            lambda x, a, b: 2 * s.where(x >= a, a, s.where(s.equal(x, b), float("-inf"), x)),
            "2·(a if x[i] ≥ a, else −∞ if x[i] = b, else x[i])",
        ),
    ],
)
def test_each_step_is_written_with_the_parentheses_that_it_needs(formula, text):
    op = op_of(formula)
    assert lines(op) == [f"y[i] = {text}"]
    assert all(adds for _, adds in accuracy.step_errors(op))


def test_an_exact_op_keeps_its_grouping():
    op = op_of(lambda x, a, b: x * (a * b) + (a * x * x + b), exact=True)
    assert lines(op) == ["y[i] = x[i]·(a·b) + (a·x[i]·x[i] + b)"]


def test_an_equation_names_only_the_switches_that_change_it():
    def formula(x, a, b, bias, twice):
        z = (x * (2 if twice else a)).named("z")
        return z if bias is None else z + bias

    more = Arg("bias", "in", "", ("D",), optional=True), Arg("twice", "scalar", "", typed=s.BOOL)
    assert lines(op_of(formula, *more)) == [
        "z[i] = x[i]·2 if twice",
        "z[i] = x[i]·a unless twice",
        "y[i] = z[i] + bias[i] with bias",
        "y[i] = z[i] without bias",
    ]


def test_two_terms_of_one_name_are_told_apart():
    op = op_of(lambda x, a, b: (x * a).named("z") + (x * b).named("z"))
    assert lines(op) == ["z[i] = x[i]·a", "z′[i] = x[i]·b", "y[i] = z[i] + z′[i]"]


def test_the_account_has_the_steps_taken_and_no_other():
    def account(op):
        return dict(accuracy.step_errors(op)), " ".join(accuracy.conditions(op))

    assert list(account(op_of(lambda x, a, b: abs(x - 0.5)))[0]) == ["sum or difference"]
    assert list(account(op_of(lambda x, a, b: x * 0.1))[0]) == ["constant", "product"]
    steps, rest = account(OPS["rms_norm_forward"])
    assert {"quotient", "rsqrt"} < set(steps)
    assert "exponentials" not in steps["sum along an axis"]
    assert "infinity in gamma" in rest
    assert "E is 0" not in rest
    assert "E is 0" in account(OPS["axpby_inplace"])[1]
    assert account(OPS["clamp"]) == ({}, "")


def test_explain_prints_a_users_op(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from opconform.spec import *\n"
        "args = [Arg('x', 'in', '', VECTOR, domain=(-9, 3)), Arg('y', 'out', '', VECTOR)]\n"
        "op = Op('squash', lambda x: tanh(x), args)\n"
    )
    command = [sys.executable, "-m", "opconform", "explain", "squash", "--spec=mine.py"]
    shown = subprocess.check_output(command, cwd=tmp_path, encoding="utf-8")
    assert "y[i] = tanh(x[i])" in shown
    assert dict(accuracy.step_errors(op_of(lambda x, a, b: s.tanh(x))))["tanh"][:30] in shown
    assert "from 2⁻⁹ to 2³ in x" in shown
