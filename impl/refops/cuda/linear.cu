#include "matmul.cuh"

// y = x·weightᵀ + bias, a tile of y to a block. x is m × k, weight is n × k, and bias may be null.
template <class T>
__global__ void __launch_bounds__(THREADS)
linear(Index m, Index k, Index n, const T* x, const T* weight, const T* bias, T* y) {
  const Index across = tiles_in(n);
  for (Index tile = blockIdx.x; tile < tiles_in(m) * across; tile += gridDim.x) {
    const Index top = tile / across * SIDE, left = tile % across * SIDE;
    const int rows = extent(top, m), columns = extent(left, n);
    Column sums = {};
    add_dot_products(sums, x + top * k, rows, weight + left * k, columns, k);

    const Index column = left + threadIdx.x;
    for_own_elements(rows, columns, [&](int r, int row) {
      y[(top + row) * n + column] = T(bias ? sums[r] + widen(bias[column]) : sums[r]);
    });
  }
}
