"""The memory that the suite shares with a port.

Each array has a slot to itself. Between the slots lie gaps, which a worker makes unreadable.
"""

import contextlib
import ctypes
import mmap
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from opconform.errors import MemoryShortage
from opconform.numerics.formats import FORMAT_OF, Array, Format, bits_of
from opconform.numerics.repeats import Repeated, holds, pieces
from opconform.ports.memory import Strides
from opconform.spec import Args, Call
from opconform.spec.op import MOST_ARRAYS

SLOTS = MOST_ARRAYS
GAP = 2**20
LEAD = 2**17
"""Room in a slot before its array, for a guard band and an overlapping argument."""
BAND = 1024
LEAST_SLOT = 2**26 + 2**20


def anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("opconform")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


@contextlib.contextmanager
def _claiming(nbytes: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MemoryShortage(
            f"cannot map {nbytes >> 20:,} MiB of shared memory: {error.strerror}"
        ) from None


def _file_size(slot: int) -> int:
    return SLOTS * (GAP + slot) + GAP


def map_slots(fd: int, slot: int, protect: bool = False) -> Array:
    """The file's bytes. Only pages that are touched take memory."""
    with _claiming(_file_size(slot)):
        memory = np.frombuffer(mmap.mmap(fd, _file_size(slot)), np.uint8)
    for gap in range(0, memory.size, GAP + slot) if protect else ():
        address = ctypes.c_void_p(memory.ctypes.data + gap)
        if ctypes.CDLL(None, use_errno=True).mprotect(address, ctypes.c_size_t(GAP), 0):
            raise OSError(ctypes.get_errno(), "cannot protect the guard pages")
    return memory


@dataclass(slots=True)
class Placed:
    """An array as it was before the call, and where it lies."""

    before: Array
    start: int
    view: Array
    strides: Strides = None

    @property
    def stop(self) -> int:
        return self.start + _reach(self.before, self.strides)[1]

    def changed(self) -> bool:
        return not holds(self.view, self.before)


@dataclass(slots=True)
class Region:
    """The bytes of one array, or of two that overlap, between guard bands."""

    name: str
    start: int
    stop: int
    band: bytes
    sparse: Placed | None = None
    """Its array, if that is strided. The band's bytes then fill the gaps too."""

    def filling(self) -> Array:
        return np.resize(np.frombuffer(self.band, np.uint8), self.stop - self.start)


def _reach(array: Array, strides: Strides) -> tuple[int, int]:
    """How many bytes the array takes before its first element, and from there on."""
    if strides is None:
        return 0, array.nbytes
    spans = [stride * (length - 1) for stride, length in zip(strides, array.shape, strict=True)]
    return -sum(min(span, 0) for span in spans), sum(
        max(span, 0) for span in spans
    ) + array.itemsize


@cache
def _band(fmt: Format, slot: int, written: bool) -> bytes:
    """NaNs beside an input taint what reads them. Beside an output, numbers show any update."""
    bits = np.random.default_rng(slot).integers(1, 60, BAND // fmt.size).astype(fmt.uint)
    if fmt.precision:
        bits %= 2 ** min(fmt.precision - 1, 7) - 1  # so that they stay within the significand
        nans = fmt.max_bits + 1 + (bits + 1) * fmt.has_infinity
        bits = bits + fmt.power_bits(min(12, fmt.emax - 1)) if written else nans
        bits[slot % 2 :: 2] |= fmt.sign_bit
    else:
        bits += 2
    return bits.tobytes()


class Arena:
    def __init__(self) -> None:
        self.fd, self.slot = anonymous_file(), 0
        self.memory = np.empty(0, np.uint8)

    def close(self) -> None:
        self.memory = np.empty(0, np.uint8)
        os.close(self.fd)

    def place(
        self, call: Call, args: Args, negative_strides: bool = True
    ) -> tuple[dict[str, Placed], list[Region]]:
        """Copies the arrays among `args` in, as the call's layout asks."""
        layout = call.layout
        arrays: Args = {n: a for n, a in args.items() if isinstance(a, np.ndarray | Repeated)}
        strides = {
            name: tuple(
                (stride if negative_strides else abs(stride)) * arrays[name].itemsize
                for stride in striding.strides(arrays[name].shape)
            )
            for name, striding in layout.strides.items()
        }
        reach = {name: _reach(array, strides.get(name)) for name, array in arrays.items()}
        self.reserve(max(map(sum, reach.values()), default=0))
        guest, host = layout.shared or (None, None)
        placed, regions = {}, []
        for number, (name, array) in enumerate(arrays.items()):
            if name == guest:
                continue
            slot = GAP + number * (GAP + self.slot)
            below, above = reach[name]
            start = slot + LEAD + -(-below // BAND) * BAND + layout.offsets.get(name, 0)
            if layout.edge:
                last = (slot + self.slot - above) // layout.alignment * layout.alignment
                start = slot + below if layout.edge == "start" else last
            first, stop = start - below, start + above
            if name == host and guest and layout.shift is not None:
                placed[guest] = visitor = self._write(arrays[guest], start + layout.shift)
                first, stop = min(first, visitor.start), max(stop, visitor.stop)
            written = name == host or call.op.arg[name].role != "in"
            region = Region(name, first, stop, _band(FORMAT_OF[array.dtype], number, written))
            regions.append(region)
            if name in strides:
                self.memory[first:stop] = region.filling()
                placed[name] = region.sparse = self._write(array, start, strides[name])
            else:
                placed[name] = self._write(array, start)
            if name == host and guest and layout.shift is None:
                placed[guest] = placed[name]
        if guest and call.op.arg[guest].role == "inout" and layout.shift is not None:
            self._write(arrays[guest], placed[guest].start)  # over an output's poison
        for region in regions:
            self.bytes[region.start - BAND : region.start] = region.band
            self.bytes[region.stop : region.stop + BAND] = region.band
        return placed, regions

    def trespass(self, region: Region) -> str | None:
        """Where the port wrote to a guard band, or between the elements of an array."""
        for side, start in (("before", region.start - BAND), ("past", region.stop)):
            found = self.bytes[start : start + BAND].tobytes()
            if found != region.band:
                at = np.flatnonzero(np.frombuffer(found, "u1") != np.frombuffer(region.band, "u1"))
                reach = BAND - at[0] if side == "before" else at[-1] + 1
                end = "start" if side == "before" else "end"
                return f"wrote up to {reach} bytes {side} the {end} of {region.name}"
        if array := region.sparse:
            expected, view = region.filling(), bits_of(array.view)
            offset = array.start - region.start
            np.ndarray(view.shape, view.dtype, expected, offset, array.strides)[...] = view
            if (expected != self.memory[region.start : region.stop]).any():
                return f"wrote between the elements of {region.name}"
        return None

    def _write(self, array: Array, start: int, strides: Strides = None) -> Placed:
        if array.nbytes >= GAP and not strides and hasattr(os, "posix_fallocate"):
            # A page that cannot be had is an error here, and a SIGBUS when it is first touched.
            with _claiming(array.nbytes):
                os.posix_fallocate(self.fd, start, array.nbytes)
        view: Array = np.ndarray(array.shape, array.dtype, self.memory, start, strides)
        if isinstance(array, Repeated):
            for index, piece in pieces(array):
                bits_of(view)[index] = piece
        else:
            bits_of(view)[...] = bits_of(array)
        return Placed(array, start, view, strides)

    def reserve(self, nbytes: int) -> None:
        slot = max(LEAST_SLOT, -(-(nbytes + 3 * LEAD) // GAP) * GAP)
        if slot != self.slot:
            self.slot, self.memory = 0, np.empty(0, np.uint8)
            self.bytes = self.memory.data  # there may not be room for both mappings
            with _claiming(_file_size(slot)):
                os.ftruncate(self.fd, 0)  # gives back the pages of a larger call
                os.ftruncate(self.fd, _file_size(slot))
            self.slot, self.memory = slot, map_slots(self.fd, slot)
            self.bytes = self.memory.data
