// What g++'s sanitizers call at each load and store. Their own libraries take no part.
#include "runtime.h"

namespace cudaemu {

// A thread that has done nothing but this so often is waiting for another.
constexpr unsigned PATIENCE = 200;
static Address last_load;
static unsigned repeated_loads;
// An index past its array's bound. That is a fault only in a thread's own arrays: elsewhere the
// whole variable is checked, since code does index the rows of a matrix as one.
static const char* overrun_array;

HOT void access(Address address, size_t size, Use use, const void* frame) {
  if (!on_stack(frame)) return access_from_host(address, use);
  ++steps;
  if (on_stack(reinterpret_cast<void*>(address))) {
    if (overrun_array) fault(text("indexed a local array, a %s, out of bounds", overrun_array));
    return;
  }
  if (use == Use::read) {
    repeated_loads = address == last_load ? repeated_loads + 1 : 0;
    last_load = address;
    if (repeated_loads > PATIENCE * WARP) repeated_loads = 0, let_others_run();
  } else {
    overrun_array = nullptr;
  }
  if (!in_shared_memory(address)) return access_global(address, size, use);
  overrun_array = nullptr;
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
  if (cudaemu::in_kernel()) cudaemu::overrun_array = overrun->array->name;
}

EXPORTED void __ubsan_handle_divrem_overflow() { cudaemu::fault("divided an integer by zero"); }

EXPORTED void __asan_unregister_globals() {}
EXPORTED void __asan_handle_no_return() {}
EXPORTED void __asan_before_dynamic_init() {}
EXPORTED void __asan_after_dynamic_init() {}

// The linker sends these here. The C library's do not order the zeros, or skip a signalling NaN.
EXPORTED float __wrap_fmaxf(float a, float b) {
  return a > b || b != b || (a == b && __builtin_signbit(b)) ? a : b;
}
EXPORTED float __wrap_fminf(float a, float b) {
  return a < b || b != b || (a == b && __builtin_signbit(a)) ? a : b;
}
