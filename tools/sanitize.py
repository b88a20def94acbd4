"""Run the conformance suite on the CUDA kernels under memory checkers.

    python tools/sanitize.py [arguments of `opconform run`, such as --op cast]

The emulation runs under AddressSanitizer and UBSan, once in each warp order. `make gpu` runs
compute-sanitizer.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from refops.cuda.device import UnavailableError

FLAGS = "-g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
# Python never frees everything, and the fibers have stacks of their own.
ASAN_OPTIONS = "detect_leaks=0:detect_stack_use_after_return=0:abort_on_error=1"


def _library(name: str) -> str:
    if shutil.which("g++") is None:
        raise UnavailableError("no g++ on the PATH")
    command = ["g++", f"-print-file-name={name}"]
    path = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    if path == name:
        raise UnavailableError(f"g++ has no {name}")
    return path


def sanitized_environment() -> dict[str, str]:
    """The variables under which Python builds and can load the sanitized emulation."""
    return {
        "REFOPS_EMULATION_FLAGS": FLAGS,
        # ASan must come first, and finds the real __cxa_throw only if that is loaded with it.
        "LD_PRELOAD": f"{_library('libasan.so')} {_library('libstdc++.so')}",
        "ASAN_OPTIONS": ASAN_OPTIONS,
        "UBSAN_OPTIONS": "print_summary=1:report_error_type=1:abort_on_error=1",
    }


def _verdict(command: Sequence[str], variables: Mapping[str, str]) -> str:
    status = subprocess.run(command, env={**os.environ, **variables}).returncode
    return f"FAILED with exit status {status}" if status else "passed"


def _on_host(order: str, arguments: Sequence[str]) -> str:
    try:
        variables = {**sanitized_environment(), "REFOPS_WARP_ORDER": order}
    except UnavailableError as reason:
        return f"not run: {reason}"
    command = [
        sys.executable,
        "-m",
        "opconform",
        "run",
        "--port",
        "refops.cuda.emulated",
        *arguments,
    ]
    # The suite shows a dying port's last lines, which in ASan's report are only a legend.
    with tempfile.TemporaryDirectory() as folder:
        variables["ASAN_OPTIONS"] += f":log_path='{folder}/report'"
        verdict = _verdict(command, variables)
        for report in sorted(Path(folder).iterdir())[:1]:
            print(report.read_text(errors="replace"), flush=True)
    return verdict


def main(arguments: Sequence[str]) -> int:
    """0 if both runs passed."""
    verdicts = {order: _on_host(order, arguments) for order in ("ascending", "descending")}
    for order, verdict in verdicts.items():
        print(f"emulated, ASan and UBSan, warps {order}: {verdict}")
    return int(set(verdicts.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
