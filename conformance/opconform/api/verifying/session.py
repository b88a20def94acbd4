"""Runs the clauses of `verify` in turn, up to the first failure."""

import contextlib
import time
from collections import Counter
from dataclasses import replace

import numpy as np

from opconform.api.verifying.attempt import Attempt, LeftOut, attempt
from opconform.api.verifying.cases import Cases
from opconform.api.verifying.clauses import ON_EVERY_CALL, ORDINARY, SENTENCES
from opconform.api.verifying.failure import failure_lines
from opconform.api.verifying.preparation import prepare
from opconform.api.verifying.results import AFTER, Tensors
from opconform.api.verifying.sharpness import Sharpness
from opconform.api.verifying.subject import Subject
from opconform.api.verifying.verification import Verification
from opconform.judging.oracle import Outputs
from opconform.judging.verdicts import Result
from opconform.ops import unknown
from opconform.report.terminal import failure_text

_LEFT_OUT: dict[LeftOut, str] = {
    "in_part": "in {} of its calls the reference overflows or is singular at some elements",
    "singular": "{} of its calls left out, since the reference overflows or is singular there",
    "refused": "{} of its calls left out, since the reference or the kernel refuses them",
    "inaccurate": "in {} of its calls PyTorch's own result leaves the bound, and sets the limit",
    "far_off": "{} of its calls left out, since PyTorch's own result is far from the formula's",
}


def judged(subject: Subject) -> Verification:
    for clause in (*subject.options.skip, *subject.options.only):
        if clause not in SENTENCES:
            raise unknown("clause of verify named", str(clause), list(SENTENCES))
    try:
        return _Session(subject).run()
    finally:
        with contextlib.suppress(RuntimeError):  # a kernel's fault can end all use of a GPU
            subject.restore()


class _Session:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.op = subject, prepare(subject)
        self.cases, self.report = Cases(subject, self.op), Verification(subject.name)
        self._sharpness = {name: Sharpness(output) for name, output in self.op.results.items()}
        self._previous: Outputs | None = None
        self._far_off = 0

    def run(self) -> Verification:
        report, options = self.report, self.subject.options
        for clause in SENTENCES:
            if clause in options.skip:
                result = replace(self._blank(clause), cause="declared", reason="skipped")
            elif clause in ON_EVERY_CALL:
                applies = clause == "unchanged" or any(n.endswith(AFTER) for n in self.op.results)
                result = replace(self._blank(clause), status="passed", calls=report.calls * applies)
            elif clause in (options.only or SENTENCES) or {*options.only} <= {*ON_EVERY_CALL}:
                result = self._verdict(clause)
            else:
                continue
            if result.calls or result.reason:
                report.results.append(result)
            if report.failure:
                return report
        slots = self.subject.slots.values()
        if kept := ", ".join(slot.name for slot in slots if slot.ignored and slot.fixed):
            why = "since the kernel's results do not change with them"
            report.notes.append(f"Kept at their values, {why}: {kept}.")
        report.widths = {name: each.width(ORDINARY) for name, each in self._sharpness.items()}
        report.not_judged = self._why_no_pass()
        return report

    def _why_no_pass(self) -> str:
        calls, widths = self.report.calls, self.report.widths
        if 2 * self._far_off > calls:
            return (
                f"in {self._far_off} of {calls} calls the reference's own result is far from"
                " that of its trace. It may keep state from one call to the next."
            )
        reasons = (each.why_too_wide(name, widths[name]) for name, each in self._sharpness.items())
        return next(filter(None, reasons), "")

    def _blank(self, clause: str) -> Result:
        return Result(
            self.op.name, f"{self.op}.{clause}", [*map(str, self.op.dtypes[0])], "not_run"
        )

    def _verdict(self, clause: str) -> Result:
        self.subject.clause, result, start = clause, self._blank(clause), time.monotonic()
        left_out, into = Counter[LeftOut](), Tensors() if clause == "state" else None
        for inputs, rows in self.cases.of(clause):
            tried = attempt(self.subject, inputs, rows, into)
            # A kernel may insist on the example's scalars, since nobody said that they vary.
            if clause == "scalars" and tried.violation and tried.violation.kind == "exception":
                tried = replace(tried, violation=None, left_out="refused")
            result.calls += 1
            self.report.calls += 1
            self.report.left_out += tried.left_out not in ("", "inaccurate")
            left_out[tried.left_out] += 1
            if tried.violation:
                self._fail(result, clause, tried)
                break
            if tried.call and tried.left_out in ("", "in_part", "inaccurate"):
                result.status, self._previous = "passed", tried.outputs
                for name in tried.call.bounds.keys() & self._sharpness.keys():
                    bound, along = tried.call.bounds[name], tried.call.along(name)
                    if margin := tried.margins.get(name):
                        bound = replace(bound, absolute=np.maximum(bound.absolute, margin))
                    self._sharpness[name].add(bound, along, clause, clause in ORDINARY)
        self._far_off += left_out["far_off"]
        reasons = (text.format(left_out[why]) for why, text in _LEFT_OUT.items() if left_out[why])
        result.reason, result.seconds = "; ".join(reasons), round(time.monotonic() - start, 4)
        return replace(result, cause="unjudged" if result.status == "not_run" else None)

    def _fail(self, result: Result, clause: str, tried: Attempt) -> None:
        assert tried.violation
        result.status, result.kind = "failed", tried.violation.kind
        result.failure = failure_lines(
            self.subject, self.cases.sizes, clause, tried, self._previous
        )
        self.report.failed_in, wrong = clause, tried.violation.mismatch
        if result.kind == "memory":
            clause = "unchanged"
        elif wrong and wrong.output.endswith(AFTER) and clause == "example":
            clause = "in_place"
        result.clause = f"{self.op}.{clause}"
        self.report.failure = failure_text(result, "", sentence=SENTENCES[clause])
