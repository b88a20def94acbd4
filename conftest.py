import gc
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent
UNMEASURED = [ROOT / "impl/tests", ROOT / "tools/tests/test_bench.py"]
"""They run none of the suite's code, and tracing slows Numba's compiler down."""


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """pytest-cov measures each worker itself. As a subprocess it would get a second tracer, which
    `no_cover` does not pause."""
    os.environ.pop("COVERAGE_PROCESS_CONFIG", None)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the other cores have workers of their own


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # `make old-toolkits` has no xdist, and cannot import this
        from opconform.numerics.allocator import keep_freed_memory

        keep_freed_memory()
        # Nor does `no_cover` pause the tracer that starts before pytest-cov knows it is a worker.
        if early := getattr(config.pluginmanager.getplugin("_cov"), "cov_controller", None):
            early.pause()


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """The tests and their imports last as long as a worker, so no collector need scan them."""
    if not hasattr(session.config, "workerinput"):
        return (yield)
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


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
