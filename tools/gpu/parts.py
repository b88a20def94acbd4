"""A part of a step: commands that run in a folder of their own, until the step's time is up."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import psutil

from provenance import ROOT

Status = Literal["passed", "failed", "differs", "cut short", "not run"]
UNFINISHED = ("not run", "cut short")


@dataclass
class Outcome:
    status: Status
    reason: str = ""
    counts: dict[str, int] = field(default_factory=dict)
    """Of clauses, by status. One that did not run is counted under its reason."""
    failures: list[str] = field(default_factory=list)


class NotRun(Exception):
    """Something that the part needs is missing."""


@dataclass(frozen=True)
class Shell:
    folder: Path
    deadline: float
    """By `time.monotonic`."""
    stamp: Mapping[str, Any] = field(default_factory=dict)
    """The step's."""

    def run(self, command: Sequence[str | Path]) -> int:
        """The exit status. At the deadline it ends the command and raises TimeoutExpired."""
        if shutil.which(command[0]) is None:
            raise NotRun(f"no {command[0]} on the PATH")
        # Commands run in another folder, and must find what this process finds.
        given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        ours = [
            str(ROOT / name) for name in ("tools", "impl", "conformance", "conformance/examples")
        ]
        path = os.pathsep.join(str(Path(folder).resolve()) for folder in (*ours, *given))
        with (self.folder / "log").open("ab") as log:
            process = psutil.Popen(
                command,
                cwd=self.folder,
                env={**os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            return int(process.wait(max(self.deadline - time.monotonic(), 0)))
        except psutil.TimeoutExpired:
            # Not by process group: the benchmark's workers each have their own.
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
            raise

    def output(self) -> list[str]:
        text = (self.folder / "log").read_text(errors="replace").replace(f"{ROOT}{os.sep}", "")
        return [line for line in text.splitlines() if line.strip()]

    def last_line(self) -> str:
        return "".join(self.output()[-1:]) or "it printed nothing"


Part: TypeAlias = Callable[[Shell], Outcome]


def continues(old: Mapping[str, Any], stamp: Mapping[str, Any]) -> bool:
    """Whether a report is of an unfinished run of the same sources on the same kind of machine."""
    same = all(old.get(key) == stamp[key] for key in ("sources", "hardware", "versions"))
    return same and old.get("complete") is False


def earlier_report(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def attempt(part: Part, shell: Shell) -> Outcome:
    shutil.rmtree(shell.folder, ignore_errors=True)
    shell.folder.mkdir(parents=True)
    try:
        return part(shell)
    except NotRun as reason:
        return Outcome("not run", str(reason))
    except psutil.TimeoutExpired:
        return Outcome("cut short", "the step's time ran out")
