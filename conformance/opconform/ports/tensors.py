"""A library's tensors for one call, and what became of them.

A tensor may wrap the arena's array or hold a copy of it. A copy's contents are written back after
the call, so that the suite finds them where it would find a wrapped array's.
"""

import base64
from typing import Any, NamedTuple

import numpy as np

from opconform.numerics.arrays import to_numpy
from opconform.numerics.formats import Array
from opconform.ports.memory import Memory
from opconform.ports.messages import Message


class _Storage(NamedTuple):
    address: int | None
    shape: tuple[int, ...] | None
    dtype: Any


class Tensors:
    def __init__(self, memory: Memory, request: Message, arrays: list[Any]) -> None:
        self.memory, self.request, self.arrays = memory, request, arrays
        self.by_name: dict[str, Any] = {}
        self.refused: str | None = None
        """The argument of which no tensor could be made."""
        self.hidden = False
        """Whether `.array` makes a copy each time, and so does not tell where the storage lies."""
        self._before: dict[str, _Storage] = {}

    def make(self, tensor: Any) -> None:
        made: dict[int, Any] = {}  # two arguments may be the very same tensor
        for name, (kind, number) in self.request["args"].items():
            if kind == "array":
                self.refused = name
                if number not in made:
                    made[number] = tensor(self.arrays[number])
                self.by_name[name], self.refused = made[number], None
            elif kind == "empty":
                self.by_name[name] = tensor()
        for each in self.by_name.values():
            first, second = each.array, each.array
            self.hidden |= self._address(first) != self._address(second)
        self._before = {name: self._storage(each.array) for name, each in self.by_name.items()}

    def outcome(self) -> Message:
        moved, copied, away = [], False, {}
        for name, before in self._before.items():
            array, (kind, number) = self.by_name[name].array, self.request["args"][name]
            has_moved = self._storage(array) != before
            is_copy = kind == "array" and before.address != self._address(self.arrays[number])
            moved += [name] * has_moved
            copied |= is_copy
            if has_moved or kind == "empty" or (is_copy and not self._lies_alone(number)):
                away[name] = _encode(array)
            elif is_copy:
                given = self.arrays[number]
                given[...] = array.reshape(given.shape).view(given.dtype)
        facts = {"copied": copied, "storage_hidden": self.hidden, "no_tensor": self.refused}
        return {"moved": moved, "arrays": away, **facts}

    def _lies_alone(self, number: int) -> bool:
        """Whether the array shares no byte with another, and no element with itself."""
        region, *_, strides = self.request["arrays"][number]
        return not strides and [each[0] for each in self.request["arrays"]].count(region) == 1

    def _address(self, array: Any) -> int | None:
        return self.memory.address(array) if array is not None and all(array.shape) else None

    def _storage(self, array: Any) -> _Storage:
        if array is None:
            return _Storage(None, None, None)
        return _Storage(None if self.hidden else self._address(array), (*array.shape,), array.dtype)


def _encode(array: Any) -> list[Any]:
    host = to_numpy(array) if array is not None else np.empty(0)
    return [host.dtype.name, host.shape, base64.b64encode(host.tobytes()).decode()]


def decode(dtype: str, shape: list[int], data: str) -> Array:
    """A tensor that does not lie in the arena, and so travels in the reply."""
    return np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
