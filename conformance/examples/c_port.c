/* A conforming port of every op in C99. Build and judge it with
 *
 *     opconform header > opconform.h
 *     cc -O2 -shared -fPIC FILE.c -o port.so -lm
 *     opconform run --port port.so
 *
 * Replace a body with a call to your own kernel, and delete the ops you do not have.
 * Return OPCONFORM_UNSUPPORTED for a dtype you do not support.
 */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "opconform.h"

/* A load widens to FP32, and a store is the one rounding. */
#define LOAD(array, i) opconform_load(dtype, array, i)
#define STORE(array, i, value) opconform_store(dtype, array, i, value)

int opconform_clamp(opconform_dtype dtype, int64_t n, void *y, float lo, float hi) {
    for (int64_t i = 0; i < n; i++) {
        float v = LOAD(y, i); /* not fmaxf and fminf, which swallow a NaN */
        if (v < lo) v = lo;
        if (v > hi) v = hi;
        STORE(y, i, v);
    }
    return OPCONFORM_OK;
}

int opconform_mul_inplace(opconform_dtype dtype, int64_t n, void *y, const void *x) {
    for (int64_t i = 0; i < n; i++) STORE(y, i, LOAD(y, i) * LOAD(x, i));
    return OPCONFORM_OK;
}

int opconform_div_inplace(opconform_dtype dtype, int64_t n, void *y, const void *x) {
    for (int64_t i = 0; i < n; i++) STORE(y, i, LOAD(y, i) / LOAD(x, i));
    return OPCONFORM_OK;
}

int opconform_axpby_inplace(opconform_dtype dtype, int64_t n, void *y, const void *x, float a,
                            float b) {
    for (int64_t i = 0; i < n; i++) STORE(y, i, a * LOAD(y, i) + b * LOAD(x, i));
    return OPCONFORM_OK;
}

int opconform_threshold_u8(opconform_dtype dtype, int64_t n, const void *x, float t, int8_t *y) {
    for (int64_t i = 0; i < n; i++) y[i] = LOAD(x, i) > t;
    return OPCONFORM_OK;
}

int opconform_cast(opconform_dtype src_dtype, opconform_dtype dst_dtype, int64_t n,
                   const void *src, void *dst) {
    size_t size = src_dtype == OPCONFORM_FP32 ? 4 : src_dtype == OPCONFORM_INT8 ? 1 : 2;
    if (src_dtype == dst_dtype)
        memcpy(dst, src, (size_t)n * size);
    else
        for (int64_t i = 0; i < n; i++)
            opconform_store(dst_dtype, dst, i, opconform_load(src_dtype, src, i));
    return OPCONFORM_OK;
}

int opconform_add_row_bias_inplace(opconform_dtype dtype, int64_t rows, int64_t D, void *y,
                                   const void *bias) {
    for (int64_t row = 0; row < rows * D; row += D)
        for (int64_t j = 0; j < D; j++) STORE(y, row + j, LOAD(y, row + j) + LOAD(bias, j));
    return OPCONFORM_OK;
}

int opconform_modulate(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                       const void *scale, const void *shift, void *y) {
    for (int64_t row = 0; row < rows * D; row += D)
        for (int64_t j = 0; j < D; j++)
            STORE(y, row + j, LOAD(x, row + j) * (1 + LOAD(scale, j)) + LOAD(shift, j));
    return OPCONFORM_OK;
}

int opconform_broadcast_mul(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                            const void *v, void *y) {
    for (int64_t row = 0; row < rows * D; row += D)
        for (int64_t j = 0; j < D; j++) STORE(y, row + j, LOAD(x, row + j) * LOAD(v, j));
    return OPCONFORM_OK;
}

/* r = 1/sqrt(sum(x^2)/D + eps), over the D elements from `row` on */
static float inverse_rms(opconform_dtype dtype, const void *x, int64_t row, int64_t D, float eps) {
    float squares = 0;
    for (int64_t i = row; i < row + D; i++) squares += LOAD(x, i) * LOAD(x, i);
    return 1 / sqrtf(squares / (float)D + eps);
}

int opconform_rms_norm_forward(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                               const void *gamma, float eps, void *y) {
    for (int64_t row = 0; row < rows * D; row += D) {
        float r = inverse_rms(dtype, x, row, D, eps);
        for (int64_t j = 0; j < D; j++) STORE(y, row + j, LOAD(x, row + j) * r * LOAD(gamma, j));
    }
    return OPCONFORM_OK;
}

int opconform_rms_norm_backward(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                                const void *gamma, const void *dy, float eps, void *dx,
                                void *dgamma) {
    if (rows == 0 || D == 0) return OPCONFORM_OK; /* even adding 0 would change a dgamma of -0 */
    float *sums = (float *)calloc((size_t)D, sizeof *sums); /* so that dgamma is rounded once */
    if (!sums) return ENOMEM;
    for (int64_t row = 0; row < rows * D; row += D) {
        float r = inverse_rms(dtype, x, row, D, eps), p = 0;
        for (int64_t j = 0; j < D; j++) p += LOAD(x, row + j) * LOAD(dy, row + j) * LOAD(gamma, j);
        for (int64_t j = 0; j < D; j++) {
            float v = LOAD(x, row + j), g = LOAD(dy, row + j);
            STORE(dx, row + j, r * (LOAD(gamma, j) * g - v * (r * r * p / (float)D)));
            sums[j] += g * v * r;
        }
    }
    for (int64_t j = 0; j < D; j++) STORE(dgamma, j, LOAD(dgamma, j) + sums[j]);
    free(sums);
    return OPCONFORM_OK;
}

int opconform_rms_norm_vector(opconform_dtype dtype, int64_t n, const void *x, float gamma,
                              float beta, float eps, void *y) {
    float r = inverse_rms(dtype, x, 0, n, eps);
    for (int64_t i = 0; i < n; i++) STORE(y, i, LOAD(x, i) * r * gamma + beta);
    return OPCONFORM_OK;
}

static double load64(opconform_dtype dtype, const void *array, int64_t i) {
    return dtype == OPCONFORM_FP64 ? ((const double *)array)[i] : LOAD(array, i);
}

static void store64(opconform_dtype dtype, void *array, int64_t i, double value) {
    if (dtype == OPCONFORM_FP64) ((double *)array)[i] = value;
    else STORE(array, i, (float)value);
}

/* Arithmetic may be wider than `compute`, so FP64 serves for both. */
int opconform_rms_norm_strided(opconform_dtype x_dtype, opconform_dtype scale_dtype,
                               opconform_dtype y_dtype, opconform_dtype compute, int64_t outer,
                               int64_t inner, int64_t stride, const void *x, const void *scale,
                               const void *bias, float eps, void *y, void *inv_rms) {
    if (inner == 0) return OPCONFORM_OK; /* inv_rms has elements, and must keep them */
    for (int64_t row = 0; row < outer * stride; row++) {
        int64_t first = row / stride * inner * stride + row % stride;
        double squares = 0;
        for (int64_t i = 0; i < inner; i++) {
            double v = load64(x_dtype, x, first + i * stride);
            squares += v * v;
        }
        double r = 1 / sqrt(squares / (double)inner + eps);
        for (int64_t i = 0; i < inner; i++) {
            double v = load64(x_dtype, x, first + i * stride) * r * load64(scale_dtype, scale, i);
            store64(y_dtype, y, first + i * stride, bias ? v + load64(scale_dtype, bias, i) : v);
        }
        if (inv_rms) store64(compute, inv_rms, row, r);
    }
    return OPCONFORM_OK;
}
