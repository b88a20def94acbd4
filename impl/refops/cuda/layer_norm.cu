#include "rows.cuh"

// The variance takes a pass of its own, about the mean: E[x²] − E[x]² would cancel.
template <int N, class T>
__global__ void __launch_bounds__(MAX_THREADS)
layer_norm(Index rows, Index width, const T* x, const T* gamma, const T* beta, float eps, T* y) {
  for_each_row<N>(rows, width, [&](Index row, bool, Share<N> share) {
    const Index start = row * width;
    const auto values = stored_row(share, x + start);
    const float mean = values.sum([](float x) { return x; }) / float(width);
    const float squares = values.sum([=](float x) { return (x - mean) * (x - mean); });
    const float r = inverse_rms(squares, width, eps);

    const auto normalized = [=](float x, float g, float b) { return (x - mean) * r * g + b; };
    values.for_each_tile([&](Share<N> tile, const auto& xs) {
      tile.store(y + start, normalized, xs, tile.load(gamma), tile.load(beta));
    });
  });
}
