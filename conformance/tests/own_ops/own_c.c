/* Right kernels, in C. */
#include <math.h>

#include "opconform.h"

const int64_t opconform_slow = 1;

int opconform_cross_entropy(opconform_dtype dtype, int64_t rows, int64_t V, const void *logits,
                            const int64_t *target, float *loss) {
    for (int64_t i = 0; i < rows; i++) {
        float top = -INFINITY, sum = 0;
        for (int64_t j = 0; j < V; j++) top = fmaxf(top, opconform_load(dtype, logits, i * V + j));
        for (int64_t j = 0; j < V; j++) sum += expf(opconform_load(dtype, logits, i * V + j) - top);
        loss[i] = top + logf(sum) - opconform_load(dtype, logits, i * V + target[i]);
    }
    return OPCONFORM_OK;
}

int opconform_matmul(opconform_dtype dtype, int64_t M, int64_t K, int64_t N, const void *a,
                     const void *b, const void *bias, void *c) {
    for (int64_t i = 0; i < M * N; i++) {
        float sum = bias ? opconform_load(dtype, bias, i % N) : 0;
        for (int64_t k = 0; k < K; k++)
            sum += opconform_load(dtype, a, i / N * K + k) * opconform_load(dtype, b, k * N + i % N);
        opconform_store(dtype, c, i, sum);
    }
    return OPCONFORM_OK;
}

int opconform_roll(opconform_dtype dtype, int64_t rows, int64_t D, const void *x, int32_t by,
                   void *y) {
    for (int64_t i = 0; i < rows * D; i++)
        opconform_store(dtype, y, i, opconform_load(dtype, x, i / D * D + (i + by) % D));
    return OPCONFORM_OK;
}

int opconform_masked_fill(opconform_dtype dtype, int64_t n, void *y, const uint8_t *mask,
                          float value) {
    for (int64_t i = 0; i < n; i++)
        if (mask[i]) opconform_store(dtype, y, i, value);
    return OPCONFORM_OK;
}

int opconform_embedding(opconform_dtype dtype, int64_t V, int64_t D, int64_t T, const void *table,
                        const int32_t *ids, void *y) {
    for (int64_t i = 0; i < T * D; i++)
        opconform_store(dtype, y, i, opconform_load(dtype, table, ids[i / D] * D + i % D));
    return V ? OPCONFORM_OK : 1;
}

int opconform_column(opconform_dtype dtype, int64_t rows, int64_t D, const void *x, int64_t at,
                     uint8_t *y) {
    for (int64_t i = 0; i < rows; i++) y[i] = opconform_load(dtype, x, i * D + at) > 0;
    return OPCONFORM_OK;
}

int opconform_quantize(opconform_dtype x_dtype, opconform_dtype y_dtype, int64_t rows, int64_t D,
                       const void *x, float scale, void *y) {
    for (int64_t i = 0; i < rows * D; i++) {
        float value = opconform_load(x_dtype, x, i) * scale;
        opconform_store(y_dtype, y, i, value > 448 ? 448 : value < -448 ? -448 : value);
    }
    return OPCONFORM_OK;
}

int opconform_dequantize(opconform_dtype x_dtype, opconform_dtype y_dtype, int64_t rows, int64_t D,
                         const void *x, const float *scale, void *y) {
    for (int64_t i = 0; i < rows * D; i++)
        opconform_store(y_dtype, y, i, opconform_load(x_dtype, x, i) * scale[i / D]);
    return OPCONFORM_OK;
}
