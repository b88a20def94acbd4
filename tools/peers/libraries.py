"""The libraries of the matrix, and how each one's port and snippets are run."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import provenance
from opconform import files
from opconform.ports import header

EXAMPLES = "conformance/examples"


class NotRunError(Exception):
    """A port or a snippet could not be built or run."""


def run(command: Sequence[str | Path], statuses: Sequence[int] = (0,)) -> str:
    """What the command printed."""
    variables = os.environ | {"OPENVINO_TELEMETRY_OPTOUT": "1"}  # or its import calls home
    try:
        done = subprocess.run(
            command, cwd=provenance.ROOT, env=variables, capture_output=True, text=True
        )
    except OSError as error:
        raise NotRunError(f"{command[0]}: {error.strerror}") from None
    if done.returncode not in statuses:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise NotRunError(next((line for line in lines if "error:" in line), lines[-1]))
    return done.stdout


@dataclass(frozen=True)
class Library:
    """One that is called from Python."""

    key: str
    """Names its report, its causes and its page."""
    name: str
    package: str
    sources: Sequence[str]
    """In EXAMPLES: its port, and any file which that imports."""
    options: Sequence[str] = ()
    """Of `opconform run`."""

    language = "python"

    @property
    def paths(self) -> list[str]:
        return [f"{EXAMPLES}/{source}" for source in self.sources]

    def version(self, folder: Path) -> str:
        if found := provenance.versions([self.package]).get(self.package):
            return found
        raise NotRunError(f"{self.package} is not installed")

    def port(self, folder: Path) -> str | Path:
        return self.paths[0]

    def output(self, snippet: str, folder: Path) -> str:
        """What a snippet prints."""
        files.write(folder / "snippet.py", snippet.encode())
        return run([sys.executable, folder / "snippet.py"]).strip()


class Ggml(Library):
    """Installed where the compiler finds it, or under $GGML_PREFIX."""

    language = "c"
    _VERSION = """#include <ggml-cpu.h>
int main(void) {  // Its kernels depend on the instruction set that it was built for.
  const char *set = ggml_cpu_has_avx512() ? " AVX-512" : ggml_cpu_has_avx2() ? " AVX2" : "";
  printf("%s%s", ggml_version(), set);
}
"""

    def _built(self, source: str | Path, target: Path, *flags: str) -> Path:
        if prefix := os.environ.get("GGML_PREFIX"):
            flags += (f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        run([*compiler, "-O2", source, *flags, "-lggml-cpu", "-lggml-base", "-lm", "-o", target])
        return target

    def version(self, folder: Path) -> str:
        return self.output(self._VERSION, folder)

    def port(self, folder: Path) -> Path:
        files.write(folder / header.FILE_NAME, header.text().encode())
        return self._built(self.paths[0], folder / "port.so", "-shared", "-fPIC", f"-I{folder}")

    def output(self, snippet: str, folder: Path) -> str:
        files.write(folder / "snippet.c", snippet.encode())
        return run([self._built(folder / "snippet.c", folder / "snippet")]).strip()


LIBRARIES = {
    library.key: library
    for library in [
        Library("torch", "PyTorch", "torch", ["torch_port.py"]),
        Library(
            "torch_compile",
            "torch.compile",
            "torch",
            ["torch_compile_port.py", "torch_port.py"],
            ["--timeout", "600"],  # A call may have to compile.
        ),
        Library("onnxruntime", "ONNX Runtime", "onnxruntime", ["onnxruntime_port.py"]),
        Library("jax", "JAX", "jax", ["jax_port.py"]),
        Library("openvino", "OpenVINO", "openvino", ["openvino_port.py"]),
        Library("mlx", "MLX", "mlx", ["mlx_port.py"]),
        Ggml("ggml", "ggml", "ggml", ["ggml_port.c"]),
    ]
}
