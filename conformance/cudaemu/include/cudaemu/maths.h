// CUDA's maths beyond the C library's. A fast intrinsic follows the formula that CUDA documents for
// it, so that it loses accuracy where a GPU's does, though not the same bits.
#pragma once
#include <fenv.h>

#define CUDAEMU_MIN_MAX(Result, First, Second) \
  constexpr Result min(First a, Second b) { return b < a ? b : a; } \
  constexpr Result max(First a, Second b) { return a < b ? b : a; }
#define CUDAEMU_SIGNS(T)                                                         \
  CUDAEMU_MIN_MAX(T, T, T) CUDAEMU_MIN_MAX(unsigned T, unsigned T, unsigned T)   \
  CUDAEMU_MIN_MAX(unsigned T, T, unsigned T) CUDAEMU_MIN_MAX(unsigned T, unsigned T, T)
CUDAEMU_SIGNS(int) CUDAEMU_SIGNS(long) CUDAEMU_SIGNS(long long)
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
#define CUDAEMU_DOUBLES(A, B)                                             \
  inline double min(A a, B b) { return fmin(double(a), double(b)); }      \
  inline double max(A a, B b) { return fmax(double(a), double(b)); }
CUDAEMU_DOUBLES(double, double) CUDAEMU_DOUBLES(float, double) CUDAEMU_DOUBLES(double, float)

namespace cudaemu {

// sin(π (x + turn / 2)), exact at the multiples of a half.
inline double sine_of_half_turns(double x, int turn) {
  int halves;
  const double rest = M_PI * remquo(x, 0.5, &halves);
  const double value = (halves + turn) & 1 ? cos(rest) : sin(rest);
  return value == 0 ? (turn ? 0 : copysign(0, x)) : (halves + turn) & 2 ? -value : value;
}

// Where a function that rises through [low, high] has this value.
template <class Function>
double solve(Function function, double value, double low, double high) {
  for (double middle; middle = low / 2 + high / 2, low < middle && middle < high;)
    (function(middle) < value ? low : high) = middle;
  return high;
}

inline double inverse_erfc(double y) {
  if (!(y > 0 && y < 2)) return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
  return y == 1 ? 0 : solve([](double x) { return -erfc(x); }, -y, -6, 28);
}

inline double inverse_erf(double y) {
  if (y == 0 || !(fabs(y) < 0.5)) return y == 0 ? y : copysign(inverse_erfc(1 - fabs(y)), y);
  return solve([](double x) { return erf(x); }, y, -1, 1);
}

inline double scaled_erfc(long double x) {
  return x < 100 ? expl(x * x) * erfcl(x) : (1 - (0.5L - 0.75L / (x * x)) / (x * x)) / (x * sqrtl(M_PI));
}

// `formula` gets its operands only once the mode is set.
template <class T, class Function, class... Operands>
T rounded(int mode, Function formula, volatile Operands... operands) {
  fesetround(mode);
  const volatile T result = formula(operands...);
  fesetround(FE_TONEAREST);
  return result;
}

// A float that rounds to 16 bits as the exact value does: if inexact, it ends in a one.
inline float rounded_to_odd(long double exact, long double lost = 0) {
  const float near = exact;
  const long double error = exact - near + lost;
  if (error == 0 || !std::isfinite(near) || bits_as<unsigned>(near) & 1) return near;
  return nextafterf(near, error > 0 ? INFINITY : -INFINITY);
}

inline float fma_rounded_to_odd(double a, double b, double c) {
  const double product = a * b, sum = product + c, part = sum - product;
  return rounded_to_odd(sum, (product - (sum - part)) + (c - part));
}

// As PTX's cvt: a NaN gives 0, or the sign bit alone for 64 bits, and the rest saturates.
template <class Integer>
Integer saturated(long double whole) {
  constexpr int bits = 8 * sizeof(Integer);
  constexpr Integer most = Integer(~0ull >> (64 - bits + std::is_signed_v<Integer>)), least = ~most;
  if (whole != whole) return bits == 64 ? Integer(1ull << 63) : 0;
  return whole >= most ? most : whole <= least ? least : Integer(whole);
}

}  // namespace cudaemu

// With C linkage, as newer C libraries declare some of them.
#define CUDAEMU_FUNCTION(name, formula)                                     \
  extern "C" inline double name(double x) noexcept { return formula; }      \
  extern "C" inline float name##f(float x) noexcept { return name(double(x)); } \
  inline float name(float x) noexcept { return name##f(x); }
CUDAEMU_FUNCTION(rsqrt, 1 / sqrt(x))
CUDAEMU_FUNCTION(rcbrt, 1 / cbrt(x))
CUDAEMU_FUNCTION(sinpi, cudaemu::sine_of_half_turns(x, 0))
CUDAEMU_FUNCTION(cospi, cudaemu::sine_of_half_turns(x, 1))
CUDAEMU_FUNCTION(normcdf, erfc(-x * M_SQRT1_2) / 2)
CUDAEMU_FUNCTION(erfcx, cudaemu::scaled_erfc(x))
CUDAEMU_FUNCTION(erfinv, cudaemu::inverse_erf(x))
CUDAEMU_FUNCTION(erfcinv, cudaemu::inverse_erfc(x))
CUDAEMU_FUNCTION(normcdfinv, -M_SQRT2 * cudaemu::inverse_erfc(2 * x))
inline float exp10(float x) noexcept { return exp10f(x); }
inline void sincospi(double x, double* sine, double* cosine) { *sine = sinpi(x), *cosine = cospi(x); }
inline void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }
inline void sincospi(float x, float* sine, float* cosine) { sincospif(x, sine, cosine); }
inline double rhypot(double x, double y) { return 1 / hypot(x, y); }
inline float rhypotf(float x, float y) { return rhypot(x, y); }
inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline float norm3df(float x, float y, float z) { return norm3d(x, y, z); }
inline float rnorm3df(float x, float y, float z) { return 1 / norm3d(x, y, z); }
inline float norm4df(float x, float y, float z, float w) { return hypot(norm3d(x, y, z), double(w)); }
inline float rnorm4df(float x, float y, float z, float w) { return 1 / hypot(norm3d(x, y, z), double(w)); }
inline float fdividef(float x, float y) { return x / y; }

// The C library's own stores would go unchecked, and be taken for memory that was never written.
template <class T>
CUDAEMU_INLINE void cudaemu_sincos(std::common_type_t<T> x, T* sine, T* cosine) {
  *sine = sin(x), *cosine = cos(x);
}
#define sincosf(...) cudaemu_sincos(__VA_ARGS__)
#define sincos(...) cudaemu_sincos(__VA_ARGS__)

// The C library declares these names, and exports none of them.
#define __expf cudaemu_expf
#define __exp10f cudaemu_exp10f
#define __logf cudaemu_logf
#define __log2f cudaemu_log2f
#define __log10f cudaemu_log10f
#define __powf cudaemu_powf
#define __sinf cudaemu_sinf
#define __cosf cudaemu_cosf
#define __tanf cudaemu_tanf
#define __tanhf tanhf
#define __exp2f exp2f
#define __sincosf cudaemu_sincosf
inline float __expf(float x) { return exp2f(x * float(M_LOG2E)); }
inline float __exp10f(float x) { return exp2f(x * float(M_LN10 / M_LN2)); }
inline float __log2f(float x) { return log2f(x); }
inline float __logf(float x) { return log2f(x) * float(M_LN2); }
inline float __log10f(float x) { return log2f(x) * float(M_LN2 / M_LN10); }
inline float __powf(float x, float y) { return exp2f(y * log2f(x)); }
// The angle is rounded to FP32 in turns, so the error grows with it.
inline float __sinf(float x) { return sinpi(2.0 * (x * float(M_1_PI / 2))); }
inline float __cosf(float x) { return cospi(2.0 * (x * float(M_1_PI / 2))); }
inline float __tanf(float x) { return __sinf(x) / __cosf(x); }
CUDAEMU_INLINE void __sincosf(float x, float* sine, float* cosine) { *sine = __sinf(x), *cosine = __cosf(x); }
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * copysignf(0, y) : x / y; }
inline float __saturatef(float x) { return x > 0 ? fminf(x, 1) : 0; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }

// Each takes its name without the suffix for the rounding mode. Templates cost least while unused.
#define CUDAEMU_DIRECTED(Result, name, parameters, operands, formula, mode)                \
  template <class = void>                                                                  \
  Result name parameters {                                                                 \
    return cudaemu::rounded<Result>(mode, [] parameters { return Result(formula); }, CUDAEMU_UNPACK operands); \
  }
#define CUDAEMU_ROUNDED(Result, name, parameters, operands, formula)                  \
  inline Result name##_rn parameters { return formula; }                              \
  CUDAEMU_DIRECTED(Result, name##_rz, parameters, operands, formula, FE_TOWARDZERO)   \
  CUDAEMU_DIRECTED(Result, name##_ru, parameters, operands, formula, FE_UPWARD)       \
  CUDAEMU_DIRECTED(Result, name##_rd, parameters, operands, formula, FE_DOWNWARD)
#define CUDAEMU_ARITHMETIC(T, prefix)                            \
  CUDAEMU_ROUNDED(T, prefix##add, (T a, T b), (a, b), a + b)     \
  CUDAEMU_ROUNDED(T, prefix##sub, (T a, T b), (a, b), a - b)     \
  CUDAEMU_ROUNDED(T, prefix##mul, (T a, T b), (a, b), a * b)     \
  CUDAEMU_ROUNDED(T, prefix##div, (T a, T b), (a, b), a / b)     \
  CUDAEMU_ROUNDED(T, prefix##rcp, (T a), (a), 1 / a)             \
  CUDAEMU_ROUNDED(T, prefix##sqrt, (T a), (a), sqrt(a))
CUDAEMU_ARITHMETIC(float, __f) CUDAEMU_ARITHMETIC(double, __d)
CUDAEMU_ROUNDED(float, __fmaf, (float a, float b, float c), (a, b, c), fmaf(a, b, c))
CUDAEMU_ROUNDED(float, __fmaf_ieee, (float a, float b, float c), (a, b, c), fmaf(a, b, c))
CUDAEMU_ROUNDED(double, __fma, (double a, double b, double c), (a, b, c), fma(a, b, c))
CUDAEMU_ROUNDED(float, __double2float, (double a), (a), a)

#define CUDAEMU_TO_INTEGER(From, name, Integer)                                      \
  inline Integer name##_rn(From x) { return cudaemu::saturated<Integer>(rint(x)); }  \
  inline Integer name##_rz(From x) { return cudaemu::saturated<Integer>(trunc(x)); } \
  inline Integer name##_ru(From x) { return cudaemu::saturated<Integer>(ceil(x)); }  \
  inline Integer name##_rd(From x) { return cudaemu::saturated<Integer>(floor(x)); }
#define CUDAEMU_CONVERSIONS(Integer, short_name)                            \
  CUDAEMU_TO_INTEGER(float, __float2##short_name, Integer)                  \
  CUDAEMU_TO_INTEGER(double, __double2##short_name, Integer)                \
  CUDAEMU_ROUNDED(float, __##short_name##2float, (Integer a), (a), a)       \
  CUDAEMU_ROUNDED(double, __##short_name##2double, (Integer a), (a), a)
CUDAEMU_CONVERSIONS(int, int) CUDAEMU_CONVERSIONS(unsigned, uint)
CUDAEMU_CONVERSIONS(long long, ll) CUDAEMU_CONVERSIONS(unsigned long long, ull)

CUDAEMU_INLINE int __float_as_int(float x) { return cudaemu::bits_as<int>(x); }
CUDAEMU_INLINE unsigned __float_as_uint(float x) { return cudaemu::bits_as<unsigned>(x); }
CUDAEMU_INLINE float __int_as_float(int x) { return cudaemu::bits_as<float>(x); }
CUDAEMU_INLINE float __uint_as_float(unsigned x) { return cudaemu::bits_as<float>(x); }
CUDAEMU_INLINE long long __double_as_longlong(double x) { return cudaemu::bits_as<long long>(x); }
CUDAEMU_INLINE double __longlong_as_double(long long x) { return cudaemu::bits_as<double>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(cudaemu::Word(high) << 32 | unsigned(low));
}
