"""What the default run misses on the small emulated device: scratch memory and huge sizes."""

import ctypes
import mmap

import numpy as np
import pytest

from refops.cuda import emulated
from refops.cuda.device import THREADS, Block, Kernel
from refops.cuda.ops import TILE


def before_an_unreadable_page(size):
    room = 16 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 2 * room), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + room)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(room), 0) == 0
    scratch = memory[room - 4 * size : room].view(np.float32)
    scratch[:] = np.nan
    return scratch


@pytest.fixture(autouse=True)
def guarded_and_larger(monkeypatch):
    monkeypatch.setattr(emulated.host, "max_blocks", THREADS + 2)
    monkeypatch.setattr(emulated.host, "scratch", before_an_unreadable_page)


@pytest.mark.parametrize(("rows", "width"), [(300, 1), (300, 5), (40 * THREADS, 16)])
def test_dgamma_takes_every_partial_sum_and_reads_no_further(rows, width):
    x, gamma = np.ones((rows, width), np.float32), np.ones(width, np.float32)
    dgamma = np.zeros_like(gamma)
    emulated.rms_norm_backward(x, gamma, x, 0.0, np.empty_like(x), dgamma)
    assert dgamma.tolist() == [rows] * width


def test_a_grid_may_leave_more_partial_sums_than_a_block_has_threads():
    x = np.full((THREADS + 3) * TILE, 2, np.float32)
    y = np.empty_like(x)
    emulated.rms_norm_vector(x, 3.0, 0.0, 0.0, y)
    assert (y == 3).all()


def test_a_tile_is_whole_with_more_elements_after_it_than_32_bits_count():
    # One block of this kernel touches the first tile alone.
    x, y = np.ones(TILE, np.float32), np.zeros(TILE, np.float32)
    kernel = Kernel("rms_norm", "vector_cooperative", (4, x.dtype))
    arguments = (TILE * 2**22, x, 1.0, 0.0, 0.0, y, emulated.host.scratch(1))
    emulated.host.launch(kernel, 1, Block(THREADS), arguments, cooperative=True)
    assert (y == 2**11).all()
