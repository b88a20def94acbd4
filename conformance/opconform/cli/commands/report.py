"""Turn a run's JSON into one self-contained HTML page."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from opconform import files
from opconform.cli import options
from opconform.report import html
from opconform.report.results import Report


def configure(parser: ArgumentParser) -> None:
    options.add_spec(parser.add_argument)
    parser.add_argument("results", type=Path, metavar="RESULTS.json", help="from run --json")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: RESULTS.html")


def main(given: Namespace) -> int:
    report = Report.read(given.results)
    output = given.output or given.results.with_suffix(".html")
    files.write(output, html.page(report).encode(errors="backslashreplace"), files.PAGE)
    if output.is_file():  # and not a pipe, such as standard output
        print(f"Wrote {output}")
    return 0
