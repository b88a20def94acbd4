// Ops on each element alone. An exact op is one FP32 operation, so nothing in it can be fused.
#include "tile.cuh"

template <int N, class T>
__global__ void clamp(Index size, T* y, float lo, float hi) {
  // Not fminf and fmaxf: they drop a NaN value and may change the sign of a zero.
  const auto clamped = [=](float value) {
    if (value < lo) value = lo;
    if (value > hi) value = hi;
    return value;
  };
  map<N>(size, y, clamped, y);
}

template <int N, class T>
__global__ void mul_inplace(Index size, T* y, const T* x) {
  map<N>(size, y, [](float y, float x) { return y * x; }, y, x);
}

template <int N, class T>
__global__ void div_inplace(Index size, T* y, const T* x) {
  map<N>(size, y, [](float y, float x) { return y / x; }, y, x);
}

template <int N, class T>
__global__ void axpby_inplace(Index size, T* y, const T* x, float a, float b) {
  map<N>(size, y, [=](float y, float x) { return a * y + b * x; }, y, x);
}

template <int N, class T>
__global__ void threshold_u8(Index size, const T* x, float t, signed char* y) {
  map<N>(size, y, [=](float x) { return x > t; }, x);
}
