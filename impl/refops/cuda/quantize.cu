#include <cuda_fp8.h>

#include "tile.cuh"

// NVIDIA's conversion rounds once, keeps a NaN and saturates an infinity. It is an instruction
// from sm_89 on.
template <int N, class T>
__global__ void quantize_fp8(Index size, const T* x, float scale, bool e5m2,
                             __nv_fp8_storage_t* y) {
  const auto format = e5m2 ? __NV_E5M2 : __NV_E4M3;
  const auto quantized = [=](float x) {
    return __nv_cvt_float_to_fp8(x / scale, __NV_SATFINITE, format);
  };
  map<N>(size, y, quantized, x);
}
