"""The jobs of a run."""

from pathlib import Path

from opconform.report.results import Report
from pipeline import REPORTS, RESULTS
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
    "impl/tests/test_kernel_ports.py",
    "impl/tests/test_kernel_checks.py",
    "impl/tests/test_jit_cache.py",
    "impl/tests/test_jit_formats.py",
    "impl/tests/test_jit_math.py",
    "impl/tests/test_jit_masked.py",
    "impl/tests/test_jit_rows.py",
    "impl/tests/test_jit_pool.py",
    "impl/tests/test_jit_shortcut.py",
    "impl/tests/test_jit_learning.py",
    "impl/tests/test_jit_layouts.py",
    "impl/tests/test_cuda.py::test_each_path_of_the_vector_op",
    "impl/tests/test_cuda_loaders.py",
    "impl/tests/test_cuda_scheduler.py",
]
"""For what no clause can reach: loaders, other CPUs, and errors beyond the contract's."""
UNITS = "units"
MEASURED = {
    "scalar": ["--port", "refops.scalar"],
    "jit": ["--port", "refops.jit", "--port", "refops"],  # the front calls the same compiled code
    "cuda": ["--port", "refops.cuda.emulated"],
    UNITS: ["--tests", "-q", "-p", "no:cacheprovider", "--disable-warnings", *UNIT_TESTS],
}
LOGS = REPORTS / "logs"
SITE = [Job("site pages", ["sitegen"]), Job("site", ["mkdocs", "build", "--strict"])]


def results(name: str) -> Path:
    return RESULTS / f"{name}.json"


def reports() -> dict[str, Report]:
    return {name: Report.read(results(name)) for name in PORTS if results(name).exists()}


def part(name: str) -> Path:
    return REPORTS / "parts" / f"{name}.json"


def judge(name: str, after: str | None = None) -> Job:
    options = {"port": PORTS[name], "json": results(name), "failures": REPORTS / "failures" / name}
    given = [f"--opconform-{option}={value}" for option, value in options.items()]
    plugins = ["-p", "opconform.plugin", "-p", "no:cacheprovider"]
    return Job(f"judge {name}", ["pytest", "-q", *plugins, *given], after=after)


def measure(name: str) -> Job:
    # With one thread the pool's lines could not run, and with more the counts would differ.
    threads = {"NUMBA_NUM_THREADS": "2"}
    return Job(f"measure {name}", ["measure", part(name), *MEASURED[name]], threads)


def jobs() -> list[Job]:
    """Longest first."""
    return [
        judge("scalar"),
        measure("scalar"),
        judge("jit"),
        measure("cuda"),
        measure("jit"),
        measure(UNITS),
        judge("cuda-emulated"),
        judge("front", after="judge jit"),
        judge("cuda"),
    ]
