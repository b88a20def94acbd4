"""A module per contender. Its `ways(cell)` names each way to run the cell."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from bench.cells import Arguments, Array
from opconform.ports.timing import Run

OURS = "refops"
CEILING = "copy"
MODULES = {
    OURS: "ours",
    "numpy": "numpy_out",
    "torch": "torch_eager",
    "torch.compile": "torch_compile",
    "onnxruntime": "onnx_graphs",
    "jax": "jax_jit",
    CEILING: "ceiling",
}
PEERS = {
    "cpu": ["numpy", "torch", "torch.compile", "onnxruntime", "jax"],
    "cuda": ["torch", "torch.compile"],
}


class Bound(NamedTuple):
    """A call that is ready to repeat, and a way to read an output of it by name."""

    run: Run
    read: Callable[[str], Array]


Ways = dict[str, Callable[[Arguments], Bound]]


def spellings(namespace: Mapping[str, Any], op: str) -> dict[str, Any]:
    """The entries named `op` or `op__how`, each under its `how`."""
    split = {name.partition("__"): value for name, value in namespace.items()}
    return {how or "direct": value for (name, _, how), value in split.items() if name == op}
