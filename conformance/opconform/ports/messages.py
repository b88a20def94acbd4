"""What passes between the suite and a worker: one line of JSON for each request and reply."""

import json
import os
from typing import Any, TypeAlias

Message: TypeAlias = dict[str, Any]


def send(fd: int, message: Message) -> None:
    data = memoryview(json.dumps(message).encode() + b"\n")
    while data:
        data = data[os.write(fd, data) :]
