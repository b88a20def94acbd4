"""Run a saved failure again."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opconform.cli import options
from opconform.cli.outcome import FAILED, PASSED
from opconform.errors import UsageError
from opconform.explain.reproduce import tries
from opconform.judging.display import describe_call, describe_earlier
from opconform.judging.failure_files import FailureFiles
from opconform.judging.verdicts import Result
from opconform.judging.violations import FATAL, NotJudgedError, Unjudged, violation_in
from opconform.ports.port import Port
from opconform.report.terminal import failure_text
from opconform.spec import Call, call_file, label
from opconform.spec.conventions import Conventions, joined, parse_options


def configure(parser: ArgumentParser) -> None:
    options.add_spec(parser.add_argument)
    parser.add_argument("file", type=Path, help="a failure file from a run")
    options.add_port(parser.add_argument)
    options.add_convention(parser.add_argument)


def main(given: Namespace) -> int:
    clause, call, earlier = call_file.load(given.file)
    with options.open_port(given) as port:
        conventions = joined(port.declaration.conventions, parse_options(given.convention))
        call, *earlier = (_following(each, conventions) for each in (call, *earlier))
        for each in (call, *earlier):
            _check_takes(port, each)
        failure = _first_failure(port, call, earlier, unjudged := Unjudged())
    if failure is None:
        if unjudged.wholly:
            raise UsageError(f"the saved call cannot be judged: {unjudged.note(unjudged.wholly)}")
        after = f", after {len(earlier)} earlier call{'s' * (len(earlier) > 1)}" * bool(earlier)
        times = f"{tries(call)} times{after}"
        print(f"PASSED {clause.id} [{label(call.dtypes)}] on the saved input, {times}")
        if unjudged.reasons:
            print("The formula gives no result for some of its elements, which were not judged.")
        if not FailureFiles(given.file.parent, given.port).owns(given.file):
            print("The file was saved for a port at another path, which may have other faults.")
        return PASSED
    result = Result.of(clause, call.dtypes, "failed")
    result.failure, result.conventions = failure, [*call.op.followed]
    print(failure_text(result, given.port, options.cuda_options(given).words()))
    return FAILED


def _following(call: Call, conventions: Conventions) -> Call:
    """What is now declared for its op replaces what the call was saved with."""
    op = call.op.following(conventions.get(call.op.name, call.op.followed))
    if any(arg.format(call.dtypes) != call.op.arg[arg.name].format(call.dtypes) for arg in op.args):
        raise UsageError(f"the saved call has other dtypes than the conventions of {op} now give")
    return replace(call, op=op)


def _check_takes(port: Port, call: Call) -> None:
    declaration = port.declaration
    if declaration.unavailable or call.op.name not in declaration.ops:
        raise UsageError(declaration.unavailable or f"{port.name} has no {call.op}")
    if call.misuse and declaration.kind != "library":
        raise UsageError(f"the saved call is for library ports, and {port.name} is not one")
    aligned = not any(at % port.limits.alignment for at in call.layout.offsets.values())
    if not (aligned and port.limits.admits(call.op, call.shape)):
        raise UsageError(f"the saved input is beyond the LIMITS of {port.name}")


def _first_failure(
    port: Port, call: Call, earlier: Sequence[Call], unjudged: Unjudged
) -> list[str] | None:
    """The earlier calls are not judged, but one that ends the process takes the state with it."""
    for each in earlier:
        if (outcome := port.call(each)).raised in FATAL:
            return [*describe_call(each), f"in this earlier {each.op}, the port {outcome.message}"]
    for passed in range(tries(call)):
        try:
            found = violation_in(call, port.call(call))
        except NotJudgedError as error:
            unjudged.add(error)
            continue
        if found:
            late = [f"It passed {passed} time{'s' * (passed > 1)} first."] * bool(passed)
            return [*describe_call(call), found.message, *describe_earlier(earlier, call), *late]
    return None
