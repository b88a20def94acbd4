// Runs a grid on one OS thread, each CUDA thread as a fiber. A warp runs ahead to its next block
// barrier before another warp starts, and a block to the next grid barrier, so a missing barrier
// gives a wrong result in one order or the other.
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <vector>

#include "device.h"

// Null unless AddressSanitizer is loaded.
extern "C" void __asan_poison_memory_region(const void*, std::size_t) __attribute__((weak));

namespace emulation {

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned WARP = 32, MAX_BLOCK = 1024;
// Room for a sanitizer's report.
constexpr std::size_t STACK = 256 * 1024;
// All ones is a NaN in every float type.
constexpr int POISON = 0xFF;

using Context = void* [5];

struct Fiber {
  Context context;
  uint3 index;
  unsigned lane;
  unsigned shuffles;
  Wait waits_for;
};

std::deque<Fiber> fibers;
Fiber* current;
Context scheduler;
const Kernel* kernel;
const Word* arguments;
bool descending;
// Two sets, because a lane offers its next value before the others have read its last.
Word offered[2][WARP];

void require(bool condition, const char* fault) {
  if (condition) return;
  std::fprintf(stderr, "CUDA emulation: %s\n", fault);
  std::abort();
}

unsigned in_order(unsigned i, unsigned count) { return descending ? count - 1 - i : i; }

// GCC's built-in jumps save three registers and no signal mask, where swapcontext makes a system
// call. The two may not stand in one function.
[[gnu::noipa]] void jump(Context to) { __builtin_longjmp(to, 1); }
[[gnu::noipa]] void transfer(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void serve() {
  for (;;) {
    wait(Wait::nothing);
    kernel->call(arguments);
  }
}

[[gnu::noipa]] void add_fiber() {
  current = &fibers.emplace_back();
  ucontext_t start;
  getcontext(&start);
  start.uc_link = nullptr;
  // Staggered tops spread the fibers' frames over the cache's sets.
  start.uc_stack.ss_size = STACK - fibers.size() % 64 * 64;
  start.uc_stack.ss_sp =
      mmap(nullptr, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(start.uc_stack.ss_sp != MAP_FAILED, "no memory for a thread's stack");
  makecontext(&start, serve, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&start);
}

// Runs step(0) to step(count - 1), which must all come to wait for the same thing.
template <class F>
Wait run_each(unsigned count, const char* fault, F step) {
  const Wait first = step(in_order(0, count));
  for (unsigned i = 1; i < count; ++i) require(step(in_order(i, count)) == first, fault);
  return first;
}

// Runs every member until all have left the barriers of their own level behind.
template <class F>
Wait run_past(Wait level, unsigned count, const char* fault, F step) {
  Wait reached;
  do reached = run_each(count, fault, step);
  while (reached == level);
  return reached;
}

Wait run_warp(unsigned first_fiber) {
  return run_past(Wait::warp, WARP, "the lanes of a warp diverge at a barrier", [=](unsigned lane) {
    current = &fibers[first_fiber + lane];
    threadIdx = current->index;
    transfer(scheduler, current->context);
    return current->waits_for;
  });
}

Wait run_block(unsigned first_fiber, unsigned threads) {
  return run_past(Wait::block, threads / WARP, "the warps of a block diverge at a barrier",
                  [=](unsigned warp) { return run_warp(first_fiber + warp * WARP); });
}

void run_grid(bool cooperative) {
  const unsigned threads = blockDim.x * blockDim.y;
  require(gridDim.x > 0 && threads > 0, "an empty grid or block");
  require(threads % WARP == 0 && threads <= MAX_BLOCK, "a block is not 1 to 32 whole warps");
  // Blocks that run to their end one after another can use the same fibers.
  const unsigned resident = cooperative ? gridDim.x : 1;
  while (fibers.size() < resident * threads) add_fiber();
  for (unsigned i = 0; i < resident * threads; ++i) {
    fibers[i].index = {i % blockDim.x, i % threads / blockDim.x, 0};
    fibers[i].lane = i % WARP;
    fibers[i].shuffles = 0;
  }

  const std::vector<char> poison(kernel->shared_end - kernel->shared_begin, POISON);
  std::vector<std::vector<char>> shared(gridDim.x, poison);
  run_past(Wait::grid, gridDim.x, "the blocks of a grid diverge at a barrier", [&](unsigned block) {
    blockIdx = {block, 0, 0};
    std::copy(shared[block].begin(), shared[block].end(), kernel->shared_begin);
    const Wait reached = run_block(block % resident * threads, threads);
    require(cooperative || reached != Wait::grid, "a grid barrier needs a cooperative launch");
    shared[block].assign(kernel->shared_begin, kernel->shared_end);
    return reached;
  });
}

// An array moved to a heap block of its own size, with the same misalignment, for the length of a
// launch. AddressSanitizer knows the ends of such a block, and not those of a view into a buffer.
class HeapCopy {
 public:
  HeapCopy(Word address, Word size)
      : original(reinterpret_cast<char*>(address)), size(size), offset(address % 16),
        copy(static_cast<char*>(std::malloc(offset + size)) + offset) {
    __asan_poison_memory_region(copy - offset, offset);
    std::memcpy(copy, original, size);
  }
  ~HeapCopy() {
    // An input may be mapped read-only.
    if (std::memcmp(original, copy, size)) std::memcpy(original, copy, size);
    std::free(copy - offset);
  }
  Word address() const { return reinterpret_cast<Word>(copy); }

 private:
  char* const original;
  const Word size, offset;
  char* const copy;
};

}  // namespace

void wait(Wait barrier) {
  current->waits_for = barrier;
  transfer(current->context, scheduler);
}

Word shuffle_xor(unsigned members, Word value, unsigned lane_mask) {
  require(members == ~0u, "a shuffle leaves a lane out of its mask");
  Word* const values = offered[current->shuffles++ % 2];
  values[current->lane] = value;
  wait(Wait::warp);
  return values[(current->lane ^ lane_mask) % WARP];
}

struct Argument {
  Word value;
  Word size;
  Word array_bytes;  // 0 unless the value is an array's address
};

extern "C" void launch(const Kernel* launched, unsigned blocks, unsigned block_x, unsigned block_y,
                       bool cooperative, bool reverse, const Argument* given, int count) {
  require(count == launched->parameter_count, "the wrong number of arguments");
  std::vector<Word> words;
  std::map<Word, HeapCopy> copies;
  for (int i = 0; i < count; ++i) {
    const auto [value, size, array_bytes] = given[i];
    require(size == launched->parameter_sizes[i], "an argument has the wrong size");
    const bool moved = array_bytes && __asan_poison_memory_region;
    words.push_back(
        moved ? copies.try_emplace(value, value, array_bytes).first->second.address() : value);
  }
  kernel = launched;
  arguments = words.data();
  descending = reverse;
  gridDim = {blocks, 1, 1};
  blockDim = {block_x, block_y, 1};
  run_grid(cooperative);
}

}  // namespace emulation
