"""torch.compile with Inductor, specialised to the cell's shape and scalars."""

from functools import partial

import torch

from bench.cells import Arguments, Cell
from bench.contenders import Bound, Ways
from bench.contenders.formulas import FORMULAS, Values
from bench.contenders.torch_eager import to_numpy, to_torch


def ways(cell: Cell) -> Ways:
    torch.compiler.reset()  # Or each call would first try the guards of earlier cells.
    formula, names, outputs = FORMULAS[cell.op], tuple(cell.arrays), tuple(cell.outputs)

    @torch.compile(dynamic=False, fullgraph=True)
    def compiled(*tensors: torch.Tensor) -> None:
        named = dict(zip(names, tensors, strict=True))
        wide = {name: tensor.float() for name, tensor in named.items()}
        results = formula(Values(**wide, rsqrt=torch.rsqrt))
        for name, result in zip(outputs, results, strict=True):
            named[name].copy_(result)

    def bind(arguments: Arguments) -> Bound:
        tensors = to_torch(cell, arguments)
        run = partial(compiled, *(tensors[name] for name in names))
        return Bound(run, lambda name: to_numpy(tensors[name]))

    return {"inductor": bind}
