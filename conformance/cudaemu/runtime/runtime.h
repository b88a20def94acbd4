// What the parts of the runtime share. They are compiled as one file, so that the checks inline.
#pragma once
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "cudaemu/abi.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))
#define HOT inline __attribute__((always_inline))

// Null unless AddressSanitizer is loaded.
EXPORTED void __asan_poison_memory_region(const void*, std::size_t) __attribute__((weak));
EXPORTED void __asan_unpoison_memory_region(const void*, std::size_t) __attribute__((weak));

namespace cudaemu {

using Address = std::uintptr_t;
using std::size_t;
// Advances whenever threads synchronise, and never goes back.
using Time = std::uint64_t;

constexpr unsigned WARP = warp_lanes, ALL_LANES = all_lanes, MAX_BLOCK = max_block;

// The device. It has few multiprocessors, so that small inputs reach a grid-stride loop.
constexpr unsigned PROCESSORS = 4, THREADS_PER_PROCESSOR = 2048, BLOCKS_PER_PROCESSOR = 32;
constexpr unsigned MAX_BLOCK_Z = 64, MAX_GRID_X = 0x7FFFFFFF, MAX_GRID_YZ = 65535;
constexpr size_t SHARED_BYTES = 48 << 10, OPT_IN_BYTES = 227 << 10, RESERVED_BYTES = 1 << 10;
constexpr size_t DEVICE_BYTES = size_t(16) << 30;
// A GPU gives a thread up to 512 KiB.
constexpr size_t STACK = 576 << 10;
// All ones is a NaN in every float type.
constexpr int POISON = 0xFF;

// Held by a launch, and by whatever changes the device.
inline std::recursive_mutex device_lock;
inline Time now = 1;
// Switches of thread and checked accesses: a measure of time that is the same on any machine.
inline Word steps;

// Frame pointer, address and stack pointer, as __builtin_setjmp lays them out.
using Context = void* [5];

struct Thread {
  Context context;
  struct Warp* warp;
  char* stack;
  uint3 index;
  unsigned lane;
  unsigned rank;
  unsigned idle_atomics;
  bool returned;  // since its last barrier
  Time fenced, last_atomic;
};

// Each mask has a bit for each lane.
struct Warp {
  unsigned live, ready, at_lanes, converging, at_barrier, at_grid, spinning;
  unsigned ran_out;  // those that reached the end of the kernel, with no `return;` on the way
  unsigned number;
  bool partial_masks;
  unsigned barrier_warps;
  int barrier_place;
  Word offered[WARP], agreed[WARP];
  unsigned masks[WARP], partners[WARP];
  Thread threads[WARP];
  // When all its lanes last met, and up to when each lane knows of each other lane's accesses.
  Time met, last_access, known_lanes[WARP][WARP], known_warps[WARP];
};

// Each mask has a bit for each warp.
struct Block {
  unsigned slot;  // among the resident blocks
  uint3 index;
  std::vector<Warp*> warps;
  std::vector<Variable*> variables;  // those in shared memory that it has used
  unsigned live, ready;
  unsigned votes, counted_votes;
  Time started, met;
};

inline Kernel* kernel;
inline Block* block;
inline Thread* running;
// The running thread's, and null between launches.
inline char* stack;

HOT bool on_stack(const void* address) { return Address(address) - Address(stack) < STACK; }
// Another thread of the host may be in host code while a kernel runs.
HOT bool in_kernel() { return on_stack(__builtin_frame_address(0)); }

// faults.cpp

// Return addresses, innermost first.
using Trace = std::vector<const void*>;
struct Site {
  const void* callers[3];
  Trace trace() const { return Trace(std::begin(callers), std::end(callers)); }
};

HOT Site site_of(const void* frame, const char* base) {
  Site site{};
  for (auto& caller : site.callers) {
    if (Address(frame) - Address(base) >= STACK - 2 * sizeof frame) break;
    caller = static_cast<void* const*>(frame)[1];
    frame = *static_cast<void* const*>(frame);
  }
  return site;
}

[[gnu::format(printf, 1, 2)]] std::string text(const char* format, ...);
Trace here();
Trace trace_of(const Thread& waiting);
std::string source_line(const Trace& trace);
std::string name_of(const uint3& index);
std::string name_of(const Thread& thread);
[[noreturn]] void stop(const Trace& trace, const std::string& what);
// Of the running thread, or of host code.
[[noreturn]] void fault(const std::string& what);
[[noreturn]] void lack(const char* construct);

// memory.cpp

enum class Use : char { read, write, atomic, polled_atomic, exchange };
inline bool is_polled(Use use) { return use == Use::polled_atomic || use == Use::exchange; }
inline bool needs_value(Use use) { return use != Use::write && use != Use::exchange; }
const char* verb(Use use);
[[noreturn]] void out_of_bounds(Address address, size_t size, Use use, Address begin, size_t length,
                                const char* name);
void forget_recent_ranges();

// shared.cpp

void begin_shared(size_t dynamic_bytes);
void enter_block_shared();
size_t most_dynamic_bytes(const Kernel& kernel);

// scheduler.cpp

struct Configuration {
  dim3 grid, block;
  size_t dynamic_bytes;
  bool cooperative;
  int descending = -1;  // by default in every other launch of a kernel
};

void run_grid(const Configuration& configuration, void (*thread)(const void*),
              const void* arguments);

// launch.cpp

unsigned resident_blocks(size_t threads, size_t shared_bytes);

// What has happened in the calls of one thread of the host.
struct HostThread {
  cudaError_t error = cudaSuccess;
  bool refused = false, refusal_seen = false;
  std::string remark;
};
inline thread_local HostThread host_thread;

inline cudaError_t failed(cudaError_t error) { return host_thread.error = error; }

}  // namespace cudaemu
