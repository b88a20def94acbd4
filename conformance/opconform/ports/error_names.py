"""Which op and arguments a library's error names, in the contract's words or the port's own."""

import re
from collections.abc import Mapping

from opconform.errors import UsageError
from opconform.ops import OPS
from opconform.spec import Op

_TIMES = re.compile(r"(?<=\d )[xX](?= \d)")
"""The x of `4 x 8` is no argument."""


def _plain(word: str) -> str:
    """`dGamma` and `d_gamma` are `dgamma`."""
    return word.casefold().replace("_", "")


def _contract_names(op: Op) -> list[str]:
    return list(dict.fromkeys([op.name, *op.arg, *["dtype"] * op.own_output_type]))


def _own_names(op: Op, declared: Mapping[str, str]) -> dict[str, str]:
    return {
        name: declared.get(f"{op.name}.{name}") or declared.get(name, name)
        for name in _contract_names(op)
    }


def parse_error_names(declared: object) -> dict[str, str]:
    if not isinstance(declared, Mapping):
        raise UsageError(f'ERROR_NAMES must be a dict, such as {{"x": "input"}}, not {declared!r}')
    keys = {name for op in OPS.values() for name in _contract_names(op)}
    keys |= {f"{op.name}.{name}" for op in OPS.values() for name in _contract_names(op)[1:]}
    for key, own in declared.items():
        if key not in keys:
            raise UsageError(f"ERROR_NAMES has {key!r}, which is no op, argument or OP.ARGUMENT")
        if not (isinstance(own, str) and re.fullmatch(r"\w+", _plain(own))):
            raise UsageError(f"ERROR_NAMES gives {key} the name {own!r}, which is not one word")
    return dict(declared)


def check_distinct(op: Op, declared: Mapping[str, str]) -> None:
    """With one word for two arguments, an error could blame either."""
    taken: dict[str, str] = {}
    for name, own in _own_names(op, declared).items():
        if (first := taken.setdefault(_plain(own), name)) != name and declared:
            raise UsageError(f"by ERROR_NAMES, {first} and {name} of {op.name} are both {own!r}")


def named_in(message: str, op: Op, declared: Mapping[str, str]) -> list[str]:
    """The contract's name counts beside the port's own, unless the port gives it to another."""
    words = set(map(_plain, re.findall(r"\w+", _TIMES.sub("", message))))
    own = {name: _plain(each) for name, each in _own_names(op, declared).items()}
    others = words - {*own.values()}
    return [name for name in own if own[name] in words or _plain(name) in others]
