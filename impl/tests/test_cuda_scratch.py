"""Scratch memory, which the suite does not guard, and of which a small device needs little."""

import ctypes
import mmap

import numpy as np
import pytest

from refops.cuda import emulated
from refops.cuda.device import THREADS
from refops.cuda.ops import TILE


def before_an_unreadable_page(size):
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 2 * page), np.float32)
    guard = ctypes.c_void_p(memory.ctypes.data + page)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(page), 0) == 0
    scratch = memory[: page // 4][-size:]
    scratch[:] = np.nan
    return scratch


@pytest.fixture(autouse=True)
def guarded(monkeypatch):
    monkeypatch.setattr(emulated.host, "scratch", before_an_unreadable_page)


@pytest.mark.parametrize("width", [1, 5])
def test_threads_without_a_column_stay_inside_the_partial_sums(width):
    x, gamma = np.ones((300, width), np.float32), np.ones(width, np.float32)
    dgamma = np.zeros_like(gamma)
    emulated.rms_norm_backward(x, gamma, x, 0.0, np.empty_like(x), dgamma)
    assert dgamma.tolist() == [300] * width


def test_a_grid_may_leave_more_partial_sums_than_a_block_has_threads(monkeypatch):
    monkeypatch.setattr(emulated.host, "max_blocks", THREADS + 2)
    x = np.full((THREADS + 3) * TILE, 2, np.float32)
    y = np.empty_like(x)
    emulated.rms_norm_vector(x, 3.0, 0.0, 0.0, y)
    assert (y == 3).all()
