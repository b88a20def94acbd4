"""The PTX that Triton makes of the starter. `make old-toolkits` runs this with the oldest."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

triton = pytest.importorskip("triton")
STARTER = Path(__file__).parents[1] / "examples/triton_port.py"


@pytest.fixture
def ptx(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=object))
    starter = runpy.run_path(str(STARTER))

    def compiled(name, types, **constants):
        kernel = starter[name]
        signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
        source = triton.compiler.ASTSource(kernel, signature, constants)
        target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
        return triton.compile(source, target).asm["ptx"]

    return compiled


@pytest.mark.parametrize("pointer", ["*fp32", "*fp16", "*bf16"])
def test_nothing_is_flushed_or_approximated(ptx, pointer):
    matrix = [pointer, pointer, "fp32", pointer]
    for code in (
        ptx("div_kernel", [pointer, pointer, "i64"]),
        ptx("rms_norm_kernel", [*matrix, "i64", "i64"], ROWS=4, COLUMNS=1024),
        # A launch turns an argument of 1 into a constant.
        ptx("rms_norm_kernel", [*matrix, "i64"], width=1, ROWS=128, COLUMNS=1),
    ):
        assert re.search(r"(div|sqrt)\.rn\.", code)
        assert re.findall(r"\S*(?:\.ftz|\.approx|div\.full)\S*", code) == []
