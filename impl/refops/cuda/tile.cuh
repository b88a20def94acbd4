// How threads move data. A group of threads covers a tile, each thread holding ELEMENTS of it in
// registers as packs of N. The launch picks N: 16 bytes' worth where every pack is aligned, else 1.
// THREADS, MAX_THREADS, ELEMENTS and BLOCK_X come from the compiler's command line. BLOCK_X is
// blockDim.x, which as a constant turns a thread's offsets into immediates.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

using Index = long long;

// Plain bits, by their size in bytes. NVRTC may split a store of any other wide type.
template <int BYTES> struct Raw { struct type { uint4 chunks[BYTES / 16]; }; };
template <> struct Raw<8> { using type = unsigned long long; };
template <> struct Raw<4> { using type = unsigned; };
template <> struct Raw<2> { using type = unsigned short; };
template <> struct Raw<1> { using type = unsigned char; };
template <int BYTES> using Bits = typename Raw<BYTES>::type;

template <class T>
__device__ T widen(T value) { return value; }
__device__ inline float widen(__half value) { return __half2float(value); }
__device__ inline float widen(__nv_bfloat16 value) { return __bfloat162float(value); }

// Neighbouring elements that one instruction loads or stores. Narrow ones are kept two or four to a
// 32-bit word, or the compiler spends more instructions on shuffling them than on the op.
template <class T, int N>
struct alignas(Bits<sizeof(T) * N>) Pack {
  using Word = Bits<(sizeof(T) < 4 && sizeof(T) * N >= 4) ? 4 : sizeof(T)>;
  static constexpr int PER_WORD = sizeof(Word) / sizeof(T);
  Word words[N / PER_WORD];

  __device__ auto operator[](int k) const {
    const Word word = words[k / PER_WORD];
    T values[PER_WORD];
    memcpy(values, &word, sizeof word);
    return widen(values[k % PER_WORD]);
  }
};

template <int N, class T>
__device__ Pack<T, N> load_pack(const T* address) {
  static_assert(sizeof(Pack<T, N>) == sizeof(T[N]));
  return *reinterpret_cast<const Pack<T, N>*>(address);
}

// Stores value(0) to value(N - 1). This conversion to T is an op's one rounding.
template <int N, class T, class F>
__device__ void store_pack(T* address, F value) {
  T values[N];
#pragma unroll
  for (int k = 0; k < N; ++k) values[k] = T(value(k));
  Bits<sizeof values> bits;
  static_assert(sizeof bits == sizeof values);
  memcpy(&bits, values, sizeof values);
  *reinterpret_cast<decltype(bits)*>(address) = bits;
}

// One thread's elements of a tile.
template <class T, int N>
struct Fragment {
  Pack<T, N> packs[ELEMENTS / N];

  __device__ auto operator[](int e) const { return packs[e / N][e % N]; }
};

// A vector read as a matrix that has it in every row.
template <class T>
struct EveryRow {
  const T* vector;
  Index width;
};

// Where one thread's packs of a tile lie: at first, first + step(), and so on below end.
// Threads take packs in turn, so a warp's accesses are contiguous for any N.
template <int N>
struct Share {
  Index first;
  Index end;

  __device__ static int step() { return BLOCK_X * N; }
  __device__ bool any() const { return first < end; }
  __device__ bool holds(int p) const {
    // Capped, so that each pack costs a 32-bit comparison.
    const Index left = end - first;
    return p * step() < int(left < BLOCK_X * ELEMENTS ? left : BLOCK_X * ELEMENTS);
  }
  __device__ Share after(Index tiles) const {
    return {first + tiles * BLOCK_X * ELEMENTS, end};
  }

  // Elements past the end read as zero.
  template <class T>
  __device__ Fragment<T, N> load(const T* array) const {
    Fragment<T, N> fragment{};
#pragma unroll
    for (int p = 0; p < ELEMENTS / N; ++p)
      if (holds(p)) fragment.packs[p] = load_pack<N>(array + first + p * step());
    return fragment;
  }

  template <class T>
  __device__ Fragment<T, N> load(EveryRow<T> matrix) const {
    Fragment<T, N> fragment;
    Index column = first % matrix.width;
    const Index advance = step() % matrix.width;
#pragma unroll
    for (auto& pack : fragment.packs) {
      pack = load_pack<N>(matrix.vector + column);
      column += advance;
      if (column >= matrix.width) column -= matrix.width;
    }
    return fragment;
  }

  // Calls f(values[i]) for each element before the end.
  template <class F, class Values>
  __device__ void for_each(F f, const Values& values) const {
#pragma unroll
    for (int p = 0; p < ELEMENTS / N; ++p)
      if (holds(p)) {
#pragma unroll
        for (int k = 0; k < N; ++k) f(values[p * N + k]);
      }
  }

  // array[i] = f(inputs[i]...). The inputs are already in registers, so array may be one of them.
  template <class T, class F, class... Fragments>
  __device__ void store(T* array, F f, const Fragments&... inputs) const {
#pragma unroll
    for (int p = 0; p < ELEMENTS / N; ++p)
      if (holds(p))
        store_pack<N>(array + first + p * step(), [&](int k) { return f(inputs[p * N + k]...); });
  }
};

// This thread's share of an array's first tile, which BLOCK_X threads cover.
template <int N>
__device__ Share<N> first_share(Index size) { return {threadIdx.x * N, size}; }

// The same for tile number blockIdx.x.
template <int N>
__device__ Share<N> block_share(Index size) {
  return first_share<N>(size).after(blockIdx.x);
}

// y[i] = f(inputs[i]...) for each i below size, in a grid of any size.
template <int N, class Y, class F, class... Inputs>
__device__ void map(Index size, Y* y, F f, Inputs... inputs) {
  for (auto share = block_share<N>(size); share.any(); share = share.after(gridDim.x))
    share.store(y, f, share.load(inputs)...);
}
