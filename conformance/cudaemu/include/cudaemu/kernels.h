// What rewrite.py turns kernels and shared variables into, and the built-in variables.
#pragma once

#pragma GCC visibility push(hidden)
inline uint3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;
constexpr int warpSize = cudaemu::warp_lanes;

namespace cudaemu {

inline Module module{&threadIdx, &blockIdx, &blockDim, &gridDim, CUDAEMU_CHECKED, nullptr};

template <class Signature>
struct Parameters;

template <class... Types>
struct Parameters<void(Types...)> {
  static constexpr std::size_t sizes[] = {sizeof(Types)..., 0};

  template <std::size_t... i>
  static void call_with(const void* function, void** arguments, std::index_sequence<i...>) {
    ((void (*)(Types...))function)(*static_cast<Types*>(arguments[i])...);
  }
  static void call(const void* function, void** arguments) {
    call_with(function, arguments, std::index_sequence_for<Types...>{});
  }
};

// Its arguments are those of __launch_bounds__.
template <class Signature>
constexpr Kernel describe(unsigned most_threads = max_block, unsigned = 0, unsigned = 0) {
  return {&module, Parameters<Signature>::call, Parameters<Signature>::sizes,
          most_threads && most_threads < max_block ? most_threads : max_block};
}

// Each thread gets its own copy of the bytes of the arguments, which `Body` has captured.
template <class Body>
void run_thread(const void* arguments) {
  union Own {
    Body body;
    CUDAEMU_INLINE Own() {}
    CUDAEMU_INLINE ~Own() {}
  } own;
#if CUDAEMU_CHECKED
  copy_unchecked(&own, arguments, sizeof(Body));
#else
  __builtin_memcpy(static_cast<void*>(&own), arguments, sizeof(Body));
#endif
  own.body();
}

template <class Body>
CUDAEMU_INLINE void run(Kernel& kernel, const Body& body) noexcept {
  launch(kernel, run_thread<Body>, &body);
}

template <class T>
CUDAEMU_INLINE T& shared(const char* name) noexcept {
  return *static_cast<T*>(static_shared(module, sizeof(T), name));
}

// Without a call before it, gcov gives the branch of a static's guard to the user's line above.
inline void end_basic_block() noexcept {}

template <class T>
using Unbounded = std::conditional_t<std::is_array_v<T>, std::remove_extent_t<T>[], T>;

template <class T>
CUDAEMU_INLINE Unbounded<T>& extern_shared(const char*) noexcept {
  return *static_cast<Unbounded<T>*>(dynamic_shared());
}

// If it were always inlined, gcov would give its branch to the line of each `return`.
constexpr void returns() noexcept {
  if (!__builtin_is_constant_evaluated()) note_return();
}

template <class To, class From>
CUDAEMU_INLINE To bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return __builtin_bit_cast(To, value);
}

}  // namespace cudaemu
#pragma GCC visibility pop

// Never defined, so that only code that is used fails to link. diagnosis.py knows the name.
extern "C" void cudaemu_inline_ptx();

CUDAEMU_INLINE void __trap() { cudaemu::trap(); }
CUDAEMU_INLINE void __brkpt() { cudaemu::trap(); }
CUDAEMU_INLINE void __nanosleep(unsigned) { cudaemu::let_others_run(); }
inline long long clock64() { return clock(); }
inline unsigned __isShared(const void* address) { return cudaemu::is_shared(address); }
inline unsigned __isGlobal(const void* address) { return !cudaemu::is_shared(address); }
inline std::size_t __cvta_generic_to_shared(const void* address) { return std::size_t(address); }
// A kernel starts only when the one before has ended.
inline void cudaGridDependencySynchronize() {}
inline void cudaTriggerProgrammaticLaunchCompletion() {}

// Loads and stores with hints for the caches.
#define CUDAEMU_LOAD(name) \
  template <class T>       \
  CUDAEMU_INLINE T name(const T* address) { return *address; }
#define CUDAEMU_STORE(name) \
  template <class T>        \
  CUDAEMU_INLINE void name(T* address, std::common_type_t<T> value) { *address = value; }
CUDAEMU_LOAD(__ldg) CUDAEMU_LOAD(__ldca) CUDAEMU_LOAD(__ldcg)
CUDAEMU_LOAD(__ldcs) CUDAEMU_LOAD(__ldlu) CUDAEMU_LOAD(__ldcv)
CUDAEMU_STORE(__stwb) CUDAEMU_STORE(__stcg) CUDAEMU_STORE(__stcs) CUDAEMU_STORE(__stwt)
