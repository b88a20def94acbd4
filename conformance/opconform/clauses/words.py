"""For a shared clause's sentence, which names the arguments of the op that it is given to."""

from collections.abc import Sequence


def listed(names: Sequence[str], conjunction: str) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} {conjunction} {last}" if others else last
