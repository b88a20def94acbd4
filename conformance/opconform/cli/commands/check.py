"""Judge the outputs that a port made from exported vectors."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from opconform import files
from opconform.cli import options
from opconform.judging import waivers
from opconform.judging.selection import Selection
from opconform.ports.declaration import Declaration
from opconform.report import terminal
from opconform.report.results import Report
from opconform.vectors.check import Checker


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("vectors", type=Path, metavar="DIR", help="what `opconform vectors` wrote")
    parser.add_argument("outputs", type=Path, metavar="OUTPUTS", help="the folder of outputs")
    options.add_verdicts(parser.add_argument)


def main(given: Namespace) -> int:
    start, waived, name = time.monotonic(), options.waived(given), str(given.outputs)
    if given.json:
        files.check_writable(given.json)
    checker = Checker(given.vectors, given.outputs)
    manifest = checker.manifest
    progress = terminal.Progress(name, len(manifest.entries))
    for entry in manifest.entries:
        result = checker.verdict(entry)
        waivers.apply(waived, result)
        progress.add(result)
    progress.end_op()
    ops = list(dict.fromkeys(entry.op for entry in manifest.entries))
    declaration = Declaration("vectors", ops, "from vectors", manifest.limits)
    seconds = round(time.monotonic() - start, 2)
    report = Report(name, declaration, manifest.seed, manifest.profile, progress.results, seconds)
    asked = Selection(manifest.ops, manifest.dtypes, manifest.profile, manifest.seed)
    code = options.conclude(report, asked, given)
    print(terminal.summary(report))
    return code
