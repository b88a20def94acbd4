// Reductions across the threads of a block, whose sides are powers of two and which holds whole
// warps. Each thread gets the result of its own group. Every thread of the block must make the
// call, or every lane of a warp where the groups lie within warps.
#pragma once
#include "tile.cuh"

constexpr unsigned WARP = 32;

__shared__ double exchange[MAX_THREADS];

// Combines the values of the `count` threads whose ranks in the block lie `step` apart. `result`
// starts as a value that changes nothing.
template <class C, class F>
__device__ C reduce(C value, unsigned step, unsigned count, C result, F combine) {
  const unsigned span = step * count;
  for (; step < span && step < WARP; step *= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, step));
  if (step == span) return value;

  auto& values = reinterpret_cast<C(&)[MAX_THREADS]>(exchange);
  const unsigned rank = threadIdx.y * BLOCK_X + threadIdx.x;
  const unsigned first = rank & ~(span - step);
  values[rank] = value;
  __syncthreads();
  for (unsigned offset = 0; offset < span; offset += step)
    result = combine(result, values[first + offset]);
  __syncthreads();  // The next reduction overwrites the values.
  return result;
}

template <class C>
__device__ C sum_over_threads(C value, unsigned step, unsigned count) {
  return reduce(value, step, count, C(0), [](C a, C b) { return a + b; });
}

template <class C>
__device__ C sum_over_x(C value) { return sum_over_threads(value, 1, BLOCK_X); }

template <class C>
__device__ C sum_over_y(C value) { return sum_over_threads(value, BLOCK_X, blockDim.y); }

// A NaN counts only where every value is one.
__device__ inline float max_over_x(float value) {
  return reduce(value, 1, BLOCK_X, value, [](float a, float b) { return fmaxf(a, b); });
}

// NVRTC has no INFINITY.
__device__ inline float minus_infinity() { return __uint_as_float(0xFF800000); }

// Deals items out to the grid, `per_block` at a time, and calls body(item, live) for this thread's.
// A thread left without one still makes the call, with live false, so the body may sum.
template <class F>
__device__ void for_each_item(Index items, unsigned own, Index per_block, F body) {
  for (Index first = blockIdx.x * per_block; first < items; first += gridDim.x * per_block) {
    const bool live = first + own < items;
    body(live ? first + own : 0, live);
  }
}
