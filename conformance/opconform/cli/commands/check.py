"""Judge the outputs that a port made from exported vectors."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from opconform.cli import options
from opconform.cli.outcome import Run
from opconform.judging import waivers
from opconform.judging.selection import Selection
from opconform.ports.declaration import Declaration
from opconform.report import terminal
from opconform.report.results import Report
from opconform.vectors.check import Checker


def configure(parser: ArgumentParser) -> None:
    options.add_spec(parser.add_argument)
    parser.add_argument("vectors", type=Path, metavar="DIR", help="what `opconform vectors` wrote")
    parser.add_argument("outputs", type=Path, metavar="OUTPUTS", help="the folder of outputs")
    options.add_verdicts(parser.add_argument)


forget = options.forget_json


def main(given: Namespace) -> int:
    run, name = Run(given), str(given.outputs)
    checker = Checker(given.vectors, given.outputs)
    manifest = checker.manifest
    progress = terminal.Progress(name, len(manifest.entries))
    for entry in manifest.entries:
        result = checker.verdict(entry)
        waivers.apply(run.waivers, result)
        progress.add(result)
    progress.end_op()
    ops = list(dict.fromkeys(entry.op for entry in manifest.entries))
    declaration = Declaration(
        "vectors", ops, "from vectors", manifest.limits, conventions=manifest.conventions
    )
    report = Report(name, declaration, manifest.seed, manifest.profile, progress.results)
    asked = Selection(manifest.ops, manifest.dtypes, manifest.profile, manifest.seed)
    code = run.conclude(report, asked)
    print(terminal.summary(report))
    return code
