// A port of two ops in CUDA, at any size. Judge it, on a GPU or else in the emulation, with
//
//     opconform run --port FILE.cu
//
// In a build of your own, leave out --use_fast_math, which flushes subnormals and makes division
// approximate.
// These kernels compile, and pass when their threads are emulated. They have not run on a GPU.

#define OPCONFORM_CUDA  // device pointers and a stream
#include "opconform.h"

constexpr int THREADS = 128;

// Each kernel loops over what its grid does not cover.
static unsigned blocks(int64_t wanted) { return wanted < 65535 ? unsigned(wanted) : 65535; }

static __global__ void divide(opconform_dtype dtype, int64_t n, void *y, const void *x) {
    for (int64_t i = int64_t(blockIdx.x) * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS)
        opconform_store(dtype, y, i, opconform_load(dtype, y, i) / opconform_load(dtype, x, i));
}

int opconform_div_inplace(opconform_dtype dtype, int64_t n, void *y, const void *x,
                          cudaStream_t stream) {
    if (n == 0) return OPCONFORM_OK;  // an empty grid is an error
    divide<<<blocks((n + THREADS - 1) / THREADS), THREADS, 0, stream>>>(dtype, n, y, x);
    return cudaGetLastError();
}

static __device__ float block_sum(float value) {
    __shared__ float partial[THREADS];
    partial[threadIdx.x] = value;
    for (unsigned half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    __syncthreads();
    float sum = partial[0];
    __syncthreads();  // every thread has read the sum before the next row replaces it
    return sum;
}

// One block a row.
static __global__ void normalise(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                                 const void *gamma, float eps, void *y) {
    for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
        float squares = 0;
        for (int64_t j = threadIdx.x; j < D; j += THREADS) {
            float v = opconform_load(dtype, x, row * D + j);
            squares += v * v;
        }
        float r = rsqrtf(block_sum(squares) / float(D) + eps);
        for (int64_t j = threadIdx.x; j < D; j += THREADS) {
            float v = opconform_load(dtype, x, row * D + j);
            opconform_store(dtype, y, row * D + j, v * r * opconform_load(dtype, gamma, j));
        }
    }
}

int opconform_rms_norm_forward(opconform_dtype dtype, int64_t rows, int64_t D, const void *x,
                               const void *gamma, float eps, void *y, cudaStream_t stream) {
    if (rows == 0 || D == 0) return OPCONFORM_OK;
    normalise<<<blocks(rows), THREADS, 0, stream>>>(dtype, rows, D, x, gamma, eps, y);
    return cudaGetLastError();
}
