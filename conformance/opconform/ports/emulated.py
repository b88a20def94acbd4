"""The memory of a library that was built for the CUDA emulation."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_size_t, c_uint64, c_void_p

from opconform.numerics.formats import Array
from opconform.ports.memory import Memory
from opconform.ports.messages import Message


class EmulatedMemory(Memory):
    """The arena itself. To the emulation, a call's arrays are device memory and nothing beside."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        library.cudaemu_lost_a_launch.restype = c_bool
        library.cudaemu_take_steps.restype = c_uint64
        library.cudaemu_remark.restype = library.cudaGetErrorName.restype = c_char_p

    @staticmethod
    def is_for(library: ctypes.CDLL) -> bool:
        return hasattr(library, "cudaemu_add_array")

    def name(self) -> str:
        return "emulated"

    @property
    def stream(self) -> c_void_p:
        """The calling thread's. The emulation asks only that it is not another's."""
        return c_void_p(threading.get_ident())

    def error_name(self, status: int) -> str | None:
        name: str = self.library.cudaGetErrorName(status).decode()
        return name if name.startswith("cuda") else None

    @contextlib.contextmanager
    def lent(self, arrays: dict[str, Array]) -> Iterator[None]:
        spans = {n: (c_void_p(self.address(a)), c_size_t(a.nbytes)) for n, a in arrays.items()}
        for name, span in spans.items():
            self.library.cudaemu_add_array(*span, name.encode())
        try:
            yield
        finally:
            for span in spans.values():
                self.library.cudaemu_remove_array(*span)

    def lost_a_launch(self) -> bool:
        return bool(self.library.cudaemu_lost_a_launch())

    def account(self) -> Message:
        remark = self.library.cudaemu_remark().decode(errors="replace")
        return {"remark": remark, "steps": self.library.cudaemu_take_steps()}
