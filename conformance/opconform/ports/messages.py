"""What passes between the suite and a worker: one line of JSON for each request and reply."""

import json
import os
import struct
from typing import Any, TypeAlias

from opconform.numerics.formats import Format

Message: TypeAlias = dict[str, Any]


def encode_value(value: Any) -> tuple[str | None, Any]:
    """The kind and the JSON of an argument that is not an array."""
    if isinstance(value, float):  # JSON would lose a NaN's sign
        return "scalar", struct.pack("d", value).hex()
    return ("dtype", value.name) if isinstance(value, Format) else (None, value)


def send(fd: int, message: Message) -> None:
    data = memoryview(json.dumps(message).encode() + b"\n")
    while data:
        data = data[os.write(fd, data) :]
