// What a .cu file needs in order to compile with g++. scheduler.cpp is the other half.
#include <vector_functions.h>  // first: CUDA 12.0's 16-bit headers do not include it

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>

#include <cstdint>
#include <cstring>
#include <utility>

#pragma GCC visibility push(default)
namespace emulation {

using Word = std::uint64_t;

enum class Wait { nothing, warp, block, grid };

struct Kernel {
  void (*call)(const Word* arguments);
  int parameter_count;
  const Word* parameter_sizes;
  char* shared_begin;
  char* shared_end;
};

extern uint3 threadIdx, blockIdx, blockDim, gridDim;

void wait(Wait barrier);
Word shuffle_xor(unsigned members, Word value, unsigned lane_mask);

}  // namespace emulation
#pragma GCC visibility pop

using emulation::blockDim, emulation::blockIdx, emulation::gridDim, emulation::threadIdx;

// The linker marks the ends of a section, so the scheduler can give each block a poisoned copy.
#undef __shared__
#define __shared__ __attribute__((section("shared_memory")))
extern "C" char __start_shared_memory[] __attribute__((weak, visibility("hidden")));
extern "C" char __stop_shared_memory[] __attribute__((weak, visibility("hidden")));

// One build serves every block shape.
#define BLOCK_X blockDim.x

#undef __launch_bounds__
#define __launch_bounds__(...)

namespace emulation {

template <class T>
T from_word(Word word) {
  T value;
  std::memcpy(&value, &word, sizeof value);
  return value;
}

template <auto function, class... Parameters, std::size_t... i>
constexpr Kernel describe(const Word* sizes, std::index_sequence<i...>) {
  const auto call = [](const Word* arguments) { function(from_word<Parameters>(arguments[i])...); };
  return {call, sizeof...(i), sizes, __start_shared_memory, __stop_shared_memory};
}

template <auto function>
struct Entry;

template <class... Parameters, void (*function)(Parameters...)>
struct Entry<function> {
  static constexpr Word sizes[] = {sizeof(Parameters)...};
  static constexpr Kernel kernel =
      describe<function, Parameters...>(sizes, std::index_sequence_for<Parameters...>{});
};

}  // namespace emulation

#define EXPORT_KERNEL(...)                                                     \
  extern "C" __attribute__((visibility("default"))) const emulation::Kernel kernel = \
      emulation::Entry<&__VA_ARGS__>::kernel;

inline float __uint_as_float(unsigned bits) { return emulation::from_word<float>(bits); }

inline void __syncthreads() { emulation::wait(emulation::Wait::block); }

// Whole warps only: the scheduler stops the process if a lane does not take part.
template <class T>
T __shfl_xor_sync(unsigned members, T value, unsigned lane_mask) {
  emulation::Word word = 0;
  std::memcpy(&word, &value, sizeof value);
  return emulation::from_word<T>(emulation::shuffle_xor(members, word, lane_mask));
}
