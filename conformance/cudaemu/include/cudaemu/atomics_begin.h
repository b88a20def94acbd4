// From here to atomics_end.h, libcu++'s atomics are the emulation's. g++'s own would be reported as
// plain accesses, and so as races.
#include <atomic>

#ifndef CUDAEMU_FETCH
namespace cudaemu {

// As strong as any order that may have been asked for.
template <class T, class Function>
CUDAEMU_INLINE auto in_order(const volatile T* address, Atomic kind, Function change) {
  fence();
  return atomically(const_cast<T*>(address), kind, change);
}

template <class T>
CUDAEMU_INLINE bool compare_exchange(volatile T* address, T* expected, const T* desired) {
  const auto same = [=](const T& old) { return !__builtin_memcmp(&old, expected, sizeof old); };
  const T old = in_order(address, Atomic::polled, [=](T old) { return same(old) ? *desired : old; });
  const bool swapped = same(old);
  *expected = old;
  return swapped;
}

}  // namespace cudaemu

#define CUDAEMU_FETCH(address, kind, formula) \
  ::cudaemu::in_order(address, ::cudaemu::Atomic::kind, [&](auto old) -> decltype(old) { return formula; })
#endif

#define __atomic_load(address, result, order) (*(result) = CUDAEMU_FETCH(address, polled, old))
#define __atomic_store(address, value, order) CUDAEMU_FETCH(address, exchange, *(value))
#define __atomic_exchange(address, value, result, order) (*(result) = CUDAEMU_FETCH(address, exchange, *(value)))
#define __atomic_compare_exchange(address, expected, desired, ...) ::cudaemu::compare_exchange(address, expected, desired)
#define __atomic_fetch_add(address, value, order) CUDAEMU_FETCH(address, accumulating, old + (value))
#define __atomic_fetch_sub(address, value, order) CUDAEMU_FETCH(address, accumulating, old - (value))
#define __atomic_fetch_and(address, value, order) CUDAEMU_FETCH(address, accumulating, old & (value))
#define __atomic_fetch_or(address, value, order) CUDAEMU_FETCH(address, accumulating, old | (value))
#define __atomic_fetch_xor(address, value, order) CUDAEMU_FETCH(address, accumulating, old ^ (value))
#define __atomic_thread_fence(order) ::cudaemu::fence()
