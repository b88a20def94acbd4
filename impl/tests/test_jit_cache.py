"""Where compiled code is kept, and when it is not."""

import runpy

import numba
import pytest

from refops.jit import cache


@pytest.fixture
def files_after_compiling(tmp_path, monkeypatch):
    monkeypatch.delenv("REFOPS_JIT_CACHE", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for variable in "HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    source = tmp_path / "source.py"
    source.write_text("def double(x):\n    return 2 * x\n")

    def count():
        double = runpy.run_path(str(source), run_name=__name__)["double"]
        assert cache.compile_function(double, (numba.int64,))(21) == 42
        return len(list(tmp_path.rglob("*.nbc")))

    return count


@pytest.mark.parametrize(("name", "value"), [("_SOURCES", b"edited"), ("TARGET", ("other CPU",))])
def test_code_is_reused_until_a_source_or_the_cpu_changes(
    files_after_compiling, monkeypatch, name, value
):
    assert [files_after_compiling(), files_after_compiling()] == [1, 1]
    monkeypatch.setattr(cache, name, value)
    assert files_after_compiling() == 2


def test_the_cache_can_be_turned_off(files_after_compiling, monkeypatch):
    monkeypatch.setenv("REFOPS_JIT_CACHE", "0")
    assert files_after_compiling() == 0


# A file in a folder's place keeps even root from writing there.
@pytest.mark.parametrize(("blocked", "files"), [(["__pycache__"], 1), (["__pycache__", "home"], 0)])
def test_a_read_only_install_uses_the_home_folder_or_none(
    files_after_compiling, tmp_path, blocked, files
):
    for folder in blocked:
        (tmp_path / folder).touch()
    assert files_after_compiling() == files
