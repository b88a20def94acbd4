"""A port as the clauses see it: give it a call, and learn what happened."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from opconform.errors import MemoryShortage, UsageError
from opconform.inputs.limits import Limits
from opconform.numerics.formats import FORMAT_OF, Array
from opconform.numerics.fp_mode import restored_mode
from opconform.ports.arena import BAND, Arena, Placed, Region
from opconform.ports.cuda_source import CudaOptions, build, is_cuda_source
from opconform.ports.executor import Executor
from opconform.ports.isolated import Isolated
from opconform.ports.messages import Message, encode_value
from opconform.ports.python import PythonKernels
from opconform.ports.tensors import decode
from opconform.spec import Args, Call

TIMEOUT = 30.0
"""Seconds for one call, or for each million elements of a larger one."""
_DEVICE_ALIGNMENT = 256
_OF_A_LIBRARY = ("moved", "named", "copied", "storage_hidden", "no_tensor")


@dataclass(frozen=True)
class Outcome:
    outputs: dict[str, Array]
    """Views of the arena, good until the next call."""
    raised: Literal["unsupported", "error", "exception", "crash", "hang", "flood"] | None = None
    """`error` is a library's own error type."""
    message: str = ""
    trespass: str | None = None
    """A write outside the arrays."""
    changed: list[str] = field(default_factory=list)
    """The inputs, and after a library's error the outputs too, whose contents changed."""
    moved: list[str] = field(default_factory=list)
    """A library's tensors whose storage, shape or dtype changed."""
    named: list[str] = field(default_factory=list)
    """The op and the arguments that a library's error names."""
    copied: bool = False
    """Whether a library's tensor held a copy of its array."""
    storage_hidden: bool = False
    """Whether its tensors do not tell where their storage lies."""
    no_tensor: str | None = None
    """The argument of which it could make no tensor."""
    remark: str = ""
    """What the emulation saw that was legal, yet may explain a wrong result."""
    steps: int = 0
    """The emulation's work."""


class NotTimed(Exception):
    """The port raised, crashed or hung while it was timed."""


class Port:
    def __init__(self, name: str, connect: Callable[[int], Executor | Isolated]) -> None:
        self.name, self.arena, self._files = name, Arena(), contextlib.ExitStack()
        self.options: list[str] = []
        """Those that a command needs, beside its name, to open it again."""
        try:
            self.arena.reserve(0)
            self.executor = connect(self.arena.fd)
        except BaseException:
            self.arena.close()
            raise
        self.declaration = self.executor.declaration
        self.limits = Limits.parse(self.declaration.limits)

    @classmethod
    def open(cls, source: str, timeout: float = TIMEOUT, cuda: CudaOptions = CudaOptions()) -> Self:
        """A Python file, a module, a shared library or a .cu file, in a process of its own."""
        if not hasattr(os, "killpg"):
            raise UsageError(
                "running a port needs Linux or macOS, or WSL on Windows;"
                " `opconform vectors`, `opconform check` and assert_conforms work here"
            )
        if not is_cuda_source(source):
            if cuda.words() and not source.lower().endswith(".cu"):
                raise UsageError(f"{cuda.words()[0]} is for a .cu file, and {source} is not one")
            return cls(source, lambda arena: Isolated(source, arena, timeout))
        with contextlib.ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="opconform-")))
            library = str(build(Path(source), cuda, scratch))
            port = cls(source, lambda arena: Isolated(library, arena, timeout, source))
            port._files, port.options = stack.pop_all(), cuda.words()
        return port

    @classmethod
    def in_process(cls, module: Any, name: str = "port") -> Self:
        """For a Python port that is known not to crash. Reads outside the arrays go unseen.

        Its kernels run in the caller's present floating-point mode, which its import may have set.
        """
        with restored_mode():
            return cls(name, lambda arena: Executor(PythonKernels(module), arena))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            self.executor.close()
        finally:
            self.arena.close()
            self._files.close()

    @property
    def restartable(self) -> bool:
        return isinstance(self.executor, Isolated)

    def restart(self) -> None:
        """The next call finds the port in a fresh process. It must be `restartable`."""
        assert isinstance(self.executor, Isolated)
        self.executor.restart()

    def call(self, call: Call) -> Outcome:
        for claim, needed in (
            ("strided", call.layout.strides),
            ("concurrent", call.layout.concurrent),
        ):
            if needed and claim not in self.declaration.claims:
                raise UsageError(
                    f"the call is for a port that claims {claim}; {self.name} does not"
                )
        call = call.expanded()
        args = call.args | call.misuse.passed if call.misuse else call.args
        placed, regions = self.arena.place(call, args, self.declaration.arrays != "torch")
        reply = self.executor.execute(self._request(call, args, placed, regions))
        if "unmapped" in reply:
            raise MemoryShortage(f"the port's process {reply['unmapped']}")
        away = {name: decode(*array) for name, array in reply.get("arrays", {}).items()}
        after = {name: array.view for name, array in placed.items()} | away
        after |= {name: after[name].copy() for name in call.layout.strides}  # dense, for the oracle
        outputs = {arg.name: after[arg.name] for arg in call.op.outputs if arg.name in after}
        shared = call.layout.shared or ()
        watched = [
            name
            for name in placed
            if (call.op.arg[name].role == "in" and name not in shared)
            or reply.get("raised") == "error"
        ]
        return Outcome(
            outputs,
            reply.get("raised"),
            reply.get("message", ""),
            next(filter(None, map(self.arena.trespass, regions)), None),
            [name for name in watched if placed[name].changed()],
            **{key: reply[key] for key in (*_OF_A_LIBRARY, "remark", "steps") if key in reply},
        )

    def time(self, call: Call) -> float:
        """The seconds that the port takes for one of many such calls, which are not judged."""
        request = self._request(call, call.args, *self.arena.place(call, call.args))
        reply = self.executor.execute(request | {"timed": True})
        if "raised" in reply:
            raise NotTimed(f"while it was timed: {reply['message']}")
        return float(reply["seconds"])

    def _request(
        self, call: Call, args: Args, placed: dict[str, Placed], regions: list[Region]
    ) -> Message:
        # A copy of a region on a device must have the alignment that it has here.
        spans = [
            ((r.start - BAND) // _DEVICE_ALIGNMENT * _DEVICE_ALIGNMENT, r.stop + BAND)
            for r in regions
        ]
        distinct = list({id(array): array for array in placed.values()}.values())
        number = {id(array): index for index, array in enumerate(distinct)}

        def locate(array: Placed) -> list[Any]:
            region = next(i for i, (start, stop) in enumerate(spans) if start <= array.start < stop)
            fmt = FORMAT_OF[array.before.dtype]
            return [
                region,
                array.start - spans[region][0],
                array.before.shape,
                fmt.name,
                array.strides,
            ]

        def encode(name: str, value: Any) -> tuple[str | None, Any]:
            if name in placed:
                return "array", number[id(placed[name])]
            return (
                ("empty", None) if value is None and call[name] is not None else encode_value(value)
            )

        return {
            "op": call.op.name,
            "conventions": call.op.followed,
            "dtypes": [fmt.name for fmt in call.dtypes],
            "cost": call.op.cost(call.sizes),
            "concurrent": call.layout.concurrent,
            "slot": self.arena.slot,
            "regions": spans,
            "arrays": [locate(array) for array in distinct],
            "args": {name: encode(name, value) for name, value in args.items()},
        }
