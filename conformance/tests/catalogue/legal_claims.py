"""Ports that make both claims and keep them."""

import threading
from functools import partial

import numpy as np

from .base import ALL, BACKWARD, FORWARD, MUL, Then, using
from .faults.claims import claiming, in_scratch
from .legal import Legal

BOTH = ["strided", "concurrent"]
LOCK = threading.Lock()


def locked(c):
    with LOCK:
        return c.with_only(x=in_scratch(lambda c: None)).store


def shuffled_sum(v, axis):
    order = np.random.default_rng().permutation(v.shape[axis])
    return v.take(order, axis).sum(axis, keepdims=True)


CLAIMING = [
    Legal(
        "claims_with_own_scratch",
        "It follows any strides, and each thread has its own scratch.",
        partial(claiming, ALL, BOTH, x=in_scratch(lambda c: threading.get_ident())),
    ),
    Legal(
        "claims_with_a_lock",
        "Threads share scratch, and take turns with it.",
        partial(claiming, MUL + FORWARD, BOTH, store=locked),
    ),
    Legal(
        "claims_with_changing_sums",
        "It makes its input dense, and sums in another order on each call.",
        partial(
            claiming,
            FORWARD + BACKWARD,
            BOTH,
            x=Then(lambda v, c: np.ascontiguousarray(v)),
            sum=using(shuffled_sum),
        ),
    ),
]
