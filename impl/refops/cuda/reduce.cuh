// Sums across the threads of a block, whose sides are powers of two and which holds whole warps.
// Every thread of the block must make the call, and each gets the sum of its own group.
#pragma once
#include "tile.cuh"

constexpr unsigned WARP = 32;

__shared__ double exchange[MAX_THREADS];

// The sum over the `count` threads whose ranks in the block lie `step` apart.
template <class C>
__device__ C sum_over_threads(C value, unsigned step, unsigned count) {
  const unsigned span = step * count;
  for (; step < span && step < WARP; step *= 2) value += __shfl_xor_sync(~0u, value, step);
  if (step == span) return value;

  auto& values = reinterpret_cast<C(&)[MAX_THREADS]>(exchange);
  const unsigned rank = threadIdx.y * BLOCK_X + threadIdx.x;
  const unsigned first = rank & ~(span - step);
  values[rank] = value;
  __syncthreads();
  C sum = 0;
  for (unsigned offset = 0; offset < span; offset += step) sum += values[first + offset];
  __syncthreads();  // The next sum overwrites the values.
  return sum;
}

template <class C>
__device__ C sum_over_x(C value) { return sum_over_threads(value, 1, BLOCK_X); }

template <class C>
__device__ C sum_over_y(C value) { return sum_over_threads(value, BLOCK_X, blockDim.y); }

// Deals items out to the grid, `per_block` at a time, and calls body(item, live) for this thread's.
// A thread left without one still makes the call, with live false, so the body may sum.
template <class F>
__device__ void for_each_item(Index items, unsigned own, Index per_block, F body) {
  for (Index first = blockIdx.x * per_block; first < items; first += gridDim.x * per_block) {
    const bool live = first + own < items;
    body(live ? first + own : 0, live);
  }
}
