"""The last line of a process that the runtime has stopped. runtime/faults.cpp prints it."""

import re

_FAULT = re.compile(r"^CUDA emulation (stopped at .*)", re.MULTILINE)
_LACK = re.compile(r"^CUDA emulation cannot go on at (.*): it lacks (.*)", re.MULTILINE)


def fault_in(output: str) -> str | None:
    """What the program did that a GPU would or might not survive."""
    found = _FAULT.search(output)
    return found and f"was {found[1]}"


def lack_in(output: str) -> str | None:
    """What the program needed and the emulation does not have."""
    found = _LACK.search(output)
    return found and f"{found[1]}: the emulation lacks {found[2]}"
