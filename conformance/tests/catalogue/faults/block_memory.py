"""Faults of memory and state in the arguments that only the transformer ops have."""

import numpy as np

from ..base import Then
from ..block import ADD_NORM, ATTENTION, LINEAR, QUANTIZE, ROPE, SILU, SOFTMAX
from ..formats import address, past_end
from .alignment import rounded_down
from .claims import as_if_dense, claiming, misread
from .kinds import Group, groups, offset, when
from .memory import spoil
from .state import cached, kept_while, previous

memory, state = groups("memory", "state")
claims = Group("claims", claiming)
GROUPS = memory, state, claims


def reads_past(role):
    def step(_, c):
        if (array := getattr(c.raw, role)) is not None:
            past_end(array, 256 // array.itemsize).copy()

    return {"store": Then(step), "crashes": True}


def at(role):
    return lambda c: (address(v := getattr(c.raw, role)), v.shape, v.dtype)


def table_kept(c):
    if c.state.get("key") != at("cos")(c):
        c.state.update(key=at("cos")(c), table=c.raw.cos.copy())
    return c.state["table"][c.positions, None]


def only_new_keys_packed(k, c):
    """Takes a k that is one key longer than the last for that one with a key appended."""
    last = c.state.get("k", k)
    if last.shape == (c.G, c.length - 1, c.D):
        k = np.concatenate([last, k[:, -1:]], 1)
    c.state["k"] = k.copy()
    return k


def same_first_row(c):
    return c.raw.w.shape, c.dtype, address(c.raw.w), c.raw.w[0].tobytes()


memory(
    "x_holds_exp",
    SOFTMAX,
    "In rows wider than 4,096, x is left holding the exponentials.",
    **when(lambda c: c.D > 4096, **spoil("x", lambda c: c.exps)),
)
memory("gate_holds_silu", SILU, "The gate is left holding SiLU.", **spoil("x", lambda c: c.silu))
memory("q_scaled_in_place", ATTENTION, "q is left scaled.", **spoil("x", lambda c: c.x * c.scale))
memory(
    "causal_written_into_mask",
    ATTENTION,
    "Causality is written into the mask.",
    **when(
        lambda c: c.raw.causal and c.raw.mask is not None,
        **spoil("mask", lambda c: np.where(c.in_sight, c.mask, -np.inf)),
    ),
)
for role, ops in (("v", ATTENTION), ("mask", ATTENTION), ("shift", LINEAR), ("positions", ROPE)):
    memory(
        f"read_past_{role}",
        ops,
        "The kernel loads 256 bytes past a later argument.",
        **reads_past(role),
    )
for role, ops in (("k", ATTENTION), ("mask", ATTENTION), ("sin", ROPE)):
    memory(
        f"{role}_alignment_assumed",
        ops,
        f"The alignment check leaves out {role}.",
        **when(
            lambda c, role=role: not offset(c.raw.x, 16) and getattr(c.raw, role) is not None,
            **{role: rounded_down(role)},
        ),
    )
memory(
    "residual_alignment_assumed",
    ADD_NORM,
    "The alignment check leaves out the residual.",
    **when(lambda c: not offset(c.raw.x, 16), old=rounded_down("side")),
)

state(
    "table_cached_by_address",
    ROPE,
    "The cosines are kept while their address and shape stay the same.",
    cos=table_kept,
)
state(
    "positions_cached_by_address",
    ROPE,
    "The positions are kept while their address and the tables' shape stay the same.",
    positions=kept_while(lambda c: (at("positions")(c), c.raw.cos.shape)),
)
state(
    "pairing_compiled_in",
    ROPE,
    "The pairing is compiled into a kernel that is cached by shape.",
    interleaved=cached(lambda c: (c.raw.x.shape, c.H, c.dtype)),
)
state(
    "keys_cached_by_address",
    ATTENTION,
    "The packed keys are kept while their address and shape stay the same.",
    k=kept_while(at("k")),
)
state(
    "only_new_keys_packed",
    ATTENTION,
    "A k that is one key longer than the last is taken to begin with it.",
    k=Then(only_new_keys_packed),
)
state(
    "scale_compiled_in",
    ATTENTION + QUANTIZE,
    "The scale is compiled into a kernel that is cached by shape.",
    scale=cached(lambda c: (c.raw.x.shape, c.dtype)),
)
state(
    "maximum_not_reset",
    SOFTMAX,
    "In rows wider than 16,384, the maximum starts from the last call's.",
    **when(lambda c: c.D > 16384, peak=Then(lambda v, c: np.fmax(v, previous(c, v)))),
)
state(
    "large_weight_cached",
    LINEAR,
    "A weight of 2¹⁶ elements or more stays packed while its address and shape stay the same.",
    **when(lambda c: c.raw.w.size >= 2**16, w=kept_while(at("w"))),
)
state(
    "weight_cached_by_first_row",
    LINEAR,
    "The weight stays packed while its address and first row stay the same.",
    w=kept_while(same_first_row),
)
state(
    "stale_bias",
    LINEAR,
    "A call with no bias uses the last one of that width.",
    shift=Then(
        lambda v, c: (
            c.state.get(c.N, v) if c.raw.shift is None else c.state.update({c.N: v.copy()}) or v
        )
    ),
)

for role, ops in (("w", LINEAR), ("v", ATTENTION)):
    claims(
        f"{role}_taken_as_dense",
        ops,
        "The last matrix's strides are ignored.",
        claims=["strided"],
        **misread(role, as_if_dense),
    )
