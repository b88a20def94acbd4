// How threads move data. A group of threads covers a tile, each thread holding ELEMENTS of it in
// registers as packs of N. The launch picks N: 16 bytes' worth where every pack is aligned, else 1.
// THREADS, MAX_THREADS and ELEMENTS come from the compiler's command line.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

using Index = long long;

template <class T>
__device__ T widen(T value) { return value; }
__device__ inline float widen(__half value) { return __half2float(value); }
__device__ inline float widen(__nv_bfloat16 value) { return __bfloat162float(value); }

// Neighbouring elements that one instruction loads or stores.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T values[N];
};

template <int N, class T>
__device__ Pack<T, N> load_pack(const T* address) {
  return *reinterpret_cast<const Pack<T, N>*>(address);
}

// Stores value(0) to value(N - 1). This conversion to T is an op's one rounding.
template <int N, class T, class F>
__device__ void store_pack(T* address, F value) {
  Pack<T, N> pack;
#pragma unroll
  for (int k = 0; k < N; ++k) pack.values[k] = T(value(k));
  *reinterpret_cast<Pack<T, N>*>(address) = pack;
}

// One thread's elements of a tile.
template <class T, int N>
struct Fragment {
  Pack<T, N> packs[ELEMENTS / N];

  __device__ T& stored(int e) { return packs[e / N].values[e % N]; }
  __device__ auto operator[](int e) const { return widen(packs[e / N].values[e % N]); }
};

// A vector read as a matrix that has it in every row.
template <class T>
struct EveryRow {
  const T* vector;
  Index width;
};

// Where one thread's packs of a tile lie: at first, first + step, ..., as far as they are below end.
// Threads take packs in turn, so a warp's accesses are contiguous for any N.
template <int N>
struct Share {
  Index first;
  int step;
  Index end;

  __device__ bool any() const { return first < end; }
  __device__ Share after(Index tiles) const {
    return {first + tiles * step * (ELEMENTS / N), step, end};
  }

  // Elements past the end read as zero.
  template <class T>
  __device__ Fragment<T, N> load(const T* array) const {
    Fragment<T, N> fragment{};
#pragma unroll
    for (int p = 0; p < ELEMENTS / N; ++p)
      if (p * step < end - first) fragment.packs[p] = load_pack<N>(array + first + p * step);
    return fragment;
  }

  template <class T>
  __device__ Fragment<T, N> load(EveryRow<T> matrix) const {
    Fragment<T, N> fragment;
    Index column = first % matrix.width;
    const Index advance = step % matrix.width;
#pragma unroll
    for (int p = 0; p < ELEMENTS / N; ++p) {
      fragment.packs[p] = load_pack<N>(matrix.vector + column);
      column += advance;
      if (column >= matrix.width) column -= matrix.width;
    }
    return fragment;
  }

  // array[i] = f(inputs[i]...). The inputs are already in registers, so array may be one of them.
  template <class T, class F, class... Fragments>
  __device__ void store(T* array, F f, const Fragments&... inputs) const {
#pragma unroll
    for (int p = 0; p < ELEMENTS / N; ++p)
      if (p * step < end - first)
        store_pack<N>(array + first + p * step, [&](int k) { return f(inputs[p * N + k]...); });
  }
};

// This thread's share of tile number blockIdx.x of a flat array, in a block of THREADS.
template <int N>
__device__ Share<N> block_share(Index size) {
  return Share<N>{threadIdx.x * N, THREADS * N, size}.after(blockIdx.x);
}

// y[i] = f(inputs[i]...) for each i below size, in a grid of any size.
template <int N, class Y, class F, class... Inputs>
__device__ void map(Index size, Y* y, F f, Inputs... inputs) {
  for (auto share = block_share<N>(size); share.any(); share = share.after(gridDim.x))
    share.store(y, f, share.load(inputs)...);
}
