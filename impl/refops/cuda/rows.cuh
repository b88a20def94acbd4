// Ops that reduce a row and then write it. BLOCK_X threads share a row, and a block takes
// blockDim.y rows at a time.
#pragma once
#include "reduce.cuh"

// Calls body(row, live, share) for each of this thread's rows. `share` is of the row's first tile,
// and is empty for a thread that has no row and only takes part in the reductions.
template <int N, class F>
__device__ void for_each_row(Index rows, Index width, F body) {
  for_each_item(rows, threadIdx.y, blockDim.y, [&](Index row, bool live) {
    body(row, live, first_share<N>(live ? width : 0));
  });
}

// A thread's part of a row that takes several passes. load(tile) gives the values of a tile. Those
// of the first stay in registers, and any further tiles are read again in each pass.
template <int N, class Load, class Values>
struct Row {
  Share<N> share;
  Load load;
  Values held;

  // Calls body(tile, values), which may overwrite that tile in the last pass.
  template <class F>
  __device__ void for_each_tile(F body) const {
    body(share, held);
    for (auto rest = share.after(1); rest.any(); rest = rest.after(1)) body(rest, load(rest));
  }

  template <class F>
  __device__ void for_each_value(F body) const {
    for_each_tile([&](Share<N> tile, const Values& values) { tile.for_each(body, values); });
  }

  // Σ term(value) over the whole row.
  template <class F>
  __device__ float sum(F term) const {
    float own = 0;
    for_each_value([&](float value) { own += term(value); });
    return sum_over_x(own);
  }
};

template <int N, class Load>
__device__ auto computed_row(Share<N> share, Load load) {
  return Row<N, Load, decltype(load(share))>{share, load, load(share)};
}

template <int N, class T>
__device__ auto stored_row(Share<N> share, const T* start) {
  return computed_row(share, [=](Share<N> tile) { return tile.load(start); });
}

template <class C>
__device__ C inverse_rms(C squares, Index count, float eps) {
  return 1 / sqrt(squares / C(count) + eps);
}
