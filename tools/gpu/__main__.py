"""The command line."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import provenance
from gpu import steps
from gpu.parts import UNFINISHED
from opconform.cli.options import positive_integer
from opconform.ports.cuda_driver import DriverMemory

REPORTS = provenance.ROOT / "reports"


def main(argv: Sequence[str] | None = None, reports: Path = REPORTS) -> int:
    """1 if a part failed, else 2 if one did not finish."""
    known = steps.steps(reports)
    parser = argparse.ArgumentParser("gpu", description="Run the checks that need a GPU.")
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help=f"{', '.join(known)} (default: all)")
    add("--seconds", type=positive_integer, default=540, help="each step's limit (default 540)")
    jobs = min(provenance.cores(), 16)
    add("--jobs", type=positive_integer, default=jobs, help="parts at a time")
    given = parser.parse_args(argv)
    chosen = list(dict.fromkeys(given.steps or known))
    if unknown := [name for name in chosen if name not in known]:
        parser.error(f"no step {unknown[0]!r}; the steps are {', '.join(known)}")
    try:
        gpu = DriverMemory().name()
    except RuntimeError as error:
        print(*(f"{name}: not run: no GPU: {error}" for name in chosen), sep="\n")
        return 2
    statuses = {
        outcome.status
        for name in chosen
        for outcome in steps.run(name, known[name], reports, gpu, given.seconds, given.jobs)
    }
    print("Each part's log and failure files are in reports/gpu.")
    if unfinished := not statuses.isdisjoint(UNFINISHED):
        print("Run a step again to go on with the parts that did not finish.")
    return 1 if "failed" in statuses else 2 * unfinished


if __name__ == "__main__":
    sys.exit(main())
