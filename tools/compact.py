"""JSON as it is committed: one line for each row."""

import json
from typing import Any


def _has_rows(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_rows, value.values()))
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _text(value: Any, indent: str) -> str:
    if not _has_rows(value):
        return json.dumps(value)
    inner = indent + " "
    if isinstance(value, list):
        lines, ends = [json.dumps(row) for row in value], "[]"
    else:
        lines, ends = [f"{json.dumps(k)}: {_text(v, inner)}" for k, v in value.items()], "{}"
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{ends[1]}"


def encoded(document: Any) -> bytes:
    return _text(document, "").encode() + b"\n"
