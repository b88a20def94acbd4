"""torch.compile with Inductor, specialised to the cell's shape and scalars."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from bench.cells import Arguments, Cell
from bench.contenders import Bound, Ways, torch_eager
from bench.contenders.formulas import FORMULAS, Values
from bench.contenders.torch_eager import attend, bind_attention, to_numpy, to_torch

FUNCTIONS = {
    "xp": torch,
    "nn": functional,
    "rsqrt": torch.rsqrt,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
# linear must not be widened, and Inductor fails on add_rms_norm's formula with a KeyError.
EAGER: dict[str, Any] = {
    "linear": torch_eager.linear__linear,
    "add_rms_norm": torch_eager.add_rms_norm__rms_norm,
}
specialised = partial(torch.compile, dynamic=False, fullgraph=True)


def ways(cell: Cell) -> Ways:
    torch.compiler.reset()  # Or each call would first try the guards of earlier cells.
    if cell.op in EAGER:
        return {"inductor": partial(torch_eager.bind, cell, specialised(EAGER[cell.op]))}
    if cell.op == "attention":
        folded = cell.sizes["Lq"] < cell.sizes["Lk"]
        return {"inductor": partial(bind_attention, cell, specialised(attend), folded)}
    scalars = cell.scalars
    formula, names, outputs = FORMULAS[cell.op], tuple(cell.arrays), tuple(cell.outputs)

    @specialised
    def compiled(*tensors: torch.Tensor) -> None:
        named = dict(zip(names, tensors, strict=True))
        wide = {name: t if name == "positions" else t.float() for name, t in named.items()}
        results = formula(Values(**wide, **scalars, **FUNCTIONS))
        for name, result in zip(outputs, results, strict=True):
            named[name].copy_(result)

    def bind(arguments: Arguments) -> Bound:
        tensors = to_torch(cell, arguments)
        run = partial(compiled, *(tensors[name] for name in names))
        return Bound(run, lambda name: to_numpy(tensors[name]))

    return {"inductor": bind}
