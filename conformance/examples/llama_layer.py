"""One decoder layer of a small random Llama, run with nothing but refops' ops.

Each call is judged on the activations that it got, and the layer's output is compared with the
model's own. Needs PyTorch and transformers, and downloads nothing.
"""

import copy
import sys
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, LlamaConfig

import refops
from opconform import assert_conforms
from opconform.numerics.arrays import to_numpy

Array = NDArray[Any]

CONFIG = LlamaConfig(
    vocab_size=100,
    hidden_size=96,
    intermediate_size=256,
    num_hidden_layers=1,
    num_attention_heads=6,
    num_key_value_heads=2,
    max_position_embeddings=64,
    initializer_range=0.1,  # with the default, so small a layer hardly changes its input
)
POSITIONS = np.arange(40, 59)


class Ops:
    """Calls refops on bare arrays, and raises unless the result conforms."""

    def __init__(self, backend: str | None) -> None:
        self.backend = backend
        self.bound_used: dict[str, list[float]] = defaultdict(list)

    def __call__(self, op: str, conventions: tuple[str, ...] = (), **inputs: Any) -> Any:
        """Gives y, or the residual and y. No input changes, since refops gets copies in C order."""
        args = {
            name: refops.Tensor(value.copy()) if isinstance(value, np.ndarray) else value
            for name, value in inputs.items()
        }
        args.setdefault("y", refops.Tensor())
        getattr(refops, op)(**args, **dict.fromkeys(conventions, True), backend=self.backend)
        outputs = {name: args[name].array for name in ("residual", "y") if name in args}
        self.bound_used[op].append(assert_conforms(op, inputs, outputs, conventions=conventions))
        return tuple(outputs.values()) if "residual" in outputs else outputs["y"]


def decoder_layer(ops: Ops, model: Any, x: Array) -> Any:
    """x is tokens × hidden size. NumPy only moves data here."""
    layer, width = model.layers[0], CONFIG.head_dim
    attention, mlp = layer.self_attn, layer.mlp
    every_position = torch.arange(CONFIG.max_position_embeddings)[None]
    cos, sin = (  # the model repeats each angle for the two halves of a head
        to_numpy(table[0, :, : width // 2])
        for table in model.rotary_emb(torch.empty(0), every_position)
    )

    def norm(op: str, module: Any, **rows: Array) -> Any:
        gamma, eps = to_numpy(module.weight), module.variance_epsilon
        return ops(op, ("round_before_gamma",), **rows, gamma=gamma, eps=eps)

    def linear(module: Any, rows: Array) -> Any:
        return ops("linear", x=rows, weight=to_numpy(module.weight), bias=None)

    normed = norm("rms_norm_forward", layer.input_layernorm, x=x)
    q, k, v = (
        linear(module, normed).reshape(len(x), -1, width)
        for module in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    q, k = (
        ops("rope", x=heads, cos=cos, sin=sin, positions=POSITIONS, interleaved=False)
        for heads in (q, k)
    )
    q, k, v = (heads.swapaxes(0, 1) for heads in (q, k, v))
    mixed = ops("attention", q=q, k=k, v=v, mask=None, scale=attention.scaling, causal=True)
    attended = linear(attention.o_proj, mixed.swapaxes(0, 1).reshape(len(x), -1))

    x, normed = norm("add_rms_norm", layer.post_attention_layernorm, x=attended, residual=x)
    gated = ops("silu_and_mul", gate=linear(mlp.gate_proj, normed), up=linear(mlp.up_proj, normed))
    return ops("axpby_inplace", y=x, x=linear(mlp.down_proj, gated), a=1.0, b=1.0)


def random_model(dtype: torch.dtype) -> Any:
    torch.manual_seed(0)
    model = AutoModel.from_config(CONFIG, dtype=dtype).eval()
    for name, weight in model.named_parameters():
        if "layernorm" in name:
            weight.uniform_(0.5, 1.5)  # they start as ones
    return model


def own_output(model: Any, x: torch.Tensor) -> Array:
    """The layer's, before the model's last norm."""
    seen: list[torch.Tensor] = []
    with model.layers[0].register_forward_hook(lambda layer, args, output: seen.append(output)):
        model(inputs_embeds=x[None], position_ids=torch.from_numpy(POSITIONS)[None])
    return to_numpy(seen[0][0])


def distance(found: Array, right: Array) -> float:
    """The norm of the difference, as a share of the norm of `right`."""
    found, right = found.astype(np.float64), right.astype(np.float64)
    return float(np.linalg.norm(found - right) / np.linalg.norm(right))


@torch.no_grad()
def compare(dtype: torch.dtype, backend: str | None = None) -> tuple[Ops, dict[str, float]]:
    model, ops = random_model(dtype), Ops(backend)
    x = torch.randn(len(POSITIONS), CONFIG.hidden_size).to(dtype)
    ours, own = decoder_layer(ops, model, to_numpy(x)), own_output(model, x)
    in_fp64 = own_output(copy.deepcopy(model).double(), x.double())
    return ops, {
        "refops from the model": distance(ours, own),
        "refops from the model in FP64": distance(ours, in_fp64),
        "the model from itself in FP64": distance(own, in_fp64),
    }


def main(backend: str | None = None) -> None:
    for dtype in (torch.float32, torch.bfloat16):
        ops, distances = compare(dtype, backend)
        print(dtype)
        for op, shares in ops.bound_used.items():
            print(f"  {len(shares)} × {op} conforms, using up to {max(shares):.1%} of the bound")
        for label, share in distances.items():
            print(f"  distance of {label}: {share:.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
