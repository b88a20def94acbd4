/* Written by `opconform header`. Do not edit.
 *
 * Define any of the ops below, build a shared library, and run `opconform run --port LIB.so`.
 * Arrays are row-major, may be empty, and have only their element's alignment.
 * Widen the inputs to FP32, and round once, in the store. `opconform explain OP` gives the rules.
 *
 * A CUDA library defines OPCONFORM_CUDA before it includes this file. Its ops then get device
 * pointers and a stream, and need not wait for their kernels.
 */
#ifndef OPCONFORM_H
#define OPCONFORM_H

#include <stdint.h>
#include <string.h>

#define OPCONFORM_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* What an op returns. Any other status, such as a cudaError_t, fails the clause. */
enum {
    OPCONFORM_OK = 0,
    OPCONFORM_UNSUPPORTED = -1000 /* for every call with these dtypes */
};

typedef int32_t opconform_dtype;
enum {
    OPCONFORM_FP32 = 1,
    OPCONFORM_FP16 = 2,
    OPCONFORM_BF16 = 3,
    OPCONFORM_FP64 = 4,
    OPCONFORM_INT8 = 5
};

/* Including this file exports its version, a checksum of the codes and prototypes. */
OPCONFORM_EXPORT __attribute__((weak)) int64_t opconform_abi = 2883746158;

/* Define any of these, as in `const int64_t opconform_alignment = 16;`, to be judged within it.
 * A width is D or inner. An op that takes n, rms_norm_vector aside, may get many rows of it. */
OPCONFORM_EXPORT extern const int64_t opconform_width_multiple;
OPCONFORM_EXPORT extern const int64_t opconform_max_width;
OPCONFORM_EXPORT extern const int64_t opconform_alignment; /* in bytes, of each array's start */
OPCONFORM_EXPORT extern const int64_t opconform_slow;      /* 1 leaves out the largest shapes */

#ifndef OPCONFORM_CUDA

/* Adds one vector to every row.
 *   y inout [rows, D]: the rows, then the sums
 *   bias in [D]: one term per column */
OPCONFORM_EXPORT int opconform_add_row_bias_inplace(
    opconform_dtype dtype, int64_t rows, int64_t D,
    void *y, const void *bias);

/* Replaces y with a weighted sum of y and x.
 *   y inout [n]: one term, then the sum
 *   x in [n]: the other term
 *   a: the weight of y
 *   b: the weight of x
 * y may be the very same array as x. */
OPCONFORM_EXPORT int opconform_axpby_inplace(
    opconform_dtype dtype, int64_t n,
    void *y, const void *x, float a, float b);

/* Multiplies every row by one vector, as an AdaLN gate does.
 *   x in [rows, D]: the rows
 *   v in [D]: one factor per column
 *   y out [rows, D]: the products
 * y may be the very same array as x. */
OPCONFORM_EXPORT int opconform_broadcast_mul(
    opconform_dtype dtype, int64_t rows, int64_t D,
    const void *x, const void *v, void *y);

/* Converts among FP32, FP16 and BF16, or copies within one dtype.
 *   src in [n] of src_dtype: the values
 *   dst out [n] of dst_dtype: the values in the new dtype */
OPCONFORM_EXPORT int opconform_cast(
    opconform_dtype src_dtype, opconform_dtype dst_dtype, int64_t n,
    const void *src, void *dst);

/* Limits each value to a range, in place.
 *   y inout [n]: the values
 *   lo: the lower bound
 *   hi: the upper bound */
OPCONFORM_EXPORT int opconform_clamp(
    opconform_dtype dtype, int64_t n,
    void *y, float lo, float hi);

/* Divides y by x, element by element.
 *   y inout [n]: the dividend, then the quotient
 *   x in [n]: the divisor
 * y may be the very same array as x. */
OPCONFORM_EXPORT int opconform_div_inplace(
    opconform_dtype dtype, int64_t n,
    void *y, const void *x);

/* Scales and shifts every row, as AdaLN does after its normalisation.
 *   x in [rows, D]: the rows
 *   scale in [D]: one gain per column, less 1
 *   shift in [D]: one offset per column
 *   y out [rows, D]: the modulated rows
 * y may be the very same array as x. */
OPCONFORM_EXPORT int opconform_modulate(
    opconform_dtype dtype, int64_t rows, int64_t D,
    const void *x, const void *scale, const void *shift, void *y);

/* Multiplies y by x, element by element.
 *   y inout [n]: one factor, then the product
 *   x in [n]: the other factor
 * y may be the very same array as x. */
OPCONFORM_EXPORT int opconform_mul_inplace(
    opconform_dtype dtype, int64_t n,
    void *y, const void *x);

/* The gradients of rms_norm_forward: dx is overwritten and dgamma is added to.
 *   x in [rows, D]: the forward op's rows, each with its own r and P
 *   gamma in [D]: the forward op's gains
 *   dy in [rows, D]: the gradient of the forward op's y
 *   eps: added to the mean of the squares: 0, or from 2⁻⁴⁰ to 1
 *   dx out [rows, D]: the gradient of x
 *   dgamma inout [D]: the gradient of gamma, added to its old value */
OPCONFORM_EXPORT int opconform_rms_norm_backward(
    opconform_dtype dtype, int64_t rows, int64_t D,
    const void *x, const void *gamma, const void *dy, float eps, void *dx, void *dgamma);

/* Divides each row by its root mean square, and scales its columns.
 *   x in [rows, D]: the rows, each with its own r
 *   gamma in [D]: one gain per column
 *   eps: added to the mean of the squares: 0, or from 2⁻⁴⁰ to 1
 *   y out [rows, D]: the normalised rows
 * y may be the very same array as x. */
OPCONFORM_EXPORT int opconform_rms_norm_forward(
    opconform_dtype dtype, int64_t rows, int64_t D,
    const void *x, const void *gamma, float eps, void *y);

/* Normalises over the middle axis of a tensor, with a dtype for each argument.
 *   x in [outer, inner, stride] of x_dtype: the tensor, with one r for each (outer, stride)
 *   scale in [inner] of scale_dtype: one gain per inner index
 *   bias in [inner] of scale_dtype or NULL: one offset per inner index
 *   eps: added to the mean of the squares: 0, or from 2⁻⁴⁰ to 1
 *   y out [outer, inner, stride] of y_dtype: the normalised tensor
 *   inv_rms out [outer, stride] of compute or NULL: r */
OPCONFORM_EXPORT int opconform_rms_norm_strided(
    opconform_dtype x_dtype, opconform_dtype scale_dtype, opconform_dtype y_dtype,
    opconform_dtype compute, int64_t outer, int64_t inner, int64_t stride,
    const void *x, const void *scale, const void *bias, float eps, void *y, void *inv_rms);

/* Normalises one vector of any length, with a scalar gain and offset.
 *   x in [n]: the vector, with one r over all of it
 *   gamma: the gain
 *   beta: the offset
 *   eps: added to the mean of the squares: 0, or from 2⁻⁴⁰ to 1
 *   y out [n]: the normalised vector */
OPCONFORM_EXPORT int opconform_rms_norm_vector(
    opconform_dtype dtype, int64_t n,
    const void *x, float gamma, float beta, float eps, void *y);

/* Marks the values that are strictly above a threshold.
 *   x in [n]: the values
 *   t: the threshold
 *   y out [n]: 1 or 0 */
OPCONFORM_EXPORT int opconform_threshold_u8(
    opconform_dtype dtype, int64_t n,
    const void *x, float t, int8_t *y);

#else /* the same ops, with a stream */

struct CUstream_st; /* a pointer to it is a cudaStream_t */
OPCONFORM_EXPORT __attribute__((weak)) int64_t opconform_cuda = 1;

OPCONFORM_EXPORT int opconform_add_row_bias_inplace(
    opconform_dtype dtype, int64_t rows, int64_t D,
    void *y, const void *bias, struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_axpby_inplace(
    opconform_dtype dtype, int64_t n,
    void *y, const void *x, float a, float b, struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_broadcast_mul(
    opconform_dtype dtype, int64_t rows, int64_t D,
    const void *x, const void *v, void *y, struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_cast(
    opconform_dtype src_dtype, opconform_dtype dst_dtype, int64_t n,
    const void *src, void *dst, struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_clamp(
    opconform_dtype dtype, int64_t n,
    void *y, float lo, float hi, struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_div_inplace(
    opconform_dtype dtype, int64_t n,
    void *y, const void *x, struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_modulate(
    opconform_dtype dtype, int64_t rows, int64_t D,
    const void *x, const void *scale, const void *shift, void *y, struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_mul_inplace(
    opconform_dtype dtype, int64_t n,
    void *y, const void *x, struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_rms_norm_backward(
    opconform_dtype dtype, int64_t rows, int64_t D,
    const void *x, const void *gamma, const void *dy, float eps, void *dx, void *dgamma,
    struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_rms_norm_forward(
    opconform_dtype dtype, int64_t rows, int64_t D,
    const void *x, const void *gamma, float eps, void *y, struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_rms_norm_strided(
    opconform_dtype x_dtype, opconform_dtype scale_dtype, opconform_dtype y_dtype,
    opconform_dtype compute, int64_t outer, int64_t inner, int64_t stride,
    const void *x, const void *scale, const void *bias, float eps, void *y, void *inv_rms,
    struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_rms_norm_vector(
    opconform_dtype dtype, int64_t n,
    const void *x, float gamma, float beta, float eps, void *y, struct CUstream_st *stream);
OPCONFORM_EXPORT int opconform_threshold_u8(
    opconform_dtype dtype, int64_t n,
    const void *x, float t, int8_t *y, struct CUstream_st *stream);

#endif

#ifdef __cplusplus
}
#endif

/* Loads and stores, for those who want them. They round in integers, so no compiler flag or
 * floating-point mode changes their results. */

#ifdef __CUDACC__
#define OPCONFORM_INLINE static inline __host__ __device__
#else
#define OPCONFORM_INLINE static inline
#endif

OPCONFORM_INLINE uint32_t opconform_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

OPCONFORM_INLINE float opconform_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* bits / 2^shift, to nearest with ties to even. A carry into the exponent is the right result. */
OPCONFORM_INLINE uint32_t opconform_round(uint32_t bits, uint32_t shift) {
    return (bits + (1u << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

OPCONFORM_INLINE float opconform_from_bf16(uint16_t half) {
    return opconform_float((uint32_t)half << 16);
}

OPCONFORM_INLINE uint16_t opconform_to_bf16(float value) {
    uint32_t bits = opconform_bits(value);
    return (uint16_t)((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC0 : opconform_round(bits, 16));
}

OPCONFORM_INLINE float opconform_from_fp16(uint16_t half) {
    uint32_t sign = (half & 0x8000u) << 16, size = half & 0x7FFFu;
    if (size < 0x0400) return opconform_float(sign | opconform_bits((float)size / (1 << 24)));
    return opconform_float(sign | ((size << 13) + (size < 0x7C00 ? 0x38000000 : 0x70000000)));
}

OPCONFORM_INLINE uint16_t opconform_to_fp16(float value) {
    uint32_t bits = opconform_bits(value), size = bits & 0x7FFFFFFF, half = 0;
    if (size > 0x7F800000) half = 0x7E00;       /* NaN */
    else if (size >= 0x47800000) half = 0x7C00; /* from 2^16: infinity */
    else if (size >= 0x38800000)                /* from 2^-14: normal */
        half = opconform_round(size - 0x38000000, 13);
    else if (size >= 0x33000000)                /* from 2^-25: a multiple of 2^-24 */
        half = opconform_round((size & 0x7FFFFF) | 0x800000, 126 - (size >> 23));
    return (uint16_t)(((bits >> 16) & 0x8000) | half);
}

/* Element i of an FP32, FP16 or BF16 array. */
OPCONFORM_INLINE float opconform_load(opconform_dtype dtype, const void *array, int64_t i) {
    if (dtype == OPCONFORM_FP16) return opconform_from_fp16(((const uint16_t *)array)[i]);
    if (dtype == OPCONFORM_BF16) return opconform_from_bf16(((const uint16_t *)array)[i]);
    return ((const float *)array)[i];
}

OPCONFORM_INLINE void opconform_store(opconform_dtype dtype, void *array, int64_t i, float value) {
    if (dtype == OPCONFORM_FP16) ((uint16_t *)array)[i] = opconform_to_fp16(value);
    else if (dtype == OPCONFORM_BF16) ((uint16_t *)array)[i] = opconform_to_bf16(value);
    else ((float *)array)[i] = value;
}

#endif
