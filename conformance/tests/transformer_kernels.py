"""Right and wrong kernels for `transformers`' own layers, which are their references.

A kernel takes its reference first, for the weights. Each works in FP32 unless it says otherwise.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import torch
from torch.nn import functional
from transformers import GemmaConfig, GPT2Config, LlamaConfig
from transformers.models.gemma import modeling_gemma as gemma
from transformers.models.gpt2 import modeling_gpt2 as gpt2
from transformers.models.llama import modeling_llama as llama

WIDTH, INNER, TOKENS, HEAD = 96, 136, 21, 16
_SIZES = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_attention_heads": 6}


@dataclass(frozen=True)
class Layer:
    name: str
    make: Callable
    """Gives the reference."""
    example: Callable
    """Takes a function such as torch.randn, and gives FP32 arguments."""
    right: dict[str, Callable]
    wrong: dict[str, Callable]

    def reference(self, dtype):
        """A norm's weights are moved off their first values, as training does."""
        torch.manual_seed(0)
        made = self.make()
        if not isinstance(made, torch.nn.Module):
            return made
        for weight in (each for each in made.parameters() if each.ndim == 1):
            weight.data += torch.randn(weight.shape) / 8
        return made.to(dtype).eval()

    def arguments(self, dtype, draw=torch.randn):
        """A mask has the dtype's most negative value, as in `transformers`."""
        return [
            x.to(dtype).nan_to_num() if x.is_floating_point() else x for x in self.example(draw)
        ]


def _rows(draw):
    return [draw(2, TOKENS, WIDTH)]


def rms_norm(m, x, plus=0.0, eps=1e-6, between=None, mean=None, outside=False):
    h = x.float()
    squares = (mean or partial(torch.mean, dim=-1, keepdim=True))(h * h)
    h = h / (squares.sqrt() + eps) if outside else h * torch.rsqrt(squares + eps)
    return (h.to(between or h.dtype).float() * (plus + m.weight.float())).to(x.dtype)


def _in_turn(terms, dtype=torch.float32):
    return functools.reduce(torch.add, terms.to(dtype).flip(-1).split(1, -1)).float() / WIDTH


def _rms_norms(plus):
    norm = partial(rms_norm, plus=plus)
    right = {
        "in FP32": norm,
        "sums from the end, one by one": partial(norm, mean=_in_turn),
    }
    wrong = {
        "eps 1e-5 for 1e-6": partial(norm, eps=1e-5),
        "eps outside the root": partial(norm, outside=True),
        "divides by D - 1": partial(norm, mean=lambda s: s.sum(-1, keepdim=True) / (WIDTH - 1)),
        "drops the last term": partial(norm, mean=lambda s: s[..., :-1].sum(-1, True) / WIDTH),
        "squares in FP16": partial(norm, mean=lambda s: s.half().float().mean(-1, keepdim=True)),
        "sums in BF16": partial(norm, mean=partial(_in_turn, dtype=torch.bfloat16)),
        "the other model's gain": partial(rms_norm, plus=1 - plus),
    }
    return right, wrong


def _two_passes(h):
    return h.mean(-1, keepdim=True), h.var(-1, correction=0, keepdim=True)


def _welford(h):
    mean = squares = torch.zeros_like(h[..., :1])
    for count, column in enumerate(h.split(1, -1), 1):
        step = column - mean
        mean = mean + step / count
        squares = squares + step * (column - mean)
    return mean, squares / h.shape[-1]


def _one_pass(h):
    return (mean := h.mean(-1, keepdim=True)), (h * h).mean(-1, keepdim=True) - mean * mean


def layer_norm(m, x, moments=_two_passes, eps=1e-5):
    mean, variance = moments(h := x.float())
    return ((h - mean) * torch.rsqrt(variance + eps) * m.weight + m.bias.float()).to(x.dtype)


def _product(x, weight):
    return x.float() @ weight.float().T


def _split(x, weight):
    parts = zip(x.split(32, -1), weight.split(32, -1), strict=True)
    return sum(_product(*part) for part in reversed([*parts]))


def _bf16_sums(x, weight):
    parts = zip(x.split(4, -1), weight.split(4, -1), strict=True)
    return sum(_product(*part).bfloat16() for part in parts).float()


def _whole_tiles(x, weight):
    count = x.shape[-1] // 32 * 32
    return _product(x[..., :count], weight[..., :count])


def gated_mlp(m, x, activation, product=_product, stored=False):
    gate, up = (product(x, each.weight) for each in (m.gate_proj, m.up_proj))
    hidden = activation(gate) * up
    return product(hidden.to(x.dtype) if stored else hidden, m.down_proj.weight).to(x.dtype)


def gpt2_mlp(m, x, activation, product=_product, stored=False):
    hidden = activation(product(x, m.c_fc.weight.T) + m.c_fc.bias)
    hidden = hidden.to(x.dtype) if stored else hidden
    return (product(hidden, m.c_proj.weight.T) + m.c_proj.bias).to(x.dtype)


def _tanh_gelu(x):
    return x * torch.sigmoid(2 * math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))


def _unsafe_gelu(x):
    power = torch.exp(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    return x / 2 * (1 + (power - 1) / (power + 1))


def _mlps(mlp, activation, others):
    kernel = partial(mlp, activation=activation)
    right = {
        "in FP32": kernel,
        "splits each sum, and stores the hidden layer": partial(
            kernel, product=_split, stored=True
        ),
    }
    wrong = {
        "drops the last partial tile": partial(kernel, product=_whole_tiles),
        "sums in BF16": partial(kernel, product=_bf16_sums),
        **{name: partial(mlp, activation=other) for name, other in others.items()},
    }
    return right, wrong


_SILUS = {
    "SiLU as x·eˣ/(1 + eˣ)": lambda x: x * x.exp() / (1 + x.exp()),
    "SiLU clamps its operand at 10": lambda x: x * torch.sigmoid(x.clamp(-10, 10)),
}
_GELUS = {
    "GELU as x·sigmoid(1.702x)": lambda x: x * torch.sigmoid(1.702 * x),
    "tanh as (e²ˣ - 1)/(e²ˣ + 1)": _unsafe_gelu,
}


def _rotary():
    tables = llama.LlamaRotaryEmbedding(LlamaConfig(**_SIZES, head_dim=HEAD))
    return lambda q, k, positions: llama.apply_rotary_pos_emb(q, k, *tables(q, positions))


def rotary(_, q, k, positions, base=1e4, angle_type=torch.float32, interleaved=False, own=False):
    positions = torch.arange(positions.shape[1]).expand(positions.shape) if own else positions
    frequencies = base ** -(torch.arange(0, HEAD, 2, dtype=torch.float64) / HEAD)
    angles = (positions[:, None, :, None] * frequencies.float()).to(angle_type).float()

    def turned(x):
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
        parts = [a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()]
        return (torch.stack(parts, -1).flatten(-2) if interleaved else torch.cat(parts, -1)).to(
            x.dtype
        )

    return turned(q), turned(k)


def _attention(function, groups):
    module = SimpleNamespace(num_key_value_groups=groups, training=False)
    return lambda: lambda q, k, v, mask: function(module, q, k, v, mask, scaling=HEAD**-0.5)[0]


def _heads(groups):
    def example(draw):
        causal = torch.full((TOKENS, TOKENS), -math.inf).triu(1)[None, None]
        return [draw(1, heads, TOKENS, HEAD) for heads in (4, 4 // groups, 4 // groups)] + [causal]

    return example


def attention(_, q, k, v, mask, tile=TOKENS, narrow=False, top=-math.inf, fault=""):
    """Flash attention, a tile of keys at a time."""
    groups = q.shape[1] // k.shape[1]
    k, v = (
        x.repeat(1, groups, 1, 1) if fault == "groups" else x.repeat_interleave(groups, 1)
        for x in (k, v)
    )
    mask = torch.full_like(mask, -math.inf).triu(1) if fault == "causal" else mask
    scores = q.float() @ k.float().mT * HEAD**-0.5 + mask
    scores = scores.clamp(max=30) if fault == "clamp" else scores
    top, total, out = torch.full_like(scores[..., :1], top), 0, 0
    for part, values in zip(scores.split(tile, -1), v.float().split(tile, -2), strict=True):
        new = top if fault == "no maximum" else torch.maximum(top, part.amax(-1, keepdim=True))
        weights, rescale = torch.exp(part - new), torch.exp(top - new)
        top, total = new, total * rescale + weights.sum(-1, keepdim=True)
        weights = weights.to(q.dtype).float() if narrow else weights
        out = out * (1 if fault == "rescale" else rescale) + weights @ values
    return (out / (total + 1e-2 * (fault == "eps"))).to(q.dtype).transpose(1, 2)


def _sdpa(_, q, k, v, mask):
    out = functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    return out.transpose(1, 2)


_ATTENTIONS = {
    "in FP32": attention,
    "online softmax, with weights in the dtype": partial(attention, tile=8, narrow=True),
    "PyTorch's fused kernel": _sdpa,
}
_WRONG_ATTENTIONS = {
    "takes no maximum": partial(attention, top=0.0, fault="no maximum"),
    "its maximum starts at 0": partial(attention, top=0.0),
    "does not rescale its output": partial(attention, tile=8, fault="rescale"),
    "clamps scores at 30": partial(attention, fault="clamp"),
    "adds 0.01 to the sum": partial(attention, fault="eps"),
    "takes any mask for a causal one": partial(attention, fault="causal"),
}

LAYERS = [
    Layer("Llama's RMSNorm", lambda: llama.LlamaRMSNorm(WIDTH), _rows, *_rms_norms(0.0)),
    Layer("Gemma's RMSNorm", lambda: gemma.GemmaRMSNorm(WIDTH), _rows, *_rms_norms(1.0)),
    Layer(
        "GPT-2's LayerNorm",
        lambda: gpt2.GPT2Block(GPT2Config(n_embd=WIDTH, n_head=6)).ln_1,
        _rows,
        {"in two passes": layer_norm, "Welford's method": partial(layer_norm, moments=_welford)},
        {
            "E[x²] - E[x]²": partial(layer_norm, moments=_one_pass),
            "eps 1e-6 for 1e-5": partial(layer_norm, eps=1e-6),
            "divides by D - 1": partial(
                layer_norm, moments=lambda h: torch.var_mean(h, -1, keepdim=True)[::-1]
            ),
        },
    ),
    Layer(
        "Llama's MLP",
        lambda: llama.LlamaMLP(LlamaConfig(**_SIZES)),
        _rows,
        *_mlps(gated_mlp, functional.silu, _SILUS),
    ),
    Layer(
        "Gemma's MLP",
        lambda: gemma.GemmaMLP(GemmaConfig(**_SIZES)),
        _rows,
        *_mlps(gated_mlp, _tanh_gelu, _GELUS),
    ),
    Layer(
        "GPT-2's MLP",
        lambda: gpt2.GPT2MLP(INNER, GPT2Config(n_embd=WIDTH, n_head=6)),
        _rows,
        *_mlps(gpt2_mlp, _tanh_gelu, _GELUS),
    ),
    Layer(
        "Llama's rotary embedding",
        _rotary,
        lambda draw: [*(draw(1, n, TOKENS, HEAD) for n in (4, 2)), torch.arange(TOKENS)[None]],
        {"in FP32": rotary},
        {
            "pairs neighbours": partial(rotary, interleaved=True),
            "base 10,100 for 10,000": partial(rotary, base=1.01e4),
            "angles in BF16": partial(rotary, angle_type=torch.bfloat16),
            "ignores the positions": partial(rotary, own=True),
        },
    ),
    Layer(
        "Llama's attention",
        _attention(llama.eager_attention_forward, 2),
        _heads(2),
        _ATTENTIONS,
        _WRONG_ATTENTIONS | {"pairs heads with the wrong keys": partial(attention, fault="groups")},
    ),
    Layer(
        "GPT-2's attention",
        _attention(gpt2.eager_attention_forward, 1),
        _heads(1),
        _ATTENTIONS,
        _WRONG_ATTENTIONS,
    ),
]
