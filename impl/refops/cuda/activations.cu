#include "tile.cuh"

// x·Φ(x), with the normal distribution's Φ from erf, or approximated through tanh.
template <int N, class T>
__global__ void gelu(Index size, const T* x, bool through_tanh, T* y) {
  const auto activated = [=](float x) {
    constexpr float ROOT_OF_HALF = 0.707106781f, ROOT_OF_2_OVER_PI = 0.797884561f;
    const float curve = through_tanh ? tanhf(ROOT_OF_2_OVER_PI * (x + 0.044715f * x * x * x))
                                     : erff(ROOT_OF_HALF * x);
    return 0.5f * x * (1 + curve);
  };
  map<N>(size, y, activated, x);
}

template <int N, class T>
__global__ void silu_and_mul(Index size, const T* gate, const T* up, T* y) {
  map<N>(size, y, [](float gate, float up) { return gate / (1 + expf(-gate)) * up; }, gate, up);
}
