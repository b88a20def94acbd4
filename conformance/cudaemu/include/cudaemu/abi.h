// What compiled kernels and the runtime know of each other.
#pragma once
#include <vector_types.h>

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
namespace cudaemu {

using Word = std::uint64_t;
// These headers have no name in capitals, which a program's macro would replace.
constexpr unsigned warp_lanes = 32, all_lanes = ~0u, max_block = 1024;

// One for each library.
struct Module {
  uint3 *thread_index, *block_index;
  dim3 *block_size, *grid_size;
  bool checked;  // whether its loads and stores call the runtime
  struct Variable* variables;
};

// One for each instance of a __global__ function.
struct Kernel {
  Module* module;
  void (*call)(const void* function, void** arguments);
  const std::size_t* parameter_sizes;  // up to a zero
  unsigned most_threads;
  int most_dynamic_bytes = -1;  // unless cudaFuncSetAttribute has set it
  std::size_t static_bytes = 0;
  unsigned launches = 0;
};

// A launch is `configure` and then a plain call of the kernel, whose body calls `launch`.
void configure(dim3 grid, dim3 block, std::size_t dynamic_bytes = 0,
               struct CUstream_st* stream = nullptr) noexcept;
void launch(Kernel& kernel, void (*thread)(const void*), const void* arguments) noexcept;
// True if the runtime has called the kernel only to learn which it is.
bool identifies(Kernel& kernel) noexcept;
void copy_unchecked(void* to, const void* from, std::size_t size) noexcept;

void* static_shared(Module& module, std::size_t size, const char* name) noexcept;
void* dynamic_shared() noexcept;
bool is_shared(const void* address) noexcept;

// `place` tells one barrier in the source from another. It returns how many votes were true.
unsigned sync_block(int place, bool vote = false) noexcept;
// A thread that ends after a `return;` is not missed at a barrier.
void note_return() noexcept;
void sync_warps(unsigned warps) noexcept;
void sync_grid() noexcept;
bool is_cooperative() noexcept;
void sync_lanes(unsigned mask) noexcept;
unsigned converged_lanes() noexcept;
unsigned lane() noexcept __attribute__((pure));

enum class Shuffle { index, up, down, butterfly };
Word shuffle(unsigned mask, Word value, Shuffle mode, unsigned operand, unsigned width) noexcept;
Word shuffle_warps(unsigned warps, Word value, unsigned source_thread) noexcept;
// Each lane offers a value. It returns the lanes that offered `wanted`.
unsigned match(unsigned mask, Word value, Word wanted) noexcept;
// The lanes of the last shuffle, match or sync_lanes, and what each offered.
unsigned partners() noexcept;
Word offer_of(unsigned lane) noexcept;

// Code may read what a `polled` atomic changes with a plain load, as before a compare-and-swap.
// An exchange is that too, and may be the first write.
enum class Atomic { accumulating, polled, exchange };
void begin_atomic(const void* address, void* old, std::size_t size, Atomic kind) noexcept;
void end_atomic(void* address, const void* value, std::size_t size) noexcept;
void fence() noexcept;
void let_others_run() noexcept;
[[noreturn]] void trap() noexcept;

}  // namespace cudaemu
#pragma GCC visibility pop
