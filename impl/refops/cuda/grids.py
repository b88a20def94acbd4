"""The shapes of blocks, for the ways in which the kernels share out their work."""

from refops.cuda.device import ELEMENTS, MAX_THREADS, THREADS, Block

WARP = 32
# A block of matmul.cuh, whose tiles are WARP × WARP.
MATMUL_BLOCK = Block(WARP, THREADS // WARP)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _threads_for(items: int, each: int, most: int) -> int:
    """The least power of two of threads that covers the items at `each` a thread, up to `most`."""
    return min(1 << (ceil_div(items, each) - 1).bit_length(), most)


def row_block(width: int, each: int = ELEMENTS) -> Block:
    """Enough threads to hold a row in registers, and enough rows to fill a block."""
    x = _threads_for(width, each, MAX_THREADS)
    return Block(x, max(THREADS // x, 1))


def column_block(height: int, each: int, neighbours: int) -> Block:
    """Half a warp across neighbouring columns, where there are so many, and the rest down them."""
    x = _threads_for(neighbours, 1, WARP // 2)
    y = _threads_for(height, each, MAX_THREADS // x)
    return Block(max(x, THREADS // y), y)
