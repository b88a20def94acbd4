"""Run a saved failure again."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from opconform.cli import options
from opconform.errors import UsageError
from opconform.judging.display import describe_call
from opconform.judging.verdicts import Result
from opconform.judging.violations import NotJudgedError, violation_in
from opconform.ports.port import Port
from opconform.report.terminal import failure_text
from opconform.spec import call_file, label

_MOST_TRIES, _ELEMENTS = 200, 2**21
"""A race may need many tries, and small calls are cheap."""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a failure file from a run")
    options.add_port(parser.add_argument)


def main(given: Namespace) -> int:
    clause, call = call_file.load(given.file)
    tries = min(_MOST_TRIES, 1 + _ELEMENTS // (call.first.size + 1))
    with Port.open(given.port, given.timeout) as port:
        declaration = port.declaration
        if declaration.unavailable or clause.op.name not in declaration.ops:
            raise UsageError(declaration.unavailable or f"{given.port} has no {clause.op}")
        if call.misuse and declaration.kind != "library":
            raise UsageError(f"{clause.id} is for library ports, and {given.port} is not one")
        aligned = not any(at % port.limits.alignment for at in call.layout.offsets.values())
        if not (aligned and port.limits.admits(call.first.shape[call.op.width_axis])):
            raise UsageError(f"the saved input is beyond the LIMITS of {given.port}")
        violations = (violation_in(call, port.call(call)) for _ in range(tries))
        try:
            found = next(filter(None, violations), None)
        except NotJudgedError as error:
            raise UsageError(str(error)) from None
    if found is None:
        print(f"PASSED {clause.id} [{label(call.dtypes)}] on the saved input, {tries} times")
        return 0
    result = Result(clause.op.name, clause.id, [fmt.name for fmt in call.dtypes], "failed")
    result.failure = [*describe_call(call), found.message]
    print(failure_text(result, given.port))
    return 1
