"""The `opconform` command."""

import argparse
import importlib
import io
import os
import pkgutil
import signal
import sys
import traceback
from collections.abc import Sequence

from opconform.cli import commands, options
from opconform.errors import UsageError
from opconform.numerics.allocator import keep_freed_memory
from opconform.numerics.fp_mode import default_mode
from opconform.version import VERSION


def _parser(wanted: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opconform",
        description="Judges tensor kernels against a written contract.",
        epilog="Exit status: 0 passed, 1 did not pass, 2 no verdict could be given.",
    )
    parser.add_argument("--version", action="version", version=f"opconform {VERSION}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [wanted] if wanted in names else names:  # each command pays for its own imports
        module = importlib.import_module(f"{commands.__name__}.{name}")
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(subparser)
        subparser.set_defaults(main=module.main)
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    wanted = argv[0] if argv else ""
    try:
        options.resolve(given := _parser(wanted).parse_args(argv))
        return given
    except (SystemExit, UsageError) as stop:
        command = sys.modules.get(f"{commands.__name__}.{wanted}")
        if getattr(stop, "code", True) and (forget := getattr(command, "forget", None)):
            forget(argv[1:])
        raise


def main(argv: Sequence[str] | None = None) -> int:
    if own_process := argv is None:
        keep_freed_memory()
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with default_mode():
            given = _parse(argv)
            given.own_process = own_process
            code = int(given.main(given))
        sys.stdout.flush()
    except UsageError as error:
        print(f"opconform: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("\nopconform: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python flushes it again
    except Exception:  # left to Python it would exit with 1, which blames the port
        traceback.print_exc()
    else:
        return code
    return 2
