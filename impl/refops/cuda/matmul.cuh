// Matrix products in tiles of 32 × 32, for a block of THREADS threads with a warp along x. A lane
// has one column of a tile, and the warps take its rows in turn. The operands pass through shared
// memory as FP32. A ragged tile is not padded: what lies outside it is neither loaded nor used.
#pragma once
#include "reduce.cuh"

constexpr int SIDE = WARP, WARPS = THREADS / WARP, OWN_ROWS = SIDE / WARPS;

// The spare column puts the elements of a column, like those of a row, in 32 different banks.
using Panel = float[SIDE][SIDE + 1];
__shared__ Panel panel_a, panel_b;

// What a thread has of a tile: its column's element in each of its warp's rows.
using Column = float[OWN_ROWS];

__device__ inline Index tiles_in(Index size) { return (size + SIDE - 1) / SIDE; }

// The side of the tile that starts at `first`.
__device__ inline int extent(Index first, Index size) {
  return int(size - first < SIDE ? size - first : SIDE);
}

// Calls body(r, row) for this warp's rows below `rows`, with r the row's place in a Column.
template <class F>
__device__ void for_own_rows(int rows, F body) {
#pragma unroll
  for (int r = 0; r < OWN_ROWS; ++r) {
    const int row = r * WARPS + threadIdx.y;
    if (row >= rows) break;
    body(r, row);
  }
}

// The same in the lanes below `columns` alone.
template <class F>
__device__ void for_own_elements(int rows, int columns, F body) {
  if (int(threadIdx.x) < columns) for_own_rows(rows, body);
}

// Copies a tile of a matrix whose rows lie `stride` apart. A warp reads along a row.
template <class T>
__device__ void stage(Panel& panel, const T* corner, Index stride, int rows, int columns) {
  for_own_elements(rows, columns, [&](int, int row) {
    panel[row][threadIdx.x] = widen(corner[row * stride + threadIdx.x]);
  });
}

// sums += A·B, where A is rows × depth in panel_a, and b(k) reads this lane's column of B from
// panel_b. Every thread of the block must make the call.
template <class F>
__device__ void multiply_panels(Column& sums, int rows, int columns, int depth, F b) {
  __syncthreads();  // The panels are complete.
  if (int(threadIdx.x) < columns)
    for (int k = 0; k < depth; ++k) {
      const float factor = b(k);
      for_own_rows(rows, [&](int r, int row) { sums[r] += panel_a[row][k] * factor; });
    }
  __syncthreads();  // They may be overwritten.
}

// sums += A·Bᵀ, for a matrix A of rows × width and a matrix B of columns × width.
template <class T>
__device__ void add_dot_products(Column& sums, const T* a, int rows, const T* b, int columns,
                                 Index width) {
  for (Index first = 0; first < width; first += SIDE) {
    const int depth = extent(first, width);
    stage(panel_a, a + first, width, rows, depth);
    stage(panel_b, b + first, width, columns, depth);
    multiply_panels(sums, rows, columns, depth, [](int k) { return panel_b[threadIdx.x][k]; });
  }
}
