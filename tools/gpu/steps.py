"""The steps, and how one is run and recorded."""

import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import provenance
from bench.__main__ import sources as timed_sources
from gpu import benchmark, sanitizer, suite
from gpu.parts import UNFINISHED, Outcome, Part, Shell, attempt, continues, earlier_report
from opconform import files

FORMAT_VERSION = 1
PACKAGES = "cuda-bindings cupy-cuda12x cupy-cuda13x nvidia-cuda-nvrtc nvidia-cuda-nvrtc-cu12"
_NOT_STARTED = Outcome("not run", "the step ended before it started")


@dataclass(frozen=True)
class Step:
    parts: Mapping[str, Part]
    sources: list[str]
    alone: bool = False
    """Whether a part needs the machine to itself."""


def steps(reports: Path) -> dict[str, Step]:
    judging = [*provenance.SUITE, "conformance/opconform/ports", "tools/gpu"]
    ours = [*judging, "impl/refops"]
    times = reports / "recorded/bench-cuda.json"
    return {
        "clauses": Step(suite.clauses(reports / "recorded/cuda.json"), ours),
        "starters": Step(suite.starters(), [*judging, "conformance/examples"]),
        **{tool: Step(sanitizer.parts(tool), ours) for tool in sanitizer.TOOLS},
        "bench": Step(benchmark.parts(times), timed_sources("cuda"), alone=True),
    }


def _earlier(path: Path, stamp: Mapping[str, Any]) -> dict[str, Outcome]:
    if not continues(old := earlier_report(path), stamp):
        return {}
    return {name: Outcome(**outcome) for name, outcome in old["parts"].items()}


def _entry(outcome: Outcome) -> dict[str, Any]:
    return {key: value for key, value in asdict(outcome).items() if value}


def run(name: str, step: Step, reports: Path, gpu: str, seconds: float, jobs: int) -> list[Outcome]:
    deadline, path = time.monotonic() + seconds, reports / f"recorded/gpu/{name}.json"
    stamp = provenance.stamp(step.sources, [*PACKAGES.split(), "torch", "triton"])
    stamp["hardware"]["gpu"] = gpu
    outcomes = dict.fromkeys(step.parts, _NOT_STARTED) | _earlier(path, stamp)
    # What was cut short comes last, so that a part too long for the limit holds up no other.
    waiting = [
        part for status in UNFINISHED for part in outcomes if outcomes[part].status == status
    ]
    print(f"{name}: {len(waiting)} of {len(outcomes)} parts to run, in {seconds:g} s", flush=True)

    def start(part: str) -> Outcome:
        if time.monotonic() >= deadline:
            return outcomes[part]
        return attempt(step.parts[part], Shell(reports / "gpu" / name / part, deadline, stamp))

    def record() -> None:
        # A machine on which nothing can run must not replace the report of one where it did.
        if any(outcome.status != "not run" for outcome in outcomes.values()):
            complete = not any(outcome.status in UNFINISHED for outcome in outcomes.values())
            parts = {part: _entry(outcome) for part, outcome in outcomes.items()}
            report = {"format_version": FORMAT_VERSION, **stamp, "complete": complete}
            files.write_json(path, {**report, "parts": parts})

    pool = ThreadPoolExecutor(1 if step.alone else jobs)
    try:
        running = {pool.submit(start, part): part for part in waiting}
        for done in as_completed(running):
            part = running[done]
            outcomes[part] = done.result()
            print(f"  {part}: {outcomes[part].status}", flush=True)
            record()
    finally:
        pool.shutdown(cancel_futures=True)
    _summarise(name, outcomes)
    return list(outcomes.values())


def _summarise(name: str, outcomes: Mapping[str, Outcome]) -> None:
    for part, outcome in outcomes.items():
        if outcome.status == "failed":
            print(f"FAILED {name} {part}", *filter(None, [outcome.reason]), sep=": ")
            print(*(f"  {line}\n" for line in outcome.failures), sep="", end="")
    counts = Counter(
        f"{outcome.status} ({outcome.reason})" if outcome.status in UNFINISHED else outcome.status
        for outcome in outcomes.values()
    )
    print(f"{name}: {', '.join(f'{count} {status}' for status, count in counts.items())}")
