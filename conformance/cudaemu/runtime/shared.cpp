// Shared memory. A variable has one address, far from any other's, and holds the values of one
// resident block at a time.
#include <sys/mman.h>

#include <deque>

#include "runtime.h"

namespace cudaemu {

constexpr size_t STRIDE = 256 << 10, LEAD = 16 << 10, MOST_VARIABLES = 4096;

// What one resident block has of a variable.
struct Instance {
  Time block_started = 0;
  std::vector<char> saved, written;
  History history;
};

struct Variable {
  char* begin;
  size_t size;
  const char* name;
  Variable* next;  // in its module
  Instance* present = nullptr;
  Time present_for = 0, counted_in = 0;
  std::deque<Instance> instances;
};

static char* const shared_memory =
    static_cast<char*>(mmap(nullptr, STRIDE * MOST_VARIABLES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
static Variable* variables[MOST_VARIABLES];
static size_t variable_count, static_bytes;
static Time launch_started;

static Variable& add_variable(size_t size, const char* name, Variable* next) {
  if (shared_memory == MAP_FAILED) lack("address space for shared memory");
  if (variable_count == MOST_VARIABLES) lack("room for more than 4,095 __shared__ variables");
  char* const slot = shared_memory + STRIDE * variable_count;
  if (__asan_poison_memory_region) {
    __asan_poison_memory_region(slot, STRIDE);
    __asan_unpoison_memory_region(slot + LEAD, size);
  }
  return *(variables[variable_count++] = new Variable{slot + LEAD, size, name, next});
}

static Variable& dynamic_variable = add_variable(OPT_IN_BYTES, "dynamic shared memory", nullptr);

size_t most_dynamic_bytes(const Kernel& kernel) {
  return kernel.most_dynamic_bytes < 0 ? SHARED_BYTES - kernel.static_bytes
                                       : kernel.most_dynamic_bytes;
}

// Only running a kernel shows which variables it has.
static void count_towards_limit(Variable& variable) {
  if (&variable == &dynamic_variable || variable.counted_in == launch_started) return;
  variable.counted_in = launch_started;
  static_bytes += variable.size;
  const size_t most = kernel->most_dynamic_bytes < 0 ? SHARED_BYTES : OPT_IN_BYTES;
  if (static_bytes > SHARED_BYTES || static_bytes + dynamic_variable.size > most)
    fault(text("used %s, which makes %zu bytes of static and %zu of dynamic shared memory; a block "
               "may have %zu, and more only as dynamic memory that cudaFuncSetAttribute allows",
               variable.name, static_bytes, dynamic_variable.size, SHARED_BYTES));
  kernel->static_bytes = std::max(kernel->static_bytes, static_bytes);
}

[[gnu::noinline]] static void bring_in(Variable& variable) {
  if (variable.present_for == block->started) return;
  if (kernel->module->checked) count_towards_limit(variable);
  if (variable.instances.size() <= block->slot) variable.instances.resize(block->slot + 1);
  Instance& own = variable.instances[block->slot];
  if (variable.present && variable.present != &own)
    variable.present->saved.assign(variable.begin, variable.begin + variable.size);
  variable.present = &own;
  variable.present_for = block->started;
  if (own.block_started == block->started) {
    std::copy(own.saved.begin(), own.saved.end(), variable.begin);
    return;
  }
  own.block_started = block->started;
  block->variables.push_back(&variable);
  std::memset(variable.begin, POISON, variable.size);
  if (!kernel->module->checked) return;
  own.written.assign(variable.size, 0);
  own.history.cover(variable.size);
}

void begin_shared(size_t dynamic_bytes) {
  dynamic_variable.size = dynamic_bytes;
  static_bytes = 0;
  launch_started = ++now;
}

void enter_block_shared() {
  for (Variable* each : block->variables) bring_in(*each);
  // With checks, the first access to a variable brings it in.
  if (kernel->module->checked) return;
  if (dynamic_variable.size) bring_in(dynamic_variable);
  for (Variable* each = kernel->module->variables; each; each = each->next) bring_in(*each);
}

void* static_shared(Module& module, size_t size, const char* name) noexcept {
  const std::lock_guard lock(device_lock);
  module.variables = &add_variable(size, name, module.variables);
  if (in_kernel() && !module.checked) bring_in(*module.variables);
  return module.variables->begin;
}

void* dynamic_shared() noexcept { return dynamic_variable.begin; }

HOT bool in_shared_memory(Address address) {
  return address - Address(shared_memory) < STRIDE * (variable_count + 1);
}

bool is_shared(const void* address) noexcept { return in_shared_memory(Address(address)); }

HOT Variable& variable_near(Address address) {
  return *variables[std::min((address - Address(shared_memory)) / STRIDE, variable_count - 1)];
}

// It goes into the log as the load that it was, so that a store that was reported comes first.
static void log_store(const Watched& load) {
  const Variable& variable = variable_near(Address(load.address));
  log_access(variable.present->history, variable.name, load.address, load.address - variable.begin,
             load.size, Use::read, false, {load.caller});
  std::memcpy(log_end[-1].before, load.before, load.size);
}

template <size_t known_size>
[[gnu::noinline]] void log_shared(Variable& variable, size_t offset, size_t any_size, Use use,
                                  const void* frame) {
  const size_t size = known_size ? known_size : any_size;
  if (variable.present_for != block->started) bring_in(variable);
  Instance& own = *variable.present;
  const bool is_first = mark_written(&own.written[offset], size);
  if (is_first && needs_value(use))
    never_written(use, offset, variable.name + std::string(" in this block"));
  log_access(own.history, variable.name, variable.begin + offset, offset, size, use, is_first,
             site_of(frame, stack));
}

HOT void access_shared(Address address, size_t size, Use use, const void* frame) {
  Variable& variable = variable_near(address);
  const size_t offset = address - Address(variable.begin);
  if (!Span{Address(variable.begin), variable.size, nullptr}.holds(address, size))
    out_of_bounds(address, size, use, Address(variable.begin), variable.size, variable.name);
  if (use == Use::read && variable.present_for == block->started &&
      watch_if_settled(variable.present->history, variable.begin + offset, offset, size, frame))
    return;
  (size == 4 ? log_shared<4> : log_shared<0>)(variable, offset, size, use, frame);
}

}  // namespace cudaemu
