"""What a line of a waiver file or of unsupported.txt means, and which lines are refused."""

import re
from typing import get_args, get_type_hints

import pytest

from opconform.errors import UsageError
from opconform.judging import waivers
from opconform.judging.verdicts import KINDS, Result
from opconform.ports.port import Outcome
from opconform.report.terminal import failure_texts
from opconform.vectors import unsupported


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "lines.txt").write_text(text, encoding="utf-8")
        return tmp_path / "lines.txt"

    return saved


@pytest.mark.parametrize(
    ("line", "pattern", "dtypes", "kinds"),
    [
        ("*.subnormals: the vector unit flushes them", "*.subnormals", "", "value"),
        ("clamp.nan [fp16, bf16]: min and max drop a NaN", "clamp.nan", "fp16 bf16", "value"),
        ("*.subnormals # flushed: see the manual", "*.subnormals", "", "value"),
        ("*.subnormals flushed, see https://example.org/7", "*.subnormals", "", "value"),
        ("*.subnormals: FP16 loads flush them", "*.subnormals", "", "value"),
        ("clamp.nan: [BUG-7] clamp drops it", "clamp.nan", "", "value"),
        ("* [bf16] no unit", "*", "bf16", "value"),
        ("*: soon", "*", "", "value"),
        ("cast.nan[FP32-bf16 crash]: soon", "cast.nan", "fp32-bf16", "crash"),
        ("clamp.empty [value, hang]: soon", "clamp.empty", "", "value hang"),
    ],
)
def test_a_line_with_one_meaning_is_taken(saved, line, pattern, dtypes, kinds):
    (waiver,) = waivers.read(saved(line))
    assert waiver.pattern == pattern
    assert (waiver.dtypes, waiver.kinds) == (set(dtypes.split()), set(kinds.split()))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("broadcast_mul.* fp16: not ported", "'broadcast_mul.* [fp16]: the reason'"),
        ("* bf16: no unit", "'* [bf16]: the reason'"),
        ("* broadcast_mul.nan: soon", "remove the stray *"),
        ("clamp.nan *: soon", "remove the stray *"),
        ("clamp.nan clamp.infinity: soon", "a line of its own"),
        ("clamp.nan, clamp.infinity: soon", "a line of its own"),
        ("*: clamp.nan: soon", "both read as patterns"),
        ("* not done yet", "may be a bullet"),
        ("clamp: soon", "'clamp.*'"),
        ("clamp.nan fp16 drops it", "dtypes go in one pair of brackets"),
        ("clamp.nan (float16): soon", "dtypes go in one pair of brackets"),
        ("clamp.nan [fp16] [bf16]: soon", "dtypes go in one pair of brackets"),
        ("clamp.nan [fp16] bf16: soon", "dtypes go in one pair of brackets"),
        ("clamp.nan: fp16, bf16: soon", "[fp16, bf16]"),
        ("clamp.nan: fp16 only", "before the colon"),
        ("clamp.nan # fp16 - soon", "before the colon"),
        ("clamp.nan: (fp16) soon", "before the colon"),
        ("clamp.nan: soon [fp16]", "before the colon"),
        ("clamp.nan crash: soon", "'crash' stands before the colon"),
        ("clamp.nan [fp16] [crash] soon", "one pair of brackets"),
        ("clamp.nan [ ]: soon", "empty brackets"),
        ("clamp.nan [fp16: soon", "not closed"),
        ("clamp.nan [crashes]: soon", "crash, hang"),
    ],
)
def test_a_line_that_can_be_read_two_ways_is_refused(saved, line, said):
    with pytest.raises(UsageError, match=f"line 2: .*{re.escape(said)}"):
        waivers.read(saved(f"# ours\n{line}"))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("*  # bf16", "a * alone"),
        ("* clamp", "remove the stray *"),
        ("clamp cast", "its own line"),
        ("clamp [fp16]", "no brackets or colon"),
        ("clamp: soon", "no brackets or colon"),
    ],
)
def test_an_unclear_line_of_unsupported_is_refused(saved, line, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        unsupported.read(saved(line))


def test_every_way_in_which_a_call_ends_badly_can_be_waived():
    endings, _ = get_args(get_type_hints(Outcome)["raised"])
    assert set(get_args(endings)) < set(KINDS)


def failed(name, dtype, kind="value", diagnosis=None):
    return Result("clamp", f"clamp.{name}", [dtype], "failed", kind=kind, diagnosis=diagnosis)


def test_a_waiver_that_goes_beyond_its_reason_is_pointed_out(saved):
    waived = waivers.read(saved("clamp.nan: the fp16 unit drops it"))
    results = [failed("nan", "fp16"), failed("nan", "fp32")]
    for result in results:
        waivers.apply(waived, result)
    assert not list(waivers.notes(waived, results[:1]))
    assert "also waived fp32" in next(waivers.notes(waived, results))


def test_one_fault_is_told_once_across_dtypes():
    results = [failed(n, dtype) for dtype in ("fp32", "fp16", "bf16") for n in ("formula", "nan")]
    results += [failed("empty", "fp32", "crash"), failed("empty", "fp16", "hang")]
    first, crash, hang = failure_texts(results, "port.py")
    assert first.startswith("FAILED clamp.formula [fp32]")
    assert "also failed in fp16, bf16.\n  Also failed, likely for the same reason: nan." in first
    assert "clamp.empty [fp32]" in crash
    assert "clamp.empty [fp16]" in hang
