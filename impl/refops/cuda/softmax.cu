#include "rows.cuh"

// With s = x − max, y = exp(s) / Σ exp(s), or s − log Σ exp(s). The maximum passes over a NaN,
// which then reaches the whole row through the sum. So does the ∞ − ∞ of an infinite maximum.
template <int N, class T>
__global__ void __launch_bounds__(MAX_THREADS)
softmax(Index rows, Index width, const T* x, bool logarithm, T* y) {
  for_each_row<N>(rows, width, [&](Index row, bool, Share<N> share) {
    const Index start = row * width;
    const auto logits = stored_row(share, x + start);
    float greatest = minus_infinity();
    logits.for_each_value([&](float x) { greatest = fmaxf(greatest, x); });
    greatest = max_over_x(greatest);
    const float sum = logits.sum([=](float x) { return expf(x - greatest); });
    const float log_sum = logf(sum);

    const auto result = [=](float x) {
      return logarithm ? (x - greatest) - log_sum : expf(x - greatest) / sum;
    };
    logits.for_each_tile([&](Share<N> tile, const auto& xs) { tile.store(y + start, result, xs); });
  });
}
