// Global memory: which addresses a kernel or the host may touch, and which have been written.
#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <list>

#include "runtime.h"

namespace cudaemu {

const char* verb(Use use) {
  return use == Use::read ? "read" : use == Use::write ? "wrote" : "atomically changed";
}

void out_of_bounds(Address address, size_t size, Use use, Address begin, size_t length,
                   const char* name) {
  fault(text("%s %zu bytes out of bounds, at byte %td of %s, which has %zu bytes", verb(use), size,
             std::ptrdiff_t(address - begin), name, length));
}

// `written` has a flag for each byte. It returns whether none was set. A load that has some written
// bytes may be of a struct with padding; the rest of it is poison, which shows if it is used.
HOT bool mark_written(char* written, size_t size) {
  char any = 0;
  for (size_t i = 0; i < size; ++i) any |= written[i];
  std::memset(written, 1, size);
  return !any;
}

[[noreturn]] static void never_written(Use use, size_t offset, const std::string& name) {
  fault(text("%s byte %zu of %s, which was never written", verb(use), offset, name.c_str()));
}

struct Span {
  Address begin;
  size_t size;
  char* written;  // null where every byte counts as written

  HOT bool holds(Address address, size_t bytes) const {
    return address - begin < size && bytes <= size - (address - begin);
  }
  size_t distance(Address address) const {
    return address < begin ? begin - address : address - std::min(address, begin + size);
  }
};

enum class Owner { caller, device, managed, pinned, registered };

struct Range : Span {
  Owner owner;
  std::string name;
  Trace allocated_at;

  bool device_only() const { return owner == Owner::caller || owner == Owner::device; }
  std::string description() const {
    return allocated_at.empty() ? name : "the memory allocated at " + source_line(allocated_at);
  }
};

// AddressSanitizer's description of a variable, after which g++ leaves a gap.
struct Global {
  Address begin;
  size_t size, size_with_gap;
  const char* name;
  const void* others[4];
};

// A library's destructors may free memory after ours have run.
static auto& ranges = *new std::list<Range>;
static auto& globals = *new std::vector<Global>;
constexpr unsigned RECENT = 8;
static Span recent[RECENT];
// Further than this from any array, an address is not taken for an overrun of it.
constexpr size_t NEAR = size_t(1) << 30, GAP = 4096;

void forget_recent_ranges() { std::fill_n(recent, RECENT, Span{}); }

static Range* range_holding(Address address, size_t size) {
  for (Range& range : ranges)
    if (range.holds(address, size)) return &range;
  return nullptr;
}

static const Global* global_at(Address address) {
  for (const Global& global : globals)
    if (address - global.begin < global.size_with_gap) return &global;
  return nullptr;
}

// The segment of the kernel's library that holds an address: its constants and other variables.
static Span segment_at(Address address) {
  Span found{address, 0, nullptr};
  const auto visit = [](dl_phdr_info* library, size_t, void* result) {
    Span &found = *static_cast<Span*>(result), wanted{};
    bool is_kernels = false;
    for (int i = 0; i < library->dlpi_phnum; ++i) {
      const auto& header = library->dlpi_phdr[i];
      const Span segment{library->dlpi_addr + header.p_vaddr, header.p_memsz, nullptr};
      if (header.p_type != PT_LOAD) continue;
      is_kernels |= segment.holds(Address(kernel), 1);
      if (segment.holds(found.begin, 1)) wanted = segment;
    }
    if (is_kernels) found = wanted;
    return int(is_kernels);
  };
  dl_iterate_phdr(visit, &found);
  Address begin = found.begin, end = begin + found.size;
  for (const Global& global : globals)
    if (global.begin > address)
      end = std::min(end, global.begin);
    else
      begin = std::max(begin, global.begin + global.size_with_gap);
  return {begin, end > begin ? end - begin : 0, nullptr};
}

[[noreturn]] static void not_device_memory(Address address, size_t size, Use use) {
  const auto nearest = std::min_element(ranges.begin(), ranges.end(), [=](auto& a, auto& b) {
    return a.distance(address) < b.distance(address);
  });
  // An allocation's neighbours are the host's.
  if (nearest != ranges.end() &&
      nearest->distance(address) < (nearest->owner == Owner::caller ? NEAR : GAP))
    out_of_bounds(address, size, use, nearest->begin, nearest->size, nearest->description().c_str());
  fault(text("%s %zu bytes %s: that is the host's memory, or freed, or far out of bounds",
             verb(use), size, address < GAP ? "through a null pointer" : "outside device memory"));
}

[[gnu::noinline]] static const Span& find_span(Address address, size_t size, Use use) {
  static unsigned turn;
  Span& span = recent[turn++ % RECENT];
  if (const Range* range = range_holding(address, size)) return span = *range;
  if (const Global* global = global_at(address)) {
    span = {global->begin, global->size, nullptr};
    if (!span.holds(address, size))
      out_of_bounds(address, size, use, span.begin, span.size, global->name);
    return span;
  }
  if (!(span = segment_at(address)).holds(address, size)) not_device_memory(address, size, use);
  return span;
}

[[noreturn, gnu::noinline]] static void never_written(Use use, Address address, size_t size) {
  const Range& range = *range_holding(address, size);
  never_written(use, address - range.begin, range.description());
}

HOT void access_global(Address address, size_t size, Use use) {
  const Span* span = recent;
  while (span != recent + RECENT && !span->holds(address, size)) ++span;
  if (span == recent + RECENT) span = &find_span(address, size, use);
  const size_t offset = address - span->begin;
  if (span->written && mark_written(span->written + offset, size) && needs_value(use))
    never_written(use, address, size);
}

[[gnu::noinline]] static void access_from_host(Address address, Use use) {
  const std::lock_guard lock(device_lock);
  if (const Range* range = range_holding(address, 1); range && range->device_only())
    fault(text("%s %s, which is on the device", verb(use), range->description().c_str()));
}

static cudaError_t allocate(void** result, size_t size, Owner owner) {
  // Past this, filling a pool that is mostly unused would cost more than poison is worth.
  constexpr size_t MOST_POISONED = 64 << 20, ALIGNMENT = 256;
  *result = nullptr;
  if (!size) return cudaSuccess;
  const size_t padded = (size + 2 * GAP) / ALIGNMENT * ALIGNMENT;
  char* const memory =
      size > DEVICE_BYTES ? nullptr : static_cast<char*>(std::aligned_alloc(ALIGNMENT, padded));
  if (!memory) return failed(cudaErrorMemoryAllocation);
  *result = std::memset(memory + GAP, POISON, std::min(size, MOST_POISONED));
  char* const written = owner == Owner::device ? static_cast<char*>(std::calloc(size, 1)) : nullptr;
  const std::lock_guard lock(device_lock);
  ranges.push_back({{Address(*result), size, written}, owner, "", here()});
  return cudaSuccess;
}

static cudaError_t release(void* pointer, Owner owner, Owner other_owner) {
  const std::lock_guard lock(device_lock);
  const auto range = std::find_if(ranges.begin(), ranges.end(), [=](const Range& range) {
    return range.begin == Address(pointer) && (range.owner == owner || range.owner == other_owner);
  });
  if (range == ranges.end()) return pointer ? failed(cudaErrorInvalidValue) : cudaSuccess;
  if (owner != Owner::registered) std::free(static_cast<char*>(pointer) - GAP);
  std::free(range->written);
  ranges.erase(range);
  return cudaSuccess;
}

// One side of a copy or a fill by the runtime. It returns whether that is in device memory.
static bool access_by_runtime(const void* pointer, size_t size, Use use) {
  const Address address = Address(pointer);
  if (const Range* range = range_holding(address, size)) {
    if (range->written && use == Use::write)
      std::memset(range->written + (address - range->begin), 1, size);
    return true;
  }
  if (range_holding(address, 1)) not_device_memory(address, size, use);
  const Global* global = global_at(address);
  if (global && address + size > global->begin + global->size)
    out_of_bounds(address, size, use, global->begin, global->size, global->name);
  Dl_info library;
  return dladdr(pointer, &library);
}

void copy_unchecked(void* to, const void* from, size_t size) noexcept {
  std::memcpy(to, from, size);
}

}  // namespace cudaemu

EXPORTED void __asan_register_globals(const cudaemu::Global* first, size_t count) {
  const std::lock_guard lock(cudaemu::device_lock);
  cudaemu::globals.insert(cudaemu::globals.end(), first, first + count);
}

// Makes an array of the caller's device memory, until it is removed.
EXPORTED void cudaemu_add_array(cudaemu::Address begin, size_t size, const char* name) {
  const std::lock_guard lock(cudaemu::device_lock);
  cudaemu::ranges.push_back({{begin, size, nullptr}, cudaemu::Owner::caller, name, {}});
}

EXPORTED void cudaemu_remove_array(cudaemu::Address begin, size_t size) {
  using namespace cudaemu;
  const std::lock_guard lock(device_lock);
  ranges.erase(std::find_if(ranges.begin(), ranges.end(), [=](const Range& range) {
    return range.begin == begin && range.size == size && range.owner == Owner::caller;
  }));
}
