"""The front, as a library port on CuPy arrays."""

import refops.cuda
from refops import *  # noqa: F403

TENSOR, ERROR, DEVICE = refops.TENSOR, refops.ERROR, "cuda"
self_check = refops.cuda.self_check
