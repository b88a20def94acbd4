#include "tile.cuh"

// A cast to the same dtype is launched on integers of that size, which keeps the bits of a NaN.
template <int N, class Source, class Destination>
__global__ void cast(Index size, const Source* src, Destination* dst) {
  map<N>(size, dst, [](auto value) { return value; }, src);
}
