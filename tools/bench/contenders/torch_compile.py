"""torch.compile with Inductor, specialised to the cell's shape and scalars."""

from functools import partial

import torch
from torch.nn import functional

from bench.cells import Arguments, Cell
from bench.contenders import Bound, Ways
from bench.contenders.formulas import FORMULAS, Values
from bench.contenders.torch_eager import attend, bind_attention, linear__linear, to_numpy, to_torch
from bench.contenders.torch_eager import bind as bind_function

FUNCTIONS = {
    "xp": torch,
    "nn": functional,
    "rsqrt": torch.rsqrt,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
specialised = partial(torch.compile, dynamic=False, fullgraph=True)


def ways(cell: Cell) -> Ways:
    torch.compiler.reset()  # Or each call would first try the guards of earlier cells.
    if cell.op == "linear":
        return {"inductor": partial(bind_function, cell, specialised(linear__linear))}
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
