"""JAX under `jit`. With donation, each call hands the last one's outputs to XLA to write in."""

# mypy: allow-untyped-calls

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.cells import PRODUCTS, Arguments, Cell
from bench.contenders import Bound, Ways
from bench.contenders.formulas import FORMULAS, Values

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)  # Saves a hand-over between threads.

FUNCTIONS = {
    "xp": jnp,
    "nn": jax.nn,
    "rsqrt": jax.lax.rsqrt,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
}
einsum = partial(jnp.einsum, preferred_element_type=jnp.float32)


def linear(v: Values) -> list[Any]:
    return [einsum("mk,nk->mn", v.x, v.weight) + v.bias]


def attention(v: Values) -> list[Any]:
    """What `jax.nn.dot_product_attention` does on a CPU, without transposing to its layout."""
    (_, queries, width), (groups, keys, _) = v.q.shape, v.k.shape
    scores = v.scale * einsum("ghqd,gkd->ghqk", v.q.reshape(groups, -1, queries, width), v.k)
    if queries > 1:
        scores = jnp.where(jnp.tri(queries, keys, keys - queries, bool), scores, -jnp.inf)
    weights = jax.nn.softmax(scores).astype(v.v.dtype)
    return [einsum("ghqk,gkd->ghqd", weights, v.v).reshape(v.q.shape)]


def ways(cell: Cell) -> Ways:
    inputs = [name for name in cell.arrays if name not in cell.outputs]
    formula = (FORMULAS | {"linear": linear, "attention": attention})[cell.op]

    def function(*arrays: jax.Array, widen: bool = True) -> list[jax.Array]:
        named = {
            name: a.astype(jnp.float32) if widen and name != "positions" else a
            for name, a in zip([*cell.outputs, *inputs], arrays, strict=True)
        }
        results = formula(Values(**named, **cell.scalars, **FUNCTIONS))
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

    donating = partial(jax.jit, donate_argnums=range(len(cell.outputs)), keep_unused=True)
    compiled = {"donated": donating(function), "allocated": jax.jit(function)}
    if cell.op in PRODUCTS and cell.dtype != "fp32":
        compiled["16-bit operands"] = donating(partial(function, widen=False))
    return {how: partial(bind, each) for how, each in compiled.items()}
