"""What a port says about itself."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Declaration:
    kind: Literal["kernel", "library", "c", "vectors"]
    ops: list[str]
    runs_on: str = "cpu"
    """`cpu`, `emulated`, or the GPU's name."""
    limits: dict[str, Any] = field(default_factory=dict)
    slow: bool = False
    unavailable: str | None = None
    """Why nothing can run here, such as a missing GPU or compiler."""
    notes: list[str] = field(default_factory=list)
    claims: list[str] = field(default_factory=list)
    arrays: str | None = None
    """What a Python port's functions get: `numpy`, `cupy` or `torch`."""
    conventions: dict[str, list[str]] = field(default_factory=dict)
    returns: bool = False
    """Whether its functions take no pure outputs, and return them."""
    error_names: dict[str, str] = field(default_factory=dict)
    """What a library's errors call an op, an argument or `OP.ARGUMENT`."""

    @property
    def emulates_source(self) -> bool:
        """Whether it is a .cu file that runs in the emulation."""
        return self.kind == "c" and self.runs_on == "emulated"
