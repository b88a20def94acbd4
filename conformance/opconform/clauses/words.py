"""Names and numbers as the spec's sentences write them."""

from collections.abc import Sequence

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def superscript(exponent: int) -> str:
    return str(exponent).translate(_SUPERSCRIPTS)


def power_of_two(exponent: int) -> str:
    return "2" + superscript(exponent) if exponent else "1"


def listed(names: Sequence[str], conjunction: str) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} {conjunction} {last}" if others else last
