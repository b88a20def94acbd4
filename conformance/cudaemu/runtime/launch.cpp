// Starts kernels, and refuses the launches that a GPU would. Each runs to its end at once.
#include <cstdio>
#include <map>

#include "runtime.h"

namespace cudaemu {

// A kernel's arguments are evaluated after its configuration, and may launch others.
static thread_local std::vector<Configuration> configurations;
static thread_local Kernel** inquiry;
static thread_local cudaError_t launch_status;

unsigned resident_blocks(size_t threads, size_t shared_bytes) {
  const size_t by_threads = THREADS_PER_PROCESSOR / ((threads + WARP - 1) / WARP * WARP);
  const size_t by_memory = (OPT_IN_BYTES + RESERVED_BYTES) / (shared_bytes + RESERVED_BYTES);
  return std::min({by_threads, by_memory, size_t(BLOCKS_PER_PROCESSOR)});
}

void configure(dim3 grid, dim3 block, size_t dynamic_bytes, cudaStream_t) noexcept {
  if (in_kernel()) lack("launches from a kernel");
  configurations.push_back({grid, block, dynamic_bytes, false});
}

bool identifies(Kernel& called) noexcept {
  if (inquiry) *inquiry = &called;
  return inquiry;
}

// A kernel's address says nothing of its parameters, but it asks `identifies` before it uses any.
[[gnu::noinline]] static Kernel& kernel_at(const void* function) {
  // What it takes for its arguments must at least be memory.
  char* const arguments = static_cast<char*>(__builtin_alloca(32 << 10));
  asm volatile("" : : "r"(arguments) : "memory");
  Kernel* found = nullptr;
  inquiry = &found;
  if (function) reinterpret_cast<void (*)()>(function)();
  inquiry = nullptr;
  if (!found) fault("passed something that is not a kernel");
  return *found;
}

struct Refusal {
  cudaError_t error;
  std::string reason;
};

static bool is_empty(dim3 size) { return !size.x || !size.y || !size.z; }

static Refusal check(const Kernel& launched, const Configuration& wanted) {
  const auto &grid = wanted.grid, &block = wanted.block;
  const double threads = double(block.x) * block.y * block.z;
  const auto invalid = [&](const char* what, dim3 size, const std::string& why) {
    return Refusal{cudaErrorInvalidConfiguration, text("a %s of %s ", what, name_of(size).c_str()) + why};
  };
  if (is_empty(grid)) return invalid("grid", grid, "is empty");
  if (is_empty(block)) return invalid("block", block, "is empty");
  if (grid.x > MAX_GRID_X || grid.y > MAX_GRID_YZ || grid.z > MAX_GRID_YZ)
    return invalid("grid", grid, "is past the limit of " + name_of({MAX_GRID_X, MAX_GRID_YZ, MAX_GRID_YZ}));
  if (threads > MAX_BLOCK || block.z > MAX_BLOCK_Z)
    return invalid("block", block, text("is past the limit of %u threads, %u along z", MAX_BLOCK, MAX_BLOCK_Z));
  if (threads > launched.most_threads)
    return {cudaErrorInvalidValue, text("a block of %.0f threads is past the kernel's __launch_bounds__ of %u",
                                        threads, launched.most_threads)};
  if (wanted.dynamic_bytes > most_dynamic_bytes(launched))
    return {cudaErrorInvalidValue,
            text("%zu bytes of dynamic shared memory are past the kernel's limit of %zu, which "
                 "cudaFuncSetAttribute can raise as far as %zu",
                 wanted.dynamic_bytes, most_dynamic_bytes(launched), OPT_IN_BYTES - launched.static_bytes)};
  const unsigned most = PROCESSORS * resident_blocks(threads, wanted.dynamic_bytes);
  if (wanted.cooperative && double(grid.x) * grid.y * grid.z > most)
    return {cudaErrorCooperativeLaunchTooLarge,
            text("a cooperative grid of %s is past the %u blocks that the device's %u multiprocessors hold",
                 name_of(grid).c_str(), most, PROCESSORS)};
  return {cudaSuccess, ""};
}

void launch(Kernel& launched, void (*thread)(const void*), const void* arguments) noexcept {
  if (configurations.empty()) fault("called a kernel without <<<>>>");
  Configuration wanted = configurations.back();
  configurations.pop_back();
  const std::lock_guard lock(device_lock);
  const Refusal refusal = check(launched, wanted);
  if ((launch_status = refusal.error)) {
    std::fprintf(stderr, "the launch at %s was refused: %s\n", source_line(here()).c_str(),
                 refusal.reason.c_str());
    // Without threads, no work is lost.
    if (!is_empty(wanted.grid) && !is_empty(wanted.block))
      host_thread.refused = true, host_thread.refusal_seen = false;
    failed(refusal.error);
    return;
  }
  // Code that has seen the error and launches again has a way round it.
  host_thread.refused &= !host_thread.refusal_seen;
  if (wanted.descending < 0) wanted.descending = launched.launches++ % 2;
  kernel = &launched;
  run_grid(wanted, thread, arguments);
}

static cudaError_t launch_by_address(const void* function, const Configuration& wanted,
                                     void** arguments) {
  const Kernel& launched = kernel_at(function);
  configurations.push_back(wanted);
  launched.call(function, arguments);
  host_thread.refusal_seen |= launch_status != cudaSuccess;
  return launch_status;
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

struct Argument {
  Word value;
  Word size;
  Word array_bytes;  // 0 unless the value is an array's address
};

}  // namespace cudaemu

// A launch from Python, which has no way round a refusal.
EXPORTED void cudaemu_launch(const void* function, unsigned blocks, unsigned block_x,
                             unsigned block_y, bool cooperative, bool descending,
                             cudaemu::Argument* given, int count) {
  using namespace cudaemu;
  const size_t* sizes = kernel_at(function).parameter_sizes;
  std::vector<void*> arguments;
  std::map<Word, HeapCopy> copies;
  for (int i = 0; i < count; ++i) {
    auto& [value, size, array_bytes] = given[i];
    if (size != *sizes++) fault("passed an argument that has the wrong size");
    if (array_bytes && __asan_poison_memory_region)
      value = copies.try_emplace(value, value, array_bytes).first->second.address();
    if (array_bytes) cudaemu_add_array(value, array_bytes, text("argument %d", i).c_str());
    arguments.push_back(&value);
  }
  if (*sizes) fault("passed too few arguments");
  const Configuration wanted{blocks, {block_x, block_y}, 0, cooperative, descending};
  if (launch_by_address(function, wanted, arguments.data())) fault("made a launch that was refused");
  for (int i = 0; i < count; ++i)
    if (given[i].array_bytes) cudaemu_remove_array(given[i].value, given[i].array_bytes);
}

// Whether, since this was last asked, a launch was refused and nothing took its place.
EXPORTED bool cudaemu_lost_a_launch() { return std::exchange(cudaemu::host_thread.refused, false); }

EXPORTED cudaemu::Word cudaemu_take_steps() {
  const std::lock_guard lock(cudaemu::device_lock);
  return std::exchange(cudaemu::steps, 0);
}

// What, since this was last asked, was legal and yet may explain a wrong result.
EXPORTED const char* cudaemu_remark() {
  static thread_local std::string remark;
  return (remark = std::exchange(cudaemu::host_thread.remark, "")).c_str();
}
