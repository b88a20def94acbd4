"""The jobs of a run."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import provenance
from opconform.judging.selection import Selection
from opconform.report.results import Report
from pipeline import REPORTS, jobs, judge, reuse
from pipeline.jobs import Job

PORTS = {
    "scalar": "refops.scalar",
    "jit": "refops.jit",
    "cuda-emulated": "refops.cuda.emulated",
    "cuda": "refops.cuda",
    "front": "refops",
}
MAY_NOT_RUN = "cuda"
UNIT_TESTS = [
    "impl/tests/test_front.py",
    "impl/tests/test_front_values.py",
    "impl/tests/test_kernel_ports.py",
    "impl/tests/test_kernel_checks.py",
    "impl/tests/test_jit_cache.py",
    "impl/tests/test_jit_formats.py",
    "impl/tests/test_jit_math.py",
    "impl/tests/test_jit_masked.py",
    "impl/tests/test_jit_rows.py",
    "impl/tests/test_jit_microkernels.py",
    "impl/tests/test_jit_pool.py",
    "impl/tests/test_jit_shortcut.py",
    "impl/tests/test_jit_learning.py",
    "impl/tests/test_jit_layouts.py",
    "impl/tests/test_cuda.py::test_each_path_of_the_vector_op",
    "impl/tests/test_cuda_cache_folder.py",
    "impl/tests/test_cuda_loaders.py",
]
"""For what no clause can reach: loaders, other CPUs, and errors beyond the contract's."""
UNITS = "units"
MEASURED = {
    UNITS: ["--tests", "-q", "-p", "no:cacheprovider", "--disable-warnings", *UNIT_TESTS],
    "jit": ["--port", "refops.jit", "--port", "refops"],  # the front calls the same compiled code
    "cuda": ["--port", "refops.cuda.emulated"],
    "scalar": ["--port", "refops.scalar"],
}
"""Longest first."""
SITE = [Job("site pages", ["sitegen"]), Job("site", ["mkdocs", "build", "--strict"])]
_MOST_JUDGES = 8
"""Each holds every port in memory."""


@dataclass(frozen=True)
class Run:
    folder: Path
    ops: Sequence[str] = ()

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def failures(self) -> Path:
        return self.folder / "failures"

    def results(self, name: str) -> Path:
        return self.folder / "results" / f"{name}.json"

    def part(self, name: str) -> Path:
        return self.folder / "parts" / f"{name}.json"

    def measure(self, name: str) -> Job:
        # The user's settings would change which lines run. Where compiled code is kept does not.
        unset = [each for each in os.environ if each.startswith(reuse.SETTINGS)]
        variables: dict[str, str | None] = {v: None for v in unset if v != "REFOPS_CACHE_DIR"}
        # With one thread the pool's lines could not run, and with more the counts would differ.
        variables["NUMBA_NUM_THREADS"] = "2"
        ops = [f"--op={op}" for op in self.ops]
        return Job(
            f"measure {name}", ["measure", self.part(name), *ops, *MEASURED[name]], variables
        )

    def perform(
        self, judged: Sequence[str], measured: Sequence[str]
    ) -> tuple[list[Job], dict[str, Report]]:
        """Writes the results of the judged ports, and the parts of the coverage."""
        shares, chosen, cores = self.folder / "shares", Selection(self.ops), provenance.cores()
        for folder in (shares, self.logs):
            shutil.rmtree(folder, ignore_errors=True)
        given = [f"{name}={PORTS[name]}" for name in judged] + [f"--op={op}" for op in self.ops]
        judges = min(cores, _MOST_JUDGES, len(judge.shares(chosen))) if judged else 0
        # The judges come last, since they divide among them whatever work is left.
        work = [self.measure(name) for name in measured] + [
            Job(f"judge {number + 1}", ["pipeline.judge", shares, self.failures, *given])
            for number in range(judges)
        ]
        logs = self.logs.relative_to(provenance.ROOT)
        print(f"{len(work)} jobs on {cores} cores, with logs in {logs}", flush=True)
        jobs.run(work, self.logs, cores)
        reports = {name: each for name in judged if (each := judge.gathered(shares, name, chosen))}
        for name, report in reports.items():
            report.write(self.results(name))
        shutil.rmtree(shares, ignore_errors=True)
        return work, reports


WHOLE = Run(REPORTS)
results = WHOLE.results


def reports() -> dict[str, Report]:
    return {name: Report.read(results(name)) for name in PORTS if results(name).exists()}
