// What NVIDIA's headers give a 16-bit float only on the device. cuda_fp16.h and cuda_bf16.h each
// include this, with CUDAEMU_HALF and CUDAEMU_PAIR defined as the types, and CUDAEMU_NAMED(before,
// after) as the name of a function that has the type's in the middle.
// They are templates, so that NVIDIA's own take their place in a release that has them on the host.

#define CUDAEMU_WIDEN CUDAEMU_NAMED(__, 2float)
#define CUDAEMU_NARROW CUDAEMU_NAMED(__float2, _rn)

CUDAEMU_SHUFFLES(CUDAEMU_HALF) CUDAEMU_SHUFFLES(CUDAEMU_PAIR)

#define CUDAEMU_HALF_FUNCTION(name, formula) \
  template <class = void> \
  CUDAEMU_HALF h##name(CUDAEMU_HALF value) { \
    const float x = CUDAEMU_WIDEN(value); \
    return CUDAEMU_NARROW(formula); \
  } \
  template <class = void> \
  CUDAEMU_PAIR h2##name(CUDAEMU_PAIR pair) { return CUDAEMU_PAIR(h##name(pair.x), h##name(pair.y)); }
CUDAEMU_HALF_FUNCTION(ceil, ceilf(x)) CUDAEMU_HALF_FUNCTION(floor, floorf(x))
CUDAEMU_HALF_FUNCTION(rint, rintf(x)) CUDAEMU_HALF_FUNCTION(trunc, truncf(x))
CUDAEMU_HALF_FUNCTION(sin, sinf(x)) CUDAEMU_HALF_FUNCTION(cos, cosf(x))
CUDAEMU_HALF_FUNCTION(exp, expf(x)) CUDAEMU_HALF_FUNCTION(log, logf(x))
CUDAEMU_HALF_FUNCTION(exp2, exp2f(x)) CUDAEMU_HALF_FUNCTION(log2, log2f(x))
CUDAEMU_HALF_FUNCTION(exp10, exp10f(x)) CUDAEMU_HALF_FUNCTION(log10, log10f(x))
CUDAEMU_HALF_FUNCTION(sqrt, sqrtf(x)) CUDAEMU_HALF_FUNCTION(rsqrt, rsqrtf(x))
CUDAEMU_HALF_FUNCTION(rcp, 1 / x)
CUDAEMU_HALF_FUNCTION(tanh, tanhf(x)) CUDAEMU_HALF_FUNCTION(tanh_approx, tanhf(x))
#undef CUDAEMU_HALF_FUNCTION

#define CUDAEMU_HALF_FMA(suffix, formula) \
  template <class = void> \
  CUDAEMU_HALF __hfma##suffix(CUDAEMU_HALF a, CUDAEMU_HALF b, CUDAEMU_HALF c) { \
    const float x = cudaemu::fma_rounded_to_odd(CUDAEMU_WIDEN(a), CUDAEMU_WIDEN(b), CUDAEMU_WIDEN(c)); \
    return CUDAEMU_NARROW(formula); \
  } \
  template <class = void> \
  CUDAEMU_PAIR __hfma2##suffix(CUDAEMU_PAIR a, CUDAEMU_PAIR b, CUDAEMU_PAIR c) { \
    return CUDAEMU_PAIR(__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)); \
  }
CUDAEMU_HALF_FMA(, x) CUDAEMU_HALF_FMA(_sat, __saturatef(x)) CUDAEMU_HALF_FMA(_relu, x <= 0 ? 0 : x)
#undef CUDAEMU_HALF_FMA

#define CUDAEMU_HALF_TO(Integer, suffix, whole) \
  template <class = void> \
  Integer CUDAEMU_NAMED(__, suffix)(CUDAEMU_HALF x) { return cudaemu::saturated<Integer>(whole(CUDAEMU_WIDEN(x))); }
#define CUDAEMU_HALF_FROM(Integer, name, mode) \
  template <class = void> \
  CUDAEMU_HALF CUDAEMU_NAMED(__##name##2, mode)(Integer x) { return CUDAEMU_NAMED(__float2, mode)(cudaemu::rounded_to_odd(x)); }
#define CUDAEMU_HALF_CONVERSIONS(Integer, name) \
  CUDAEMU_HALF_TO(Integer, 2##name##_rn, rintf) \
  CUDAEMU_HALF_TO(Integer, 2##name##_rd, floorf) \
  CUDAEMU_HALF_TO(Integer, 2##name##_ru, ceilf) \
  CUDAEMU_HALF_FROM(Integer, name, _rz) \
  CUDAEMU_HALF_FROM(Integer, name, _rd) \
  CUDAEMU_HALF_FROM(Integer, name, _ru)
CUDAEMU_HALF_CONVERSIONS(short, short) CUDAEMU_HALF_CONVERSIONS(unsigned short, ushort)
CUDAEMU_HALF_CONVERSIONS(int, int) CUDAEMU_HALF_CONVERSIONS(unsigned, uint)
CUDAEMU_HALF_CONVERSIONS(long long, ll) CUDAEMU_HALF_CONVERSIONS(unsigned long long, ull)

CUDAEMU_LAZY CUDAEMU_HALF atomicAdd(CUDAEMU_HALF* address, CUDAEMU_HALF value) {
  return cudaemu::atomically(address, cudaemu::Atomic::accumulating, [=](CUDAEMU_HALF old) {
    return CUDAEMU_NARROW(cudaemu::fma_rounded_to_odd(CUDAEMU_WIDEN(old), 1, CUDAEMU_WIDEN(value)));
  });
}
CUDAEMU_LAZY CUDAEMU_PAIR atomicAdd(CUDAEMU_PAIR* address, CUDAEMU_PAIR value) {
  return CUDAEMU_PAIR(atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y));
}

#undef CUDAEMU_HALF
#undef CUDAEMU_PAIR
#undef CUDAEMU_NAMED
