/* ggml's CPU back end: each call builds a small graph of the operators that llama.cpp uses.
 * With ggml installed under $GGML_PREFIX, build and judge it with
 *
 *     opconform header > opconform.h
 *     cc -O2 -shared -fPIC -I. ggml_port.c -o port.so -I$GGML_PREFIX/include -L$GGML_PREFIX/lib \
 *         -Wl,-rpath,$GGML_PREFIX/lib -lggml-cpu -lggml-base -lm
 *     opconform run --port port.so
 *
 * ggml does not promise this contract, so a failed clause is a difference, not a verdict on it.
 * Its kernels are chosen when it is compiled, so results depend on the build's instruction set.
 *
 * A kernel aborts on a dtype that it lacks, and ggml_backend_supports_op says yes all the same.
 * So the dtypes that are declined here follow the kernels' source, as of ggml 0.21.
 * There is no quantize_fp8, since ggml has no FP8 tensors.
 */
#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "ggml-alloc.h"
#include "ggml-cpu.h"
#include "opconform.h"

typedef struct ggml_tensor tensor;

enum { MAX_TENSORS = 64 };
static const enum ggml_type TYPES[] = {
    [OPCONFORM_FP32] = GGML_TYPE_F32,   [OPCONFORM_FP16] = GGML_TYPE_F16,
    [OPCONFORM_BF16] = GGML_TYPE_BF16,  [OPCONFORM_INT8] = GGML_TYPE_I8,
    [OPCONFORM_INT32] = GGML_TYPE_I32,
};

static ggml_backend_t cpu;
static struct ggml_context *ctx;
static struct ggml_cgraph *graph;

static void new_graph(void) {
    ggml_reset(ctx);
    graph = ggml_new_graph_custom(ctx, MAX_TENSORS, false);
}

__attribute__((constructor)) static void start(void) {
    cpu = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(cpu, 1); /* the suite runs a process on each core */
    size_t size = MAX_TENSORS * ggml_tensor_overhead() + ggml_graph_overhead();
    ctx = ggml_init((struct ggml_init_params){.mem_size = size, .no_alloc = true});
    new_graph();
}

/* The caller's array as a tensor, with no copy. ggml lists sizes from the innermost axis out. */
static tensor *wrap(opconform_dtype dtype, const void *data, int64_t n0, int64_t n1, int64_t n2) {
    tensor *t = ggml_new_tensor_3d(ctx, TYPES[dtype], n0, n1, n2);
    t->data = (void *)data;
    return t;
}

#define VECTOR(data, n) wrap(dtype, data, n, 1, 1)
#define MATRIX(data) wrap(dtype, data, D, rows, 1)

static tensor *widen(tensor *t) { return ggml_cast(ctx, t, GGML_TYPE_F32); }

static void add_to_graph(tensor *t) { ggml_build_forward_expand(graph, t); }

/* Has the kernel of `t` write straight into the caller's array. */
static tensor *into(void *data, tensor *t) {
    t->data = data;
    return t;
}

/* ggml's own allocator places the intermediates, and has kernels work in place where it can. */
static int compute_graph(void) {
    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
    int status = ENOMEM;
    if (ggml_gallocr_alloc_graph(allocator, graph)) status = ggml_backend_graph_compute(cpu, graph);
    ggml_gallocr_free(allocator);
    return status;
}

/* Ends the graph with `last`, and runs it. The allocator aborts on a graph of empty tensors. */
static int run(tensor *last) {
    add_to_graph(last);
    int status = ggml_is_empty(last) ? OPCONFORM_OK : compute_graph();
    new_graph();
    return status;
}

int opconform_clamp(opconform_dtype dtype, int64_t n, void *y, float lo, float hi) {
    if (dtype == OPCONFORM_BF16) return OPCONFORM_UNSUPPORTED;
    return run(ggml_clamp(ctx, VECTOR(y, n), lo, hi));
}

int opconform_mul_inplace(opconform_dtype dtype, int64_t n, void *y, const void *x) {
    return run(ggml_mul_inplace(ctx, VECTOR(y, n), VECTOR(x, n)));
}

int opconform_div_inplace(opconform_dtype dtype, int64_t n, void *y, const void *x) {
    return run(ggml_div_inplace(ctx, VECTOR(y, n), VECTOR(x, n)));
}

int opconform_axpby_inplace(opconform_dtype dtype, int64_t n, void *y, const void *x, float a,
                            float b) {
    if (dtype != OPCONFORM_FP32) return OPCONFORM_UNSUPPORTED;
    tensor *ay = ggml_scale(ctx, VECTOR(y, n), a), *bx = ggml_scale(ctx, VECTOR(x, n), b);
    return run(into(y, ggml_add(ctx, ay, bx)));
}

/* ggml has no comparison, so this is step(x - t). Nor can it convert the 0s and 1s to INT8. */
int opconform_threshold_u8(opconform_dtype dtype, int64_t n, const void *x, float t, int8_t *y) {
    if (n == 0) return OPCONFORM_OK;
    float *steps = malloc(n * sizeof *steps);
    if (!steps) return ENOMEM;
    tensor *excess = ggml_sub(ctx, widen(VECTOR(x, n)), wrap(OPCONFORM_FP32, &t, 1, 1, 1));
    int status = run(into(steps, ggml_step(ctx, excess)));
    for (int64_t i = 0; i < n && status == OPCONFORM_OK; i++) y[i] = (int8_t)steps[i];
    free(steps);
    return status;
}

int opconform_cast(opconform_dtype src_dtype, opconform_dtype dst_dtype, int64_t n,
                   const void *src, void *dst) {
    return run(ggml_cpy(ctx, wrap(src_dtype, src, n, 1, 1), wrap(dst_dtype, dst, n, 1, 1)));
}

int opconform_add_row_bias_inplace(opconform_dtype dtype, int64_t rows, int64_t D, void *y,
                                   const void *bias) {
    return run(ggml_add_inplace(ctx, MATRIX(y), VECTOR(bias, D)));
}

/* x + x*scale + shift, since ggml adds a scalar such as 1 only to FP32. */
int opconform_modulate(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                       const void *scale, const void *shift, void *y) {
    tensor *scaled = ggml_add(ctx, MATRIX(x), ggml_mul(ctx, MATRIX(x), VECTOR(scale, D)));
    return run(into(y, ggml_add(ctx, scaled, VECTOR(shift, D))));
}

int opconform_broadcast_mul(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                            const void *v, void *y) {
    return run(into(y, ggml_mul(ctx, MATRIX(x), VECTOR(v, D))));
}

/* The back end fuses these two nodes into one kernel. */
static tensor *rms_norm_mul(tensor *x, tensor *gain, float eps) {
    add_to_graph(gain); /* so that no node of its own comes between the two */
    return ggml_mul(ctx, ggml_rms_norm(ctx, x, eps), gain);
}

int opconform_rms_norm_forward(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                               const void *gamma, float eps, void *y) {
    if (dtype != OPCONFORM_FP32) return OPCONFORM_UNSUPPORTED;
    return run(into(y, rms_norm_mul(MATRIX(x), VECTOR(gamma, D), eps)));
}

/* The nodes that ggml's automatic differentiation makes of the forward op. */
int opconform_rms_norm_backward(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                                const void *gamma, const void *dy, float eps, void *dx,
                                void *dgamma) {
    if (dtype != OPCONFORM_FP32) return OPCONFORM_UNSUPPORTED;
    tensor *terms = ggml_mul(ctx, ggml_rms_norm(ctx, MATRIX(x), eps), MATRIX(dy));
    tensor *sums = ggml_repeat_back(ctx, terms, VECTOR(gamma, D));
    add_to_graph(ggml_add_inplace(ctx, VECTOR(dgamma, D), sums));
    /* The gradient comes first, though the comment in ggml.h says that x does. */
    tensor *gradient = ggml_mul(ctx, MATRIX(dy), VECTOR(gamma, D));
    return run(ggml_cpy(ctx, ggml_rms_norm_back(ctx, gradient, MATRIX(x), eps), MATRIX(dx)));
}

int opconform_rms_norm_vector(opconform_dtype dtype, int64_t n, const void *x, float gamma,
                              float beta, float eps, void *y) {
    if (dtype != OPCONFORM_FP32) return OPCONFORM_UNSUPPORTED;
    return run(into(y, ggml_scale_bias(ctx, ggml_rms_norm(ctx, VECTOR(x, n), eps), gamma, beta)));
}

/* ggml normalises the innermost axis, and does not return r. */
int opconform_rms_norm_strided(opconform_dtype x_dtype, opconform_dtype scale_dtype,
                               opconform_dtype y_dtype, opconform_dtype compute, int64_t outer,
                               int64_t inner, int64_t stride, const void *x, const void *scale,
                               const void *bias, float eps, void *y, void *inv_rms) {
    if (compute == OPCONFORM_FP64 || y_dtype == OPCONFORM_FP64) return OPCONFORM_UNSUPPORTED;
    tensor *rows = widen(ggml_transpose(ctx, wrap(x_dtype, x, stride, inner, outer)));
    if (inv_rms) {
        tensor *mean = ggml_mean(ctx, ggml_sqr(ctx, rows));
        tensor *rms = ggml_sqrt(ctx, ggml_scale_bias(ctx, mean, 1, eps));
        add_to_graph(into(inv_rms, ggml_div(ctx, ggml_fill(ctx, rms, 1), rms)));
    }
    tensor *result = rms_norm_mul(rows, widen(wrap(scale_dtype, scale, inner, 1, 1)), eps);
    if (bias) result = ggml_add(ctx, result, widen(wrap(scale_dtype, bias, inner, 1, 1)));
    return run(ggml_cpy(ctx, ggml_transpose(ctx, result), wrap(y_dtype, y, stride, inner, outer)));
}

int opconform_softmax(opconform_dtype dtype, int64_t rows, int64_t D, const void *x, void *y) {
    if (dtype != OPCONFORM_FP32) return OPCONFORM_UNSUPPORTED;
    return run(into(y, ggml_soft_max(ctx, MATRIX(x))));
}

/* ggml has no such operator, and the log of its soft_max would underflow. */
int opconform_log_softmax(opconform_dtype dtype, int64_t rows, int64_t D, const void *x, void *y) {
    if (dtype != OPCONFORM_FP32) return OPCONFORM_UNSUPPORTED;
    if (rows == 0 || D == 0) return OPCONFORM_OK;
    tensor *max = ggml_pool_1d(ctx, MATRIX(x), GGML_OP_POOL_MAX, D, D, 0);
    tensor *shifted = ggml_sub(ctx, MATRIX(x), max);
    tensor *log_sum = ggml_log(ctx, ggml_sum_rows(ctx, ggml_exp(ctx, shifted)));
    return run(into(y, ggml_sub(ctx, shifted, log_sum)));
}

int opconform_layer_norm(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                         const void *gamma, const void *beta, float eps, void *y) {
    if (dtype != OPCONFORM_FP32) return OPCONFORM_UNSUPPORTED;
    tensor *scaled = ggml_mul(ctx, ggml_norm(ctx, MATRIX(x), eps), VECTOR(gamma, D));
    return run(into(y, ggml_add(ctx, scaled, VECTOR(beta, D))));
}

int opconform_add_rms_norm(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                           void *residual, const void *gamma, float eps, void *y) {
    if (dtype != OPCONFORM_FP32) return OPCONFORM_UNSUPPORTED;
    tensor *sum = ggml_add_inplace(ctx, MATRIX(residual), MATRIX(x));
    return run(into(y, rms_norm_mul(sum, VECTOR(gamma, D), eps)));
}

int opconform_gelu(opconform_dtype dtype, int64_t n, const void *x, void *y) {
    if (dtype == OPCONFORM_BF16) return OPCONFORM_UNSUPPORTED;
    return run(into(y, ggml_gelu_erf(ctx, VECTOR(x, n))));
}

int opconform_gelu_tanh(opconform_dtype dtype, int64_t n, const void *x, void *y) {
    if (dtype == OPCONFORM_BF16) return OPCONFORM_UNSUPPORTED;
    return run(into(y, ggml_gelu(ctx, VECTOR(x, n))));
}

int opconform_silu_and_mul(opconform_dtype dtype, int64_t n, const void *gate, const void *up,
                           void *y) {
    if (dtype == OPCONFORM_BF16) return OPCONFORM_UNSUPPORTED;
    return run(into(y, ggml_swiglu_split(ctx, VECTOR(gate, n), VECTOR(up, n))));
}

/* Elements `first`, `first + step` and so on of each head, as [tokens, heads, count, 1]. */
static tensor *slice(tensor *t, int64_t first, int64_t step, int64_t count) {
    return ggml_view_4d(ctx, t, 1, count, t->ne[1], t->ne[2], step * t->nb[0], t->nb[1], t->nb[2],
                        first * t->nb[0]);
}

/* The rows of a [P, H] table, as [tokens, 1, H, 1]. */
static tensor *look_up(const float *table, int64_t P, int64_t H, tensor *rows) {
    tensor *found = ggml_get_rows(ctx, wrap(OPCONFORM_FP32, table, H, P, 1), rows);
    return ggml_reshape_4d(ctx, found, 1, H, 1, rows->ne[0]);
}

/* ggml_rope computes its own angles and takes no tables, so this does not judge that kernel.
 * It is composed from primitives, in FP32 as the tables are. */
int opconform_rope(opconform_dtype dtype, int64_t tokens, int64_t heads, int64_t D, int64_t P,
                   int64_t H, const void *x, const float *cos, const float *sin,
                   const int64_t *positions, int32_t interleaved, void *y) {
    if (tokens == 0 || heads == 0) return OPCONFORM_OK;
    int32_t *indices = malloc(tokens * sizeof *indices);
    if (!indices) return ENOMEM;
    for (int64_t i = 0; i < tokens; i++) indices[i] = (int32_t)positions[i];
    tensor *rows = wrap(OPCONFORM_INT32, indices, tokens, 1, 1);
    tensor *c = look_up(cos, P, H, rows), *s = look_up(sin, P, H, rows);

    int64_t step = interleaved ? 2 : 1, partner = interleaved ? 1 : H;
    tensor *in = widen(wrap(dtype, x, D, heads, tokens)), *out = wrap(dtype, y, D, heads, tokens);
    tensor *a = slice(in, 0, step, H), *b = slice(in, partner, step, H);
    tensor *first = ggml_sub(ctx, ggml_mul(ctx, a, c), ggml_mul(ctx, b, s));
    tensor *second = ggml_add(ctx, ggml_mul(ctx, b, c), ggml_mul(ctx, a, s));
    add_to_graph(ggml_cpy(ctx, in, out)); /* for the elements from 2H on */
    add_to_graph(ggml_cpy(ctx, first, slice(out, 0, step, H)));
    int status = run(ggml_cpy(ctx, second, slice(out, partner, step, H)));
    free(indices);
    return status;
}

/* mul_mat takes operands of each dtype, and always gives FP32. */
int opconform_linear(opconform_dtype dtype, int64_t M, int64_t K, int64_t N, const void *x,
                     const void *weight, const void *bias, void *y) {
    if (M == 0 || K == 0 || N == 0) return OPCONFORM_OK;
    tensor *result = ggml_mul_mat(ctx, wrap(dtype, weight, K, N, 1), wrap(dtype, x, K, M, 1));
    if (bias) result = ggml_add(ctx, result, widen(VECTOR(bias, N)));
    return run(ggml_cpy(ctx, result, wrap(dtype, y, N, M, 1)));
}

/* This takes q in FP32 and a mask in FP16, and gives [Lq, H, D] in FP32. */
static tensor *flash_attention(tensor *q, tensor *k, tensor *v, tensor *mask, float scale) {
    if (mask) mask = ggml_cast(ctx, mask, GGML_TYPE_F16);
    tensor *y = ggml_flash_attn_ext(ctx, widen(q), k, v, mask, scale, 0, 0);
    ggml_flash_attn_ext_set_prec(y, GGML_PREC_F32); /* as llama.cpp does */
    return ggml_permute(ctx, y, 0, 2, 1, 3);
}

static tensor *unfused_attention(tensor *q, tensor *k, tensor *v, tensor *mask, float scale) {
    tensor *weights = ggml_soft_max_ext(ctx, ggml_mul_mat(ctx, k, q), mask, scale, 0);
    /* A sink of the least score takes the weight of a query that sees no key, and of no other. */
    tensor *sinks = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, q->ne[2]);
    ggml_soft_max_add_sinks(weights, ggml_fill(ctx, sinks, -FLT_MAX));
    return ggml_mul_mat(ctx, ggml_cont(ctx, ggml_transpose(ctx, v)), weights);
}

/* As in llama.cpp, the caller writes causality into the mask, and scores with a bias that flash
 * attention cannot take go through the unfused graph. Here that is an FP32 or BF16 mask. */
int opconform_attention(opconform_dtype dtype, int64_t H, int64_t Lq, int64_t D, int64_t G,
                        int64_t Lk, const void *q, const void *k, const void *v, const void *mask,
                        float scale, int32_t causal, void *y) {
    if (H == 0 || Lq == 0 || D == 0) return OPCONFORM_OK;
    float *triangle = causal ? malloc(Lq * Lk * sizeof *triangle) : NULL;
    if (causal && !triangle) return ENOMEM;
    tensor *added = mask ? widen(wrap(dtype, mask, Lk, Lq, 1)) : NULL;
    if (causal) {
        for (int64_t i = 0; i < Lq; i++)
            for (int64_t j = 0; j < Lk; j++) triangle[i * Lk + j] = j > i + Lk - Lq ? -INFINITY : 0;
        tensor *hidden = wrap(OPCONFORM_FP32, triangle, Lk, Lq, 1);
        added = added ? ggml_add(ctx, added, hidden) : hidden;
    }
    tensor *queries = wrap(dtype, q, D, Lq, H);
    tensor *keys = wrap(dtype, k, D, Lk, G), *values = wrap(dtype, v, D, Lk, G);
    tensor *result = mask && dtype != OPCONFORM_FP16
                         ? unfused_attention(queries, keys, values, added, scale)
                         : flash_attention(queries, keys, values, added, scale);
    int status = run(ggml_cpy(ctx, result, wrap(dtype, y, D, Lq, H)));
    free(triangle);
    return status;
}
