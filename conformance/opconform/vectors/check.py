"""Judges the outputs that a porter made from the vectors."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from opconform import files
from opconform.errors import UsageError
from opconform.explain import conventions
from opconform.explain.diagnose import diagnose
from opconform.judging.display import describe_call, describe_type
from opconform.judging.oracle import Outputs
from opconform.judging.verdicts import Result
from opconform.judging.violations import NotJudgedError, Unjudged, wrong_value
from opconform.report.terminal import first_few
from opconform.spec import Call, Diagnosis
from opconform.vectors import unsupported
from opconform.vectors.manifest import MOST_FILE_BYTES, Entry, Manifest, by_call


def _misfits(calls: list[Call], found: Outputs) -> list[str]:
    """The tensors that are missing, extra, or of the wrong shape or dtype."""
    wanted = {
        f"{number}.{arg.name}": call[arg.name]
        for number, call in enumerate(calls)
        for arg in call.op.outputs
        if call[arg.name] is not None
    }
    misfits = []
    for name, right in wanted.items():
        if name not in found:
            misfits.append(f"{name} is missing")
        elif (found[name].shape, found[name].dtype) != (right.shape, right.dtype):
            misfits.append(f"{name} is {describe_type(found[name])}, not {describe_type(right)}")
    return misfits + [f"{name} is not an output" for name in found if name not in wanted]


class Checker:
    def __init__(self, vectors: Path, outputs: Path) -> None:
        if not outputs.is_dir():
            raise UsageError(f"cannot read {outputs}: it is not a folder")
        self.vectors, self.outputs, self.manifest = vectors, outputs, Manifest.read(vectors)
        self.unsupported = unsupported.read(outputs / unsupported.FILE_NAME)
        listed = {entry.file for entry in self.manifest.entries}
        present = sorted(path.name for path in outputs.glob("[!.]*.safetensors"))
        if extra := [name for name in present if name not in listed]:
            raise UsageError(
                f"{outputs} has files that are not among the vectors: {first_few(extra)}"
            )

    def verdict(self, entry: Entry) -> Result:
        result = Result(entry.op, entry.clause, entry.dtypes, "not_run", reason=entry.reason)
        result.limits, path = self.manifest.limits, self.outputs / entry.file_name
        result.conventions = self.manifest.conventions.get(entry.op, [])
        if any(line.covers(entry) for line in self.unsupported):
            result.status, result.reason = "unsupported", f"listed in {unsupported.FILE_NAME}"
            if path.exists():
                result.failure = [f"{path} exists, though it is {result.reason}"]
        elif entry.file:
            result.status, result.calls = "passed", entry.calls
            self._judge(entry, result)
        else:
            result.cause = "vectors"
        if result.failure:
            result.status, result.reason, result.kind = "failed", "", result.kind or "outputs"
        return result

    def _calls(self, entry: Entry) -> list[Call]:
        return entry.read_calls(self.vectors, self.manifest.conventions.get(entry.op, ()))

    def _pairs(self, entry: Entry, calls: list[Call]) -> list[tuple[Call, Outputs]]:
        path = self.outputs / entry.file_name
        if not path.exists():
            raise UsageError(f"{path} is missing, and {unsupported.FILE_NAME} does not excuse it")
        found = files.read_tensors(path, MOST_FILE_BYTES)[0]
        if misfits := _misfits(calls, found):
            raise UsageError(f"in {path}: {first_few(misfits, '; ')}")
        outputs = by_call(found)
        return [(call, outputs[str(number)]) for number, call in enumerate(calls)]

    def _judge(self, entry: Entry, result: Result) -> None:
        calls = self._calls(entry)
        try:
            pairs = self._pairs(entry, calls)
        except UsageError as error:
            result.failure = [str(error)]
            return
        unjudged = Unjudged()
        for number, (call, outputs) in enumerate(pairs):
            try:
                violation = wrong_value(call, outputs)
            except NotJudgedError as error:
                unjudged.add(error)
                continue
            if violation:
                place = f"This is call {number} of {self.vectors / entry.file_name}."
                result.kind = violation.kind
                result.failure = [*describe_call(call), violation.message, place]
                if call.elements and (known := self._diagnose(entry, pairs[number])):
                    result.failure.append(known.about(call.dtypes))
                    result.diagnosis = known.key
                if variant := next(conventions.explaining(pairs), None):
                    again = conventions.declaration(variant, "vectors")
                    result.failure += conventions.advice(variant, "this file's outputs", again)
                return
        result.reason = "; ".join(filter(None, [entry.reason, unjudged.note(len(pairs))]))
        if unjudged.wholly == len(pairs):
            result.status, result.cause = "not_run", "unjudged"

    @np.errstate(all="ignore")
    def _diagnose(self, failed: Entry, seen: tuple[Call, Outputs]) -> Diagnosis | None:
        def more(diagnosis: Diagnosis) -> Iterator[tuple[Call, Outputs]]:
            ids = [failed.clause, *(f"{failed.op}.{name}" for name in diagnosis.tested_by)]
            for entry in self.manifest.entries:
                if entry.file and entry.clause in ids and entry.dtypes == failed.dtypes:
                    pairs = self._pairs(entry, self._calls(entry))
                    yield from (pair for pair in pairs if pair[0].elements)

        with contextlib.suppress(UsageError):  # outputs that would confirm it cannot be read
            return diagnose(*seen, more)
        return None
