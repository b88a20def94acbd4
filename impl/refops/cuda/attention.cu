// Attention with an online softmax: a block takes 32 queries of one head through the keys, 32 at a
// time, so that no more than a tile of scores ever exists.
#include "matmul.cuh"

// The tiles of y that a block holds in registers. A wider head takes several passes over the keys.
constexpr int HELD = 4;

// Which keys a query sees, and at what score.
template <class T>
struct Scoring {
  Index queries, keys;
  const T* mask;  // may be null
  float scale;
  bool causal;

  // The query sees no key from this one on. It may be negative.
  __device__ Index end(Index query) const { return causal ? query + 1 + keys - queries : keys; }

  __device__ float score(Index query, Index key, float product) const {
    if (key >= end(query)) return minus_infinity();
    const float bias = mask ? widen(mask[query * keys + key]) : 0;
    // A masked key has no weight even if its product has overflowed.
    return bias == minus_infinity() ? bias : scale * product + bias;
  }
};

// Writes HELD tiles of y, from column `left` on, for the queries from `top` on. q and y point to
// one head, and k and v to its group.
template <class T>
__device__ void attend(const Scoring<T>& scoring, Index top, Index left, Index width, const T* q,
                       const T* k, const T* v, T* y) {
  const int rows = extent(top, scoring.queries);
  // For each query: its greatest score so far, and Σ w and Σ w·v for w = exp(score − greatest).
  // A lane's Σ w is over its own keys. The greatest starts at the least finite number, which unlike
  // −∞ can be subtracted from a masked score.
  Column greatest, totals = {}, sums[HELD] = {};
  for_own_rows(SIDE, [&](int r, int) { greatest[r] = -0x1.fffffep127f; });

  const Index end = scoring.end(top + rows - 1);
  for (Index first = 0; first < end; first += SIDE) {
    const int keys = extent(first, end);
    Column products = {};
    add_dot_products(products, q + top * width, rows, k + first * width, keys, width);

    for_own_rows(rows, [&](int r, int row) {
      const float score = scoring.score(top + row, first + threadIdx.x, products[r]);
      const float raised = fmaxf(greatest[r], max_over_x(score));
      const float weight = expf(score - raised), shrink = expf(greatest[r] - raised);
      greatest[r] = raised;
      totals[r] = totals[r] * shrink + weight;
#pragma unroll
      for (auto& tile : sums) tile[r] *= shrink;
      panel_a[row][threadIdx.x] = weight;
    });

#pragma unroll
    for (int t = 0; t < HELD; ++t) {
      const Index column = left + t * SIDE;
      if (column >= width) break;
      const int columns = extent(column, width);
      stage(panel_b, v + first * width + column, width, keys, columns);
      multiply_panels(sums[t], rows, columns, keys, [](int j) { return panel_b[j][threadIdx.x]; });
    }
  }

  for_own_rows(rows, [&](int r, int row) {
    const float total = sum_over_x(totals[r]);  // 0 only for a query that sees no key
#pragma unroll
    for (int t = 0; t < HELD; ++t) {
      const Index column = left + t * SIDE + threadIdx.x;
      if (column < width) y[(top + row) * width + column] = T(total == 0 ? 0 : sums[t][r] / total);
    }
  });
}

// To fit more blocks on a multiprocessor, the compiler would spill registers.
template <class T>
__global__ void __launch_bounds__(THREADS, 1)
attention(Index heads, Index queries, Index width, Index groups, Index keys, const T* q, const T* k,
          const T* v, const T* mask, float scale, bool causal, T* y) {
  const Scoring<T> scoring{queries, keys, mask, scale, causal};
  const Index per_head = tiles_in(queries);
  for (Index tile = blockIdx.x; tile < heads * per_head; tile += gridDim.x) {
    const Index head = tile / per_head, top = tile % per_head * SIDE;
    const Index own = head * queries * width, group = head / (heads / groups) * keys * width;
    for (Index left = 0; left < width; left += HELD * SIDE)
      attend(scoring, top, left, width, q + own, k + group, v + group, y + own);
  }
}
