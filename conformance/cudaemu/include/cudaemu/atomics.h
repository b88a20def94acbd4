// Atomics. No other thread runs between the load and the store.
#pragma once

namespace cudaemu {

// Nothing but the runtime may touch *address, or that would count as a plain access.
template <class T, class Function>
CUDAEMU_INLINE T atomically(T* address, Atomic kind, Function change) {
  T old;
  begin_atomic(address, &old, sizeof old, kind);
  const T changed = change(old);
  end_atomic(address, &changed, sizeof changed);
  return old;
}

// In global memory, a GPU's atomic sum of floats flushes subnormals.
inline float atomic_sum(const void* address, float a, float b) {
  const auto flushed = [](float x) { return fabsf(x) < __FLT_MIN__ ? copysignf(0, x) : x; };
  return is_shared(address) ? a + b : flushed(flushed(a) + flushed(b));
}

}  // namespace cudaemu

#define CUDAEMU_UNPACK(...) __VA_ARGS__
#define CUDAEMU_SCOPE(T, name, parameters, kind, formula)                                       \
  CUDAEMU_LAZY T name(T* address, CUDAEMU_UNPACK parameters) {                                \
    return cudaemu::atomically(address, cudaemu::Atomic::kind, [=](T old) -> T { return formula; }); \
  }
#define CUDAEMU_ATOMIC(T, name, parameters, kind, formula)   \
  CUDAEMU_SCOPE(T, name, parameters, kind, formula)          \
  CUDAEMU_SCOPE(T, name##_block, parameters, kind, formula)  \
  CUDAEMU_SCOPE(T, name##_system, parameters, kind, formula)
#define CUDAEMU_ADD(T, formula) CUDAEMU_ATOMIC(T, atomicAdd, (T value), accumulating, formula)
#define CUDAEMU_CAS(T) \
  CUDAEMU_ATOMIC(T, atomicCAS, (T expected, T value), polled, old == expected ? value : old)
#define CUDAEMU_ORDERED(T)                                                  \
  CUDAEMU_ATOMIC(T, atomicMin, (T value), polled, value < old ? value : old) \
  CUDAEMU_ATOMIC(T, atomicMax, (T value), polled, value > old ? value : old) \
  CUDAEMU_ATOMIC(T, atomicAnd, (T value), polled, old & value)               \
  CUDAEMU_ATOMIC(T, atomicOr, (T value), polled, old | value)                \
  CUDAEMU_ATOMIC(T, atomicXor, (T value), accumulating, old ^ value)
#define CUDAEMU_INTEGER(T)                                  \
  CUDAEMU_ADD(T, old + value) CUDAEMU_CAS(T) CUDAEMU_ORDERED(T) \
  CUDAEMU_ATOMIC(T, atomicExch, (T value), exchange, value)

CUDAEMU_INTEGER(int) CUDAEMU_INTEGER(unsigned) CUDAEMU_INTEGER(unsigned long long)
CUDAEMU_ORDERED(long long)
CUDAEMU_CAS(unsigned short)
CUDAEMU_ADD(float, cudaemu::atomic_sum(address, old, value))
CUDAEMU_ADD(double, old + value)
CUDAEMU_ATOMIC(float, atomicExch, (float value), exchange, value)
CUDAEMU_ATOMIC(int, atomicSub, (int value), accumulating, old - value)
CUDAEMU_ATOMIC(unsigned, atomicSub, (unsigned value), accumulating, old - value)
CUDAEMU_ATOMIC(unsigned, atomicInc, (unsigned most), accumulating, old >= most ? 0 : old + 1)
CUDAEMU_ATOMIC(unsigned, atomicDec, (unsigned most), accumulating, !old || old > most ? most : old - 1)

CUDAEMU_LAZY float2 atomicAdd(float2* address, float2 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
}
CUDAEMU_LAZY float4 atomicAdd(float4* address, float4 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y),
          atomicAdd(&address->z, value.z), atomicAdd(&address->w, value.w)};
}
