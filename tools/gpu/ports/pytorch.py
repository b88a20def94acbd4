"""The PyTorch example, on the GPU."""

from torch_port import *  # noqa: F403

DEVICE = "cuda"
