"""What the command asks of its worker."""

from dataclasses import dataclass

from opconform.api.verifying.options import Options


@dataclass(frozen=True)
class Job:
    reference: str
    kernel: str
    constants: dict[str, str]
    """Python literals, which replace the files' top-level assignments to these names."""
    dtype: str | None
    device: str | None
    evaluation_mode: bool
    options: Options
