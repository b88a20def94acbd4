// The integer intrinsics.
#pragma once

inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

// The place of the offset-th set bit, counting up or down from `base`.
inline unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (!offset) return mask >> base & 1 ? base : ~0u;
  for (const int step = offset > 0 ? 1 : -1; base < 32; base += step)
    if (mask >> base & 1 && !(offset -= step)) return base;
  return ~0u;
}

inline int __mulhi(int a, int b) { return static_cast<long long>(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return cudaemu::Word(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return static_cast<__int128>(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline unsigned __sad(int a, int b, unsigned c) { return llabs(0ll + a - b) + c; }
inline unsigned __usad(unsigned a, unsigned b, unsigned c) { return llabs(0ll + a - b) + c; }
inline int __rhadd(int a, int b) { return (1ll + a + b) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return (0ll + a + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return (1ll + a + b) >> 1; }

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return (cudaemu::Word(high) << 32 | low) << min(shift, 32u) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return (cudaemu::Word(high) << 32 | low) >> min(shift, 32u);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift % 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift % 32);
}

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= ((cudaemu::Word(y) << 32 | x) >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

#define CUDAEMU_DOT(T, Byte, Bytes)                                                      \
  inline T __dp4a(T a, T b, T sum) {                                                     \
    for (int shift = 0; shift < 32; shift += 8) sum += Byte(a >> shift) * Byte(b >> shift); \
    return sum;                                                                          \
  }                                                                                      \
  inline T __dp4a(Bytes a, Bytes b, T sum) { return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
CUDAEMU_DOT(int, std::int8_t, char4) CUDAEMU_DOT(unsigned, std::uint8_t, uchar4)

// On each byte or each half of a word. `least` and `most` are the part's.
#define CUDAEMU_PARTS(name, Part, formula)                                          \
  template <class = void>                                                           \
  unsigned name(unsigned x, unsigned y) {                                           \
    constexpr int bits = 8 * sizeof(Part), most = (1 << (bits - std::is_signed_v<Part>)) - 1; \
    constexpr int least = Part(~most);                                              \
    unsigned result = 0;                                                            \
    for (int shift = 0; shift < 32; shift += bits) {                                \
      const int a = Part(x >> shift), b = Part(y >> shift);                         \
      result |= unsigned(std::make_unsigned_t<Part>(formula)) << shift;             \
    }                                                                               \
    return result;                                                                  \
  }
#define CUDAEMU_UNSIGNED_PARTS(name, formula) \
  CUDAEMU_PARTS(name##4, std::uint8_t, formula) CUDAEMU_PARTS(name##2, std::uint16_t, formula)
#define CUDAEMU_ALL_PARTS(name, suffix, formula)            \
  CUDAEMU_UNSIGNED_PARTS(name##u##suffix, formula)          \
  CUDAEMU_PARTS(name##s##suffix##4, std::int8_t, formula)   \
  CUDAEMU_PARTS(name##s##suffix##2, std::int16_t, formula)
CUDAEMU_UNSIGNED_PARTS(__vadd, a + b) CUDAEMU_UNSIGNED_PARTS(__vsub, a - b)
CUDAEMU_UNSIGNED_PARTS(__vcmpeq, -(a == b)) CUDAEMU_UNSIGNED_PARTS(__vcmpne, -(a != b))
CUDAEMU_ALL_PARTS(__vadd, s, max(least, min(most, a + b)))
CUDAEMU_ALL_PARTS(__vsub, s, max(least, min(most, a - b)))
CUDAEMU_ALL_PARTS(__vmax, , max(a, b)) CUDAEMU_ALL_PARTS(__vmin, , min(a, b))
CUDAEMU_ALL_PARTS(__vcmpgt, , -(a > b)) CUDAEMU_ALL_PARTS(__vcmplt, , -(a < b))
