"""JAX under `jit`. With donation, each call hands the last one's outputs to XLA to write in."""

# mypy: allow-untyped-calls

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bench.cells import Arguments, Cell
from bench.contenders import Bound, Ways
from bench.contenders.formulas import FORMULAS, Values

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)  # Saves a hand-over between threads.


def ways(cell: Cell) -> Ways:
    inputs = [name for name in cell.arrays if name not in cell.outputs]

    def function(*arrays: jax.Array) -> list[jax.Array]:
        names = [*cell.outputs, *inputs]
        wide = {name: a.astype(jnp.float32) for name, a in zip(names, arrays, strict=True)}
        results = FORMULAS[cell.op](Values(**wide, rsqrt=jax.lax.rsqrt))
        return [new.astype(old.dtype) for new, old in zip(results, arrays, strict=False)]

    def bind(compiled: Callable[..., list[jax.Array]], arguments: Arguments) -> Bound:
        fixed = [jax.device_put(arguments[name]) for name in inputs]
        # Copied, because memory that is shared with NumPy cannot be donated.
        outputs = [jax.device_put(arguments[name]).copy() for name in cell.outputs]

        def run() -> None:
            outputs[:] = compiled(*outputs, *fixed)
            for output in outputs:
                output.block_until_ready()

        return Bound(run, lambda name: np.array(outputs[cell.outputs.index(name)]))

    donating = jax.jit(function, donate_argnums=range(len(cell.outputs)), keep_unused=True)
    return {"donated": partial(bind, donating), "allocated": partial(bind, jax.jit(function))}
