// Enough of CUDA C to run the example's kernels on the mock driver, each thread as a fiber.
#include <ucontext.h>

#include <cmath>
#include <functional>
#include <utility>

#define __global__
#define __device__
#define __shared__ static

using cudaStream_t = struct CUstream_st *;
bool mock_enqueue(cudaStream_t stream, std::function<void()> work);
void mock_fault();

static struct { unsigned x; } threadIdx, blockIdx, gridDim;
static struct { ucontext_t context; bool done; char stack[1 << 14]; } fibers[1024];
static ucontext_t scheduler;
static std::function<void()> kernel;
static thread_local int last_error;

inline int cudaGetLastError() { return std::exchange(last_error, 0); }
inline float rsqrtf(float value) { return 1 / std::sqrt(value); }
inline void __syncthreads() { swapcontext(&fibers[threadIdx.x].context, &scheduler); }

inline void run_block(unsigned threads) {
    for (unsigned t = 0; t < threads; t++) {
        auto &fiber = fibers[t];
        getcontext(&fiber.context);
        fiber.context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
        fiber.context.uc_link = &scheduler;
        fiber.done = false;
        makecontext(&fiber.context, [] { kernel(), fibers[threadIdx.x].done = true; }, 0);
    }
    while (!fibers[0].done)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
            swapcontext(&scheduler, &fibers[threadIdx.x].context);
}

inline void launch(unsigned blocks, unsigned threads, int, cudaStream_t stream,
                   std::function<void()> body) {
    const auto grid = [=] {
        kernel = body, gridDim.x = blocks;
        for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) run_block(threads);
    };
    if (blocks == 0 || !mock_enqueue(stream, grid)) last_error = 9;  // invalid configuration
}
