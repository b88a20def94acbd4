// What g++'s sanitizers call at each load and store. Their own libraries take no part.
#include "runtime.h"

namespace cudaemu {

// A thread that has done nothing but this so often is waiting for another.
constexpr unsigned PATIENCE = 200;
static Address last_load;
static unsigned repeated_loads;

// UBSan's descriptions.
struct Location {
  const char* file;
  unsigned line, column;
};
struct Type {
  std::uint16_t kind, info;
  char name[1];
};
struct TypeMismatch {
  Location location;
  const Type* type;
  unsigned char log_alignment, kind;
};
struct OutOfBounds {
  Location location;
  const Type *array, *index;
};

// An index past its array's bound, since the last access. That is a fault only if it leads to one in
// a thread's own array. Elsewhere the whole variable is checked, as code does index a matrix flat.
static const OutOfBounds* overrun;

[[gnu::noinline]] static void check_local_array(const OutOfBounds& index) {
  const std::string line = text("%s:%u ", index.location.file, index.location.line);
  if ((source_line(here()) + " ").rfind(line, 0) == 0)
    fault(text("indexed a local array, a %s, out of bounds", index.array->name));
}

HOT void access(Address address, size_t size, Use use, const void* frame) {
  if (!on_stack(frame)) return access_from_host(address, use);
  ++steps;
  const bool is_local = on_stack(reinterpret_cast<void*>(address));
  if (const OutOfBounds* index = std::exchange(overrun, nullptr); index && is_local)
    check_local_array(*index);
  if (is_local) return;
  if (use == Use::read) {
    repeated_loads = address == last_load ? repeated_loads + 1 : 0;
    last_load = address;
    if (repeated_loads > PATIENCE * WARP) repeated_loads = 0, let_others_run();
  }
  if (!in_shared_memory(address)) return access_global(address, size, use);
  access_shared(address, size, use, frame);
}

static void require_alignment(Address address, size_t alignment) {
  // No instruction needs more, and a thread's own arrays are registers on a GPU.
  alignment = std::min<size_t>(alignment, 16);
  if (address % alignment && in_kernel() && !on_stack(reinterpret_cast<void*>(address)))
    fault(text("made a misaligned access: its type needs a multiple of %zu bytes, and the address "
               "is %zu past one", alignment, address % alignment));
}

void begin_atomic(const void* address, void* old, size_t size, Atomic kind) noexcept {
  require_alignment(Address(address), size);
  if (in_kernel() && kernel->module->checked) {
    running->last_atomic = now;
    const Use use = kind == Atomic::exchange ? Use::exchange
                    : kind == Atomic::polled ? Use::polled_atomic
                                             : Use::atomic;
    access(Address(address), size, use, __builtin_frame_address(0));
  }
  std::memcpy(old, address, size);
}

void end_atomic(void* address, const void* value, size_t size) noexcept {
  if (std::memcmp(address, value, size))
    std::memcpy(address, value, size);
  else if (in_kernel() && ++running->idle_atomics % PATIENCE == 0)
    let_others_run();
}

}  // namespace cudaemu

#define HOOKS(name, use)                                                                \
  EXPORTED void __asan_##name##N_noabort(cudaemu::Address address, size_t size) {       \
    if (size) cudaemu::access(address, size, use, __builtin_frame_address(0));          \
  }                                                                                     \
  HOOK(name, use, 1) HOOK(name, use, 2) HOOK(name, use, 4) HOOK(name, use, 8) HOOK(name, use, 16)
#define HOOK(name, use, size)                                             \
  EXPORTED void __asan_##name##size##_noabort(cudaemu::Address address) { \
    cudaemu::access(address, size, use, __builtin_frame_address(0));      \
  }
HOOKS(load, cudaemu::Use::read)
HOOKS(store, cudaemu::Use::write)

EXPORTED void __ubsan_handle_type_mismatch_v1(const cudaemu::TypeMismatch* mismatch,
                                              cudaemu::Address address) {
  // Whatever its kind: g++ reports the copy of a struct as the binding of a reference.
  cudaemu::require_alignment(address, size_t(1) << mismatch->log_alignment);
}

EXPORTED void __ubsan_handle_out_of_bounds(const cudaemu::OutOfBounds* overrun, cudaemu::Address) {
  if (cudaemu::in_kernel()) cudaemu::overrun = overrun;
}

EXPORTED void __ubsan_handle_divrem_overflow() { cudaemu::fault("divided an integer by zero"); }

EXPORTED void __asan_unregister_globals() {}
EXPORTED void __asan_handle_no_return() {}
EXPORTED void __asan_before_dynamic_init() {}
EXPORTED void __asan_after_dynamic_init() {}

// g++ leaves these calls to the sanitizer's library, and the linker sends them here.
EXPORTED void* __wrap_memmove(void* to, const void* from, size_t size) {
  using namespace cudaemu;
  if (size) access(Address(from), size, Use::read, __builtin_frame_address(0));
  if (size) access(Address(to), size, Use::write, __builtin_frame_address(0));
  return std::memmove(to, from, size);
}
EXPORTED void* __wrap_memcpy(void*, const void*, size_t) __attribute__((alias("__wrap_memmove")));
EXPORTED void* __wrap_memset(void* to, int byte, size_t size) {
  using namespace cudaemu;
  if (size) access(Address(to), size, Use::write, __builtin_frame_address(0));
  return std::memset(to, byte, size);
}

// And these. The C library's do not order the zeros, or skip a signalling NaN.
EXPORTED float __wrap_fmaxf(float a, float b) {
  return a > b || b != b || (a == b && __builtin_signbit(b)) ? a : b;
}
EXPORTED float __wrap_fminf(float a, float b) {
  return a < b || b != b || (a == b && __builtin_signbit(a)) ? a : b;
}
