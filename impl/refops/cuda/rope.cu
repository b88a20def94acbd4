#include "reduce.cuh"

// BLOCK_X threads share a head, and a block takes blockDim.y heads at a time. One thread reads and
// writes both elements of a pair, so y may be x. The caller has checked the positions.
template <class T>
__global__ void rope(Index tokens, Index heads, Index width, Index pairs, const T* x,
                     const float* cosines, const float* sines, const Index* positions,
                     bool interleaved, T* y) {
  const Index spacing = interleaved ? 2 : 1, distance = interleaved ? 1 : pairs;
  for_each_item(tokens * heads, threadIdx.y, blockDim.y, [&](Index head, bool live) {
    if (!live) return;
    const Index start = head * width, angles = positions[head / heads] * pairs;
    for (Index i = threadIdx.x; i < pairs; i += BLOCK_X) {
      const Index first = start + i * spacing, second = first + distance;
      const float a = widen(x[first]), b = widen(x[second]);
      const float c = cosines[angles + i], s = sines[angles + i];
      y[first] = T(a * c - b * s);
      y[second] = T(b * c + a * s);
    }
    for (Index j = 2 * pairs + threadIdx.x; j < width; j += BLOCK_X) y[start + j] = x[start + j];
  });
}
