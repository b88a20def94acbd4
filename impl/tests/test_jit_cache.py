"""Where compiled code is kept, and when it is not."""

import errno
import runpy

import numba
import pytest
from numba.core import caching

from refops.jit import cache


@pytest.fixture
def files_after_compiling(tmp_path, monkeypatch):
    monkeypatch.delenv("REFOPS_JIT_CACHE", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for variable in "HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    source = tmp_path / "source.py"
    source.write_text("def double(x):\n    return 2 * x\n")

    def count(c_function=False):
        double = runpy.run_path(str(source), run_name=__name__)["double"]
        compiled = cache.compile_function(double, numba.int64(numba.int64), c_function)
        assert (compiled.ctypes if c_function else compiled)(21) == 42
        return len(list(tmp_path.rglob("*.nbc")))

    return count


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (cache, "_SOURCES", b"edited"),
        (cache, "TARGET", ("other CPU",)),
        (numba.config, "OPT", type(numba.config.OPT)(1)),
    ],
)
def test_code_is_reused_until_a_source_the_cpu_or_the_optimisation_level_changes(
    files_after_compiling, monkeypatch, module, name, value
):
    assert [files_after_compiling(), files_after_compiling()] == [1, 1]
    monkeypatch.setattr(module, name, value)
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


def with_other_code(data):
    """Still a pickle, but its object file is spoilt."""
    code = data.index(b"\x7fELF") + 64
    return data[:code] + b"\xcc" * 64 + data[code + 64 :]


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
}


@pytest.mark.parametrize("c_function", [False, True])
@pytest.mark.parametrize(
    ("suffix", "damage"),
    [*((suffix, way) for suffix in ("nbi", "nbc") for way in DAMAGE), ("nbc", "other code")],
)
def test_a_damaged_file_is_replaced(
    files_after_compiling, tmp_path, monkeypatch, suffix, damage, c_function
):
    files_after_compiling(c_function)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    damaged = DAMAGE.get(damage, with_other_code)(file.read_bytes())
    file.write_bytes(damaged)
    assert files_after_compiling(c_function) == 1
    assert file.read_bytes() != damaged
    monkeypatch.delattr(numba.core.compiler, "compile_extra")  # so it must come from the cache
    assert files_after_compiling(c_function) == 1


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
def test_a_folder_that_takes_no_more_files(
    files_after_compiling, tmp_path, monkeypatch, code, damaged
):
    def open_to_read(path, mode):
        if "w" in mode:
            raise OSError(code, "cannot write")
        return open(path, mode)  # noqa: PTH123

    if damaged:
        files_after_compiling()
        next(tmp_path.rglob("*.nbi")).write_bytes(b"\x80")
    monkeypatch.setattr(caching, "open", open_to_read, raising=False)
    assert files_after_compiling() == damaged
    assert files_after_compiling(c_function=True) == damaged
