"""Cobertura and LCOV, which gcovr makes from a coverage file."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from opconform.errors import UsageError

NAMES = {"Cobertura": "cobertura.xml", "LCOV": "coverage.lcov"}


def available() -> bool:
    return importlib.util.find_spec("gcovr") is not None


def export(report: Path, folder: Path, root: Path) -> dict[str, str]:
    """Writes both into `folder` and gives their names. The report's paths start at `root`."""
    folder.mkdir(parents=True, exist_ok=True)
    outputs = [f"--{kind.lower()}={folder.resolve() / name}" for kind, name in NAMES.items()]
    command = [sys.executable, "-P", "-m", "gcovr", "--config=/dev/null", "--filter=.*", *outputs]
    done = subprocess.run(
        [*command, "--add-tracefile", report.resolve()], cwd=root, capture_output=True, text=True
    )
    if done.returncode:
        raise UsageError(f"gcovr cannot convert {report}: {done.stderr.strip()[-600:]}")
    return NAMES
