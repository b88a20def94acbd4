"""Judges two RMSNorms on a real model's activations: ours, and T5's own layer.

Needs PyTorch and transformers, and downloads google-t5/t5-small (240 MB) unless it is given a
folder that holds a T5 model.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoTokenizer, T5ForConditionalGeneration
from transformers.models.t5.modeling_t5 import T5LayerNorm

import refops
from opconform import assert_conforms
from opconform.numerics.arrays import to_numpy

SENTENCES = [
    "translate English to German: The kernel passed every clause but one.",
    "summarize: A tolerance that suits short rows is wrong for long ones, and the reverse.",
    "translate English to French: Round once, at the end.",
]


def capture(name: str, dtype: torch.dtype) -> list[tuple[Any, torch.Tensor]]:
    """Each RMSNorm layer of the model, with the input that it got."""
    model = T5ForConditionalGeneration.from_pretrained(name, dtype=dtype)
    batch = AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    seen: list[tuple[Any, torch.Tensor]] = []
    for layer in model.modules():
        if isinstance(layer, T5LayerNorm):
            layer.register_forward_pre_hook(lambda layer, args: seen.append((layer, args[0])))
    model(**batch, labels=batch.input_ids)
    return seen


def ours(backend: Any) -> Callable[[Any, torch.Tensor], Any]:
    def normalise(layer: Any, x: torch.Tensor) -> Any:
        rows, gamma = (refops.Tensor(to_numpy(each)) for each in (x, layer.weight))
        y = refops.Tensor()
        refops.rms_norm_forward(rows, gamma, layer.variance_epsilon, y, backend=backend)
        return y.array

    return normalise


KERNELS = {
    "refops scalar": ours("scalar"),
    "refops jit": ours("jit"),
    "T5LayerNorm": lambda layer, x: layer.forward(x),
}


@torch.no_grad()
def main(name: str = "google-t5/t5-small") -> None:
    for dtype in (torch.float32, torch.bfloat16):
        seen = capture(name, dtype)
        print(f"{dtype}: the largest activation is {max(x.abs().max() for _, x in seen):.0f}")
        for label, kernel in KERNELS.items():
            shares, differences = [], []
            for layer, x in seen:
                inputs = x, layer.weight, layer.variance_epsilon
                try:
                    shares.append(assert_conforms("rms_norm_forward", inputs, kernel(layer, x)))
                except AssertionError as error:
                    differences.append(str(error))
            used = f", using up to {max(shares):.1%} of the bound" if shares else ""
            print(f"  {label}: {len(shares)} of {len(seen)} layers conform{used}")
            for line in differences[0].splitlines() if differences else ():
                print(f"    {line}")


if __name__ == "__main__":
    main(*sys.argv[1:])
