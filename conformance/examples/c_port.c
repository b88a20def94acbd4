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

/* The greatest of the D elements from `row` on. A NaN is left to reach the row through its sum. */
static float row_max(opconform_dtype dtype, const void *x, int64_t row, int64_t D) {
    float max = -INFINITY;
    for (int64_t i = row; i < row + D; i++)
        if (LOAD(x, i) > max) max = LOAD(x, i);
    return max;
}

static float sum_of_exp(opconform_dtype dtype, const void *x, int64_t row, int64_t D, float max) {
    float sum = 0;
    for (int64_t i = row; i < row + D; i++) sum += expf(LOAD(x, i) - max);
    return sum;
}

int opconform_softmax(opconform_dtype dtype, int64_t rows, int64_t D, const void *x, void *y) {
    for (int64_t row = 0; row < rows * D; row += D) {
        float max = row_max(dtype, x, row, D), sum = sum_of_exp(dtype, x, row, D, max);
        for (int64_t i = row; i < row + D; i++) STORE(y, i, expf(LOAD(x, i) - max) / sum);
    }
    return OPCONFORM_OK;
}

int opconform_log_softmax(opconform_dtype dtype, int64_t rows, int64_t D, const void *x, void *y) {
    for (int64_t row = 0; row < rows * D; row += D) {
        float max = row_max(dtype, x, row, D), log_sum = logf(sum_of_exp(dtype, x, row, D, max));
        for (int64_t i = row; i < row + D; i++) STORE(y, i, (LOAD(x, i) - max) - log_sum);
    }
    return OPCONFORM_OK;
}

int opconform_layer_norm(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                         const void *gamma, const void *beta, float eps, void *y) {
    for (int64_t row = 0; row < rows * D; row += D) {
        float sum = 0, squares = 0;
        for (int64_t i = row; i < row + D; i++) sum += LOAD(x, i);
        float mean = sum / (float)D;
        for (int64_t i = row; i < row + D; i++) {
            float centred = LOAD(x, i) - mean;
            squares += centred * centred;
        }
        float r = 1 / sqrtf(squares / (float)D + eps);
        for (int64_t j = 0; j < D; j++)
            STORE(y, row + j, (LOAD(x, row + j) - mean) * r * LOAD(gamma, j) + LOAD(beta, j));
    }
    return OPCONFORM_OK;
}

int opconform_add_rms_norm(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                           void *residual, const void *gamma, float eps, void *y) {
    for (int64_t row = 0; row < rows * D; row += D) {
        float squares = 0;
        for (int64_t i = row; i < row + D; i++) {
            float s = LOAD(x, i) + LOAD(residual, i);
            squares += s * s;
        }
        float r = 1 / sqrtf(squares / (float)D + eps);
        for (int64_t j = 0; j < D; j++) {
            float s = LOAD(x, row + j) + LOAD(residual, row + j); /* y needs it unrounded */
            STORE(residual, row + j, s);
            STORE(y, row + j, s * r * LOAD(gamma, j));
        }
    }
    return OPCONFORM_OK;
}

int opconform_gelu(opconform_dtype dtype, int64_t n, const void *x, void *y) {
    for (int64_t i = 0; i < n; i++) {
        float v = LOAD(x, i);
        STORE(y, i, v / 2 * (1 + erff(v / sqrtf(2))));
    }
    return OPCONFORM_OK;
}

int opconform_gelu_tanh(opconform_dtype dtype, int64_t n, const void *x, void *y) {
    const float sqrt_2_over_pi = 0.7978845608f;
    for (int64_t i = 0; i < n; i++) {
        float v = LOAD(x, i);
        STORE(y, i, v / 2 * (1 + tanhf(sqrt_2_over_pi * (v + 0.044715f * v * v * v))));
    }
    return OPCONFORM_OK;
}

int opconform_silu_and_mul(opconform_dtype dtype, int64_t n, const void *gate, const void *up,
                           void *y) {
    for (int64_t i = 0; i < n; i++) {
        float v = LOAD(gate, i);
        STORE(y, i, v / (1 + expf(-v)) * LOAD(up, i));
    }
    return OPCONFORM_OK;
}

int opconform_rope(opconform_dtype dtype, int64_t tokens, int64_t heads, int64_t D, int64_t P,
                   int64_t H, const void *x, const float *cos, const float *sin,
                   const int64_t *positions, int32_t interleaved, void *y) {
    if (D == 0 || P == 0 || H == 0) return OPCONFORM_OK;
    for (int64_t head = 0; head < tokens * heads; head++) {
        int64_t row = head * D, angles = positions[head / heads] * H;
        for (int64_t i = 0; i < H; i++) {
            int64_t first = row + (interleaved ? 2 * i : i), second = first + (interleaved ? 1 : H);
            float a = LOAD(x, first), b = LOAD(x, second), c = cos[angles + i], s = sin[angles + i];
            STORE(y, first, a * c - b * s);
            STORE(y, second, b * c + a * s);
        }
        for (int64_t i = row + 2 * H; i < row + D; i++) STORE(y, i, LOAD(x, i));
    }
    return OPCONFORM_OK;
}

/* Copies n elements from `start` on into FP32, since a matrix product reads each many times. */
static void widen(opconform_dtype dtype, const void *array, int64_t start, int64_t n, float *wide) {
    for (int64_t i = 0; i < n; i++) wide[i] = LOAD(array, start + i);
}

/* A sum may run in any order, and a compiler keeps these partial sums in vector registers. */
static float dot(const float *a, const float *b, int64_t n) {
    float parts[8] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + 8 <= n; i += 8)
        for (int j = 0; j < 8; j++) parts[j] += a[i + j] * b[i + j];
    for (; i < n; i++) sum += a[i] * b[i];
    for (int j = 0; j < 8; j++) sum += parts[j];
    return sum;
}

int opconform_linear(opconform_dtype dtype, int64_t M, int64_t K, int64_t N, const void *x,
                     const void *weight, const void *bias, void *y) {
    if (M == 0 || K == 0 || N == 0) return OPCONFORM_OK;
    float *xs = (float *)malloc((size_t)((M + 1) * K) * sizeof *xs);
    if (!xs) return ENOMEM;
    float *weights = xs + M * K;
    widen(dtype, x, 0, M * K, xs);
    for (int64_t n = 0; n < N; n++) {
        widen(dtype, weight, n * K, K, weights);
        for (int64_t m = 0; m < M; m++)
            STORE(y, m * N + n, dot(xs + m * K, weights, K) + (bias ? LOAD(bias, n) : 0));
    }
    free(xs);
    return OPCONFORM_OK;
}

int opconform_attention(opconform_dtype dtype, int64_t H, int64_t Lq, int64_t D, int64_t G,
                        int64_t Lk, const void *q, const void *k, const void *v, const void *mask,
                        float scale, int32_t causal, void *y) {
    if (H == 0 || Lq == 0 || D == 0 || G == 0 || Lk == 0) return OPCONFORM_OK;
    float *keys = (float *)malloc((size_t)(2 * Lk * D + Lk + D) * sizeof *keys);
    if (!keys) return ENOMEM;
    float *columns = keys + Lk * D, *scores = columns + Lk * D, *query = scores + Lk;
    for (int64_t h = 0; h < H; h++) {
        if (h % (H / G) == 0) { /* the first head of a group */
            int64_t group = h / (H / G) * Lk * D;
            widen(dtype, k, group, Lk * D, keys);
            for (int64_t j = 0; j < Lk; j++)
                for (int64_t d = 0; d < D; d++) columns[d * Lk + j] = LOAD(v, group + j * D + d);
        }
        for (int64_t i = 0; i < Lq; i++) {
            int64_t row = (h * Lq + i) * D, end = causal ? i + 1 + Lk - Lq : Lk, seen = 0;
            widen(dtype, q, row, D, query);
            for (int64_t j = 0; j < end; j++) {
                float added = mask ? LOAD(mask, i * Lk + j) : 0;
                scores[j] = -INFINITY;
                if (added == -INFINITY) continue;
                scores[j] = scale * dot(query, keys + j * D, D) + added;
                seen++;
            }
            float max = row_max(OPCONFORM_FP32, scores, 0, end), sum = 0;
            for (int64_t j = 0; j < end; j++) sum += scores[j] = expf(scores[j] - max);
            for (int64_t d = 0; d < D; d++)
                STORE(y, row + d, seen ? dot(scores, columns + d * Lk, end) / sum : 0);
        }
    }
    free(keys);
    return OPCONFORM_OK;
}

int opconform_quantize_fp8(opconform_dtype x_dtype, opconform_dtype y_dtype, int64_t n,
                           const void *x, float scale, void *y) {
    float greatest = y_dtype == OPCONFORM_E4M3 ? 448.0f : 57344.0f;
    for (int64_t i = 0; i < n; i++) {
        float v = opconform_load(x_dtype, x, i) / scale;
        opconform_store(y_dtype, y, i, fabsf(v) > greatest ? copysignf(greatest, v) : v);
    }
    return OPCONFORM_OK;
}
