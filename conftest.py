from pathlib import Path

import pytest

ROOT = Path(__file__).parent
UNMEASURED = [ROOT / "impl/tests", ROOT / "tools/tests/test_bench.py"]
"""They run none of the suite's code, and tracing slows Numba's compiler down."""


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # `make old-toolkits` has no xdist, and cannot import this
        from opconform.numerics.allocator import keep_freed_memory

        keep_freed_memory()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share costly fixtures, so one worker gets them all unless they name groups."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
        if any(map(item.path.is_relative_to, UNMEASURED)):
            item.add_marker(pytest.mark.no_cover)


@pytest.fixture(autouse=True)
def no_cover_holds_for_subprocesses(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("no_cover"):
            patch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)
        yield
