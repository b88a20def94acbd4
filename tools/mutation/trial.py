"""Gives the suite's calls to the unchanged code once, and then to each mutant in a fork."""

import contextlib
import mmap
import os
import resource
import signal
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from mutation.mutants import EVERYWHERE, Mutant
from mutation.targets import Target
from opconform.judging.properties import Property
from opconform.judging.runner import Runner
from opconform.judging.selection import Item, Selection
from opconform.judging.violations import NotJudgedError, Violation, violation_in
from opconform.ports.executor import Executor
from opconform.ports.port import Outcome, Port
from opconform.ports.python import PythonKernels
from opconform.spec import Call, Clause, Dtypes, label
from provenance import ROOT

FOUND = ("killed", "declined", "unit_tested", "trapped", "not_built", "survived")
_FIRST_EXIT_CODE = 100
_CRASH_OR_HANG = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGPROF)
_FRONT_CALLS = 4
"""Of each kernel clause, for a library."""
_CONTROL_CALLS = 8
_RECENT_KILLERS = 12
_INSTALLING, _TESTING = -1, -2


@dataclass(frozen=True)
class Step:
    """A call that the unchanged code passed."""

    clause: Clause
    number: int
    call: Call
    entered: set[str]
    fingerprint: int
    seconds: float

    @property
    def name(self) -> str:
        return _prefix(self.clause, self.call.dtypes) + str(self.number)

    @property
    def urgency(self) -> tuple[bool, int, int]:
        """Plain calls first, and one dtype at a time, since each costs a compilation."""
        dtypes = self.clause.op.dtypes.index(self.call.dtypes)
        return self.clause.name != "formula", dtypes, self.number


def _prefix(clause: Clause, dtypes: Dtypes) -> str:
    return f"{clause.id} {label(dtypes)} "


def _fingerprint(outcome: Outcome) -> int:
    """An outcome like one that passed needs no oracle."""
    outputs = [(name, a.dtype, a.shape, a.tobytes()) for name, a in outcome.outputs.items()]
    how = (
        outcome.raised,
        outcome.message,
        outcome.trespass,
        repr((outcome.changed, outcome.moved)),
    )
    return hash((*outputs, how))


def _violation(call: Call, outcome: Outcome) -> Violation | None:
    """Elements that have no bound fail nothing, as in a run."""
    try:
        return violation_in(call, outcome)
    except NotJudgedError:
        return None


def _spent() -> float:
    return os.times().children_user + os.times().children_system


def _open(module: Any) -> Port:
    return Port("mutant", lambda arena: Executor(PythonKernels(module), arena, protect=True))


class Trials:
    def __init__(self, target: Target, scratch: Path, selection: Selection) -> None:
        self.target, self.selection, self.module = target, selection, target.load(scratch)
        self.port = _open(self.module)
        if self.port.declaration.unavailable:
            raise RuntimeError(f"{target.port} cannot run: {self.port.declaration.unavailable}")
        self.library = self.port.declaration.kind == "library"
        self.items = selection.items(self.library)
        self.recorded: dict[Item, list[Step]] = {}
        self.core = self._steps(item for item in self.items if item[1] in item[0].op.core)
        self.killers: list[Step] = []
        # Which call a fork is at, since it may not live to tell.
        self.progress = memoryview(mmap.mmap(-1, 8)).cast("q")
        # A control: what kills a mutant must be its change, and not the way it is put in place.
        self.test_seconds, start = 0.0, _spent()
        file, source = next(iter(target.sources.items()))
        unchanged = Mutant(file, 1, EVERYWHERE, "no change", source)
        if (fate := self._forked(unchanged, self.core[:_CONTROL_CALLS], True)[0]) != "survived":
            raise RuntimeError(f"the unchanged {target.port} comes out as {fate}")
        self.test_seconds = 3 + 5 * (_spent() - start)

    def _steps(self, items: Iterable[Item]) -> list[Step]:
        steps = []
        for item in items:
            if item not in self.recorded:
                self.recorded[item] = list(self._record(*item))
            steps += self.recorded[item]
        return sorted(steps, key=lambda step: step.urgency)

    def _record(self, clause: Clause, dtypes: Dtypes) -> Iterator[Step]:
        prop, calls = Property(clause, dtypes, slow=True), list[Call]()
        if self.library and clause.tier == "kernel":
            calls += map(prop.call, prop.listed[:_FRONT_CALLS])
        elif prop.listed:
            prop.run(calls.append)
        for number, call in enumerate(calls):
            start = time.thread_time()
            outcome = self.port.call(call)
            seconds, entered = time.thread_time() - start, self.target.entered(call)
            if violation := _violation(call, outcome):
                why = violation.message
                raise RuntimeError(f"the unchanged {self.target.port} fails {clause.id}: {why}")
            yield Step(clause, number, call, entered, _fingerprint(outcome), seconds)

    def fate(self, mutant: Mutant, every_dtype: bool, hint: str) -> tuple[str, str]:
        """One of FOUND, and the call that showed it, which serves as a later run's hint."""
        reaching = self.target.reaching(mutant)

        def reached(steps: Iterable[Step]) -> list[Step]:
            return [step for step in steps if step.entered & reaching]

        hinted = self._steps(item for item in self.items if hint.startswith(_prefix(*item)))
        likely = reached([*(step for step in hinted if step.name == hint), *self.killers])
        core = reached(self.core)
        fate, killer = self._forked(mutant, likely[:_RECENT_KILLERS], tests=False)
        if fate == "survived":  # afresh, since an op's first call takes a path of its own
            fate, killer = self._forked(mutant, core, tests=True)
        if fate == "survived" and every_dtype:
            ops = {step.call.op for step in core}
            rest = (i for i in self.items if i[0].op in ops and i[1] not in i[0].op.core)
            fate, killer = self._forked(mutant, reached(self._steps(rest)), tests=False)
        if killer:
            self.killers = [killer, *(step for step in self.killers if step is not killer)]
        return fate, killer.name if killer else ""

    def _forked(
        self, mutant: Mutant, steps: Sequence[Step], tests: bool
    ) -> tuple[str, Step | None]:
        self.progress[0] = _INSTALLING
        if not (child := os.fork()):
            code = 1
            try:
                code = _FIRST_EXIT_CODE + FOUND.index(self._try(mutant, steps, tests))
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(code)
        code, at = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), self.progress[0]
        killer = steps[at] if at >= 0 else None
        if code >= _FIRST_EXIT_CODE:
            return FOUND[code - _FIRST_EXIT_CODE], killer
        if -code in (signal.SIGILL, signal.SIGTRAP):
            return "trapped", killer
        if at != _INSTALLING and -code in _CRASH_OR_HANG:
            return "killed" if killer else "unit_tested", killer
        raise RuntimeError(f"the trial of {mutant.change} ended with code {code}")

    def _try(self, mutant: Mutant, steps: Sequence[Step], tests: bool) -> str:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        try:
            self.target.install(mutant)
        except Exception:
            return "not_built"
        port = _open(self.module)
        with _silenced():
            for at, step in enumerate(steps):
                self.progress[0] = at
                if fate := self._judge(port, step):
                    return fate
            self.progress[0] = _TESTING
            return "unit_tested" if tests and self._fails_tests() else "survived"

    def _judge(self, port: Port, step: Step) -> str | None:
        signal.setitimer(signal.ITIMER_PROF, 1 + 50 * step.seconds)
        outcome = port.call(step.call)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if self.target.failed_to_build(outcome):
            return "not_built"
        if _fingerprint(outcome) == step.fingerprint:
            return None
        violation = _violation(step.call, outcome)
        if violation and violation.refusal:
            verdict = Runner(port, self.selection).verdict(step.clause, step.call.dtypes)
            return "killed" if verdict.status == "failed" else "declined"
        return "killed" if violation else None

    def _fails_tests(self) -> bool:
        signal.setitimer(signal.ITIMER_PROF, self.test_seconds)
        os.chdir(ROOT)
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        quick = ["-x", "--tb=no", "--assert=plain", "-p", "no:cacheprovider"]
        return pytest.main([*quick, *self.target.tests]) != pytest.ExitCode.OK


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Descriptors, since the emulation writes its last words from C."""
    kept, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
