"""Runs one call of a port on arrays that lie in the arena."""

import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from opconform.errors import MemoryShortage, UsageError
from opconform.importing import describe
from opconform.inputs.choices import RandomSource
from opconform.inputs.draw import Draw
from opconform.inputs.limits import Limits
from opconform.numerics.formats import FORMAT_OF, FORMATS, Array
from opconform.numerics.fp_mode import PortMode, default_mode, departures
from opconform.ops import OPS
from opconform.ports.arena import LEAST_SLOT, map_slots
from opconform.ports.c import CKernels, is_native
from opconform.ports.concurrent import Attempt, Race
from opconform.ports.declaration import Declaration
from opconform.ports.error_names import named_in
from opconform.ports.memory import Memory
from opconform.ports.messages import Message, encode_value
from opconform.ports.names import all_ops
from opconform.ports.python import PythonKernels, import_port
from opconform.ports.tensors import Tensors
from opconform.ports.timing import Run, aligned, best_turn
from opconform.spec import Args, Dtypes, Op


class Kernels(Protocol):
    """A loaded port."""

    declaration: Declaration
    memory: Memory
    tensor: Any
    """A library's tensor class, else None."""
    error: Any
    """A library's exception class, else ()."""

    def invoke(self, op: Op, dtypes: Dtypes, args: Args, through: Callable[[Run], Any]) -> None:
        """`args` holds `memory`'s arrays, floats, formats and None, in the contract's order.

        The kernel, bound to its arguments, is called by `through`.
        """


def load(source: str) -> Kernels:
    if (source.lower().endswith((".py", ".so", ".cu")) or "/" in source) and not Path(
        source
    ).is_file():
        raise UsageError("there is no such file")
    return CKernels(Path(source)) if is_native(source) else PythonKernels(import_port(source))


class Executor:
    def __init__(self, kernels: Kernels, fd: int, protect: bool = False) -> None:
        """The floating-point mode that loading has left in force becomes the port's own."""
        notes = kernels.declaration.notes
        if not kernels.declaration.ops:
            hints = notes if any(all_ops() in note for note in notes) else [*notes, all_ops()]
            raise UsageError(f"it has no op: {'; '.join(hints)}")
        if unusual := " and ".join(departures()):
            why = "as after loading a library linked with -ffast-math"
            notes = [*notes, f"Its kernels run with {unusual} on, {why}."]
        self.kernels, self.mode = kernels, PortMode()
        self.declaration = replace(kernels.declaration, notes=notes)
        # A device gets a copy of each array with its guard bands, which may lie on a guard page.
        self.fd, self.protect = fd, protect and not kernels.memory.on_device
        self._map(LEAST_SLOT)

    def _map(self, slot: int) -> None:
        self.slot, self.arena = 0, np.empty(0, np.uint8)  # there may not be room for both
        self.slot, self.arena = slot, map_slots(self.fd, slot, self.protect)

    def close(self) -> None:
        """There is no process to end."""

    @default_mode()
    def execute(self, request: Message) -> Message:
        """Never raises for what the port does: `raised` and `message` in the reply tell."""
        if request["slot"] != self.slot:
            try:
                self._map(request["slot"])
            except MemoryShortage as error:
                return {"unmapped": str(error), "restart": False}
        regions = [self.arena[start:stop] for start, stop in request["regions"]]
        attempt = partial(self._attempt, request, regions)
        reply = self._race(request, regions) if request["concurrent"] else attempt()
        return {"restart": False} | reply

    def _attempt(self, request: Message, regions: list[Array]) -> Message:
        memory = self.kernels.memory
        reply: Message = {}
        try:
            buffers = [memory.upload(region) for region in regions]
            self._call(request, _views(memory, request, buffers), reply)
            for buffer, region in zip(buffers, regions, strict=True):
                memory.download(buffer, region)
        except (Exception, SystemExit) as error:
            return self._broke(error, f"{reply['message']}; then " if "raised" in reply else "")
        return reply

    def _broke(self, error: BaseException, before: str = "") -> Message:
        """An error outside the port's own code is no refusal, whatever its class.

        A device's errors surface there, and after one every later call in the process would fail.
        """
        restart = self.kernels.memory.on_device
        return {"raised": "exception", "message": before + describe(error), "restart": restart}

    def _race(self, request: Message, regions: list[Array]) -> Message:
        memory, op = self.kernels.memory, OPS[request["op"]]
        views, passed = _views(Memory(), request, regions), request["args"]
        outputs = [views[passed[a.name][1]] for a in op.outputs if passed[a.name][0] == "array"]
        uploaded: list[tuple[Any, Array]] = []
        try:
            others = [
                self._other_call(request, tuple(dims), seed, uploaded)
                for seed, dims in enumerate(request["concurrent"])
            ]
            race = Race(partial(self._attempt, request, regions), outputs)
            reply = race.run(others, memory.own_stream, self._broke)
            for buffer, region in () if reply.get("restart") else uploaded:
                memory.download(buffer, region)  # which frees it
        except Exception as error:
            return self._broke(error)
        return reply

    def _other_call(
        self, request: Message, dims: tuple[int, ...], seed: int, uploaded: list[tuple[Any, Array]]
    ) -> Attempt:
        """A call on data of its own, which stays on the device so that its stream is kept busy."""
        memory, op = self.kernels.memory, OPS[request["op"]].following(request["conventions"])
        dtypes = tuple(FORMATS[name] for name in request["dtypes"])
        limits = Limits.parse(self.declaration.limits)
        with np.errstate(all="ignore"):
            call = Draw(
                op, dtypes, dims, RandomSource(np.random.default_rng(seed), seed), limits
            ).call()
        arrays: list[Any] = []
        args: Message = {}
        for name, value in call.args.items():
            if isinstance(value, np.ndarray):
                region = aligned((value.nbytes,), np.dtype(np.uint8))
                region.view(value.dtype)[...] = value.ravel()
                uploaded.append((buffer := memory.upload(region), region))
                args[name] = "array", len(arrays)
                arrays.append(memory.view(buffer, 0, value.shape, FORMAT_OF[value.dtype], None))
            else:
                args[name] = encode_value(value)

        def attempt() -> Message:
            reply: Message = {}
            self._call(request | {"args": args}, arrays, reply)
            return reply

        return attempt

    def _call(self, request: Message, arrays: list[Any], reply: Message) -> None:
        def through(run: Run) -> Any:
            with self.mode.applied():
                returned = run()
                if request.get("timed"):
                    reply["seconds"] = best_turn(run, self.kernels.memory.wait)
            return returned

        op, tensors = OPS[request["op"]], Tensors(self.kernels.memory, request, arrays)
        try:
            if self.kernels.tensor:
                tensors.make(self.kernels.tensor)
            dtypes = tuple(FORMATS[name] for name in request["dtypes"])
            self.kernels.invoke(op, dtypes, _arguments(request, arrays) | tensors.by_name, through)
        except (Exception, SystemExit) as error:
            reply |= self._raised(error)
            if reply["raised"] == "error":
                reply["named"] = named_in(str(error), op, self.declaration.error_names)
        self.kernels.memory.wait()  # a library may fill its new storage on any stream
        reply |= self.kernels.memory.account() | tensors.outcome()

    def _raised(self, error: BaseException) -> Message:
        if type(error).__name__ == "OutOfMemoryError" and self.kernels.memory.on_device:
            # The CUDA runtime keeps this error, and would give it to the port's next call.
            return {"raised": "exception", "message": describe(error), "restart": True}
        if isinstance(error, self.kernels.error):
            return {"raised": "error", "message": str(error)[:600]}
        kind = "unsupported" if isinstance(error, NotImplementedError) else "exception"
        return {"raised": kind, "message": describe(error)}


def _arguments(request: Message, arrays: list[Any]) -> Args:
    make: dict[str, Any] = {
        "array": arrays.__getitem__,
        "empty": lambda _: None,
        "scalar": lambda bits: struct.unpack("d", bytes.fromhex(bits))[0],
        "dtype": FORMATS.get,
    }
    return {n: make[kind](v) if kind else v for n, (kind, v) in request["args"].items()}


def _views(memory: Memory, request: Message, buffers: list[Any]) -> list[Any]:
    return [
        memory.view(buffers[region], offset, tuple(shape), FORMATS[fmt], strides and tuple(strides))
        for region, offset, shape, fmt, strides in request["arrays"]
    ]
