"""Print opconform.h, the header behind which a C or CUDA port is built."""

import sys
from argparse import ArgumentParser, Namespace

from opconform.cli import options
from opconform.ports import header


def configure(parser: ArgumentParser) -> None:
    options.add_spec(parser.add_argument)
    parser.epilog = f"Save it with: opconform header > {header.FILE_NAME}"


def main(given: Namespace) -> int:
    sys.stdout.write(header.text())
    return 0
