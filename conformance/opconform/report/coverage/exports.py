"""LCOV and Cobertura. Their paths are the report's own, so they serve on any machine."""

import importlib.util
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from opconform import files
from opconform.errors import UsageError
from opconform.report.coverage.model import Coverage, File, totals

NAMES = {"Cobertura": "cobertura.xml", "LCOV": "coverage.lcov"}


def available() -> dict[str, str]:
    """Cobertura needs gcovr."""
    return NAMES if importlib.util.find_spec("gcovr") else {"LCOV": NAMES["LCOV"]}


def export(report: Path, folder: Path, root: Path) -> dict[str, str]:
    """Writes them into `folder` and gives their names. The report's paths start at `root`."""
    names = available()
    records = (_lcov(*each) for each in Coverage.read(report).files.items())
    lcov = "".join(f"{line}\n" for record in records for line in record)
    files.write(folder / names["LCOV"], lcov.encode(errors="backslashreplace"))
    if "Cobertura" in names:
        files.write(folder / names["Cobertura"], _cobertura(report, root))
    return names


def _lcov(path: str, file: File) -> Iterator[str]:
    """gcovr's has absolute paths, and checksums that genhtml refuses."""
    yield from ("TN:", "SF:" + path.replace("\n", " "))
    functions, sums = sorted(file.functions.items()), totals([file])
    yield from (f"FN:{function.first},{function.unique_name}" for function, _ in functions)
    yield from (f"FNDA:{calls},{function.unique_name}" for function, calls in functions)
    for number, line in sorted(file.lines.items()):
        for place, count in enumerate(line.taken):
            yield f"BRDA:{number},0,{place},{count if line.count or count else '-'}"
        yield f"DA:{number},{line.count}"
    for key, ratio in ("FN", sums.functions), ("BR", sums.branches), ("L", sums.lines):
        yield from (f"{key}F:{ratio.total}", f"{key}H:{ratio.covered}")
    yield "end_of_record"


def _cobertura(report: Path, root: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "made.xml")
        options = ["--config=/dev/null", "--filter=.*", f"--cobertura={made}", "--add-tracefile"]
        command = [sys.executable, "-P", "-m", "gcovr", *options, str(report.resolve())]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        if done.returncode:
            raise UsageError(f"gcovr cannot convert {report}: {done.stderr.strip()[-600:]}")
        return re.sub(rb"<source>[^<]*</source>", b"<source>.</source>", made.read_bytes())
