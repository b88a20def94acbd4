"""Puts what a port returned where a kernel would have written it."""

from typing import Any

import numpy as np

from opconform.numerics.arrays import to_numpy
from opconform.ports.memory import Memory
from opconform.spec import Args, Dtypes, Op


def store(op: Op, dtypes: Dtypes, returned: Any, args: Args, memory: Memory) -> None:
    """Nothing is converted or broadcast, since a wrong dtype or shape is the port's fault."""
    if not (pure := [arg for arg in op.outputs if arg.role == "out"]):
        return
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(pure):
        names = " and ".join(arg.name for arg in pure)
        raise TypeError(f"{op} returned {len(results)} results, and must return {names}")
    memory.wait()
    for arg, result in zip(pure, results, strict=True):
        if (target := args[arg.name]) is None:
            continue
        if not hasattr(result, "dtype"):
            raise TypeError(f"{op} returned {type(result).__name__} for {arg.name}, not an array")
        found, fmt, shape = to_numpy(result), arg.format(dtypes), tuple(target.shape)
        if (found.dtype, found.shape) != (fmt.dtype, shape):
            wrong, right = f"{found.dtype} {found.shape}", f"{fmt.dtype} {shape}"
            raise TypeError(f"{op} returned {wrong} for {arg.name}, not {right}")
        if found.size:
            region = np.array(found, order="C").reshape(-1).view(np.uint8)
            target[...] = memory.view(memory.upload(region), 0, shape, fmt, None)
