"""Judge a kernel against its PyTorch reference, from two files in KernelBench's layout."""

import ast
import shlex
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opconform import files
from opconform.api.verify import require_torch
from opconform.api.verifying.options import Options
from opconform.cli import options
from opconform.cli.outcome import FAILED, NO_VERDICT, PASSED
from opconform.cli.verifying.job import Job
from opconform.cli.verifying.supervisor import supervised
from opconform.errors import UsageError
from opconform.ports.declaration import Declaration
from opconform.report.results import Report
from opconform.report.terminal import printable

TIMEOUT = 600.0
"""Enough for nvcc to build an extension."""
_REPEATED = {
    "--set": ("NAME=VALUE", "replace a top-level constant of the files, as in batch_size=16"),
    "--axes": ("ARG=NAME,...", "name an argument's axes, so that their sizes vary"),
    "--sizes": ("AXIS=N,...", "the sizes that a named axis may take"),
    "--range": ("ARG=LEAST,GREATEST", "the values that an argument may take"),
    "--fixed": ("ARG", "an argument or parameter that keeps the example's values"),
    "--skip": ("CLAUSE", "leave this clause out"),
    "--only": ("CLAUSE", "only this clause"),
}
_PASSED_ON = ("fixed", "skip", "only", "backward", "tf32", "depth", "seed")


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("reference", type=Path, metavar="REFERENCE", help="with Model, get_inputs, get_init_inputs")
    add("kernel", type=Path, metavar="KERNEL", help="with ModelNew")
    for flag, (metavar, help) in _REPEATED.items():
        options.add_repeated(add, flag, metavar=metavar, help=help)
    add("--dtype", choices=["fp32", "fp16", "bf16"], help="convert the models and their inputs")
    add("--device", help="where both run (default: cuda if there is a GPU, or else cpu)")
    add("--eval", action="store_true", help="put both models in evaluation mode")
    add("--backward", action="store_true", help="judge the gradients too")
    add("--tf32", action="store_true", help="let FP32 products cut their operands to TF32")
    add("--depth", type=int, metavar="N", help="the kernel's longest chain of additions")
    options.add_seed(add)
    options.add_timeout(add, TIMEOUT, "limit on loading the files, and on each call of the kernel")
    options.add_json(add)


forget = options.forget_json


def _parsed(given: Namespace, flag: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    """The values of an option that takes NAME=TEXT, by name."""
    found = {}
    for word in getattr(given, flag.removeprefix("--")):
        name, _, text = word.partition("=")
        try:
            if not (name and text):
                raise ValueError(word)
            found[name] = parse(text)
        except (ValueError, SyntaxError):
            raise UsageError(f"{flag} takes {_REPEATED[flag][0]}, not {word!r}") from None
    return found


def _job(given: Namespace) -> Job:
    chosen = Options(
        _parsed(given, "--axes", lambda text: text.split(",")),
        _parsed(given, "--sizes", lambda text: [*map(int, text.split(","))]),
        _parsed(given, "--range", lambda text: (*map(float, text.split(",")),)),
        **{name: getattr(given, name) for name in _PASSED_ON},
    )
    constants = _parsed(given, "--set", lambda text: repr(ast.literal_eval(text)))
    paths = str(given.reference), str(given.kernel)
    return Job(*paths, constants, given.dtype, given.device, given.eval, chosen)


def _command(given: Namespace, clause: str) -> str:
    """The one that runs just this clause again."""
    words = ["opconform", "verify", str(given.reference), str(given.kernel)]
    for flag in _REPEATED:
        values = [clause] if flag == "--only" else getattr(given, flag.removeprefix("--"))
        words += [word for value in values for word in (flag, value)]
    defaults = {"dtype": None, "device": None, "depth": None, "seed": 0, "timeout": TIMEOUT}
    for name, default in defaults.items():
        if (value := getattr(given, name)) != default:
            words += [f"--{name}", str(value)]
    words += [f"--{name}" for name in ("eval", "backward", "tf32") if getattr(given, name)]
    return shlex.join(words)


def main(given: Namespace) -> int:
    start = time.monotonic()
    if given.json:
        files.clear(given.json, files.RESULTS)
    job = _job(given)
    require_torch()
    found, device = supervised(job, given.timeout)
    why = [f"No verdict: {found.not_judged}"] * bool(found.not_judged)
    if given.json:
        declaration, notes = Declaration("kernel", [found.name], device), [*found.remarks(), *why]
        seconds = round(time.monotonic() - start, 2)
        report = Report(
            job.kernel, declaration, given.seed, "default", found.results, seconds, notes
        )
        report.write(given.json)
    if found.failure:
        print(found.failure, printable(f"  {_command(given, found.failed_in)}"), "", sep="\n")
    print(found, *map(printable, why), sep="\n")
    return FAILED if found.failure else NO_VERDICT if why else PASSED
