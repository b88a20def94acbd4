// Ops that combine each row of a matrix with vectors. The matrix is walked as one flat array, so
// narrow rows fill a warp as well as wide ones.
#include "tile.cuh"

template <int N, class T>
__global__ void add_row_bias_inplace(Index size, Index width, T* y, const T* bias) {
  map<N>(size, y, [](float y, float bias) { return y + bias; }, y, EveryRow<T>{bias, width});
}

template <int N, class T>
__global__ void modulate(Index size, Index width, const T* x, const T* scale, const T* shift,
                         T* y) {
  const auto modulated = [](float x, float scale, float shift) { return x * (1 + scale) + shift; };
  map<N>(size, y, modulated, x, EveryRow<T>{scale, width}, EveryRow<T>{shift, width});
}

template <int N, class T>
__global__ void broadcast_mul(Index size, Index width, const T* x, const T* v, T* y) {
  map<N>(size, y, [](float x, float v) { return x * v; }, x, EveryRow<T>{v, width});
}
