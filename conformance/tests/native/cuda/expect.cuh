// For programs that check themselves, and so give the same answer emulated and on a GPU.
#pragma once
#include <cstdio>

__device__ int expectations, failures;

#define EXPECT(...) expect(__VA_ARGS__, __LINE__)
#define EXPECT_HOST(...) ((__VA_ARGS__) || printf("wrong at line %d\n", __LINE__))
#define RUN(kernel, grid, block, ...) kernel<<<grid, block>>>(__VA_ARGS__), finish(#kernel)

__device__ inline void expect(bool holds, int line) {
  atomicAdd(&expectations, 1);
  if (!holds && atomicAdd(&failures, 1) < 3)
    printf("wrong at line %d in thread %d of block %d\n", line, threadIdx.x, blockIdx.x);
}

inline void finish(const char* name) {
  const cudaError_t launched = cudaGetLastError(), ran = cudaDeviceSynchronize();
  int checked, wrong, zero = 0;
  cudaMemcpyFromSymbol(&checked, expectations, sizeof checked);
  cudaMemcpyFromSymbol(&wrong, failures, sizeof wrong);
  cudaMemcpyToSymbol(expectations, &zero, sizeof zero);
  cudaMemcpyToSymbol(failures, &zero, sizeof zero);
  printf("%s %s\n", launched || ran || wrong || !checked ? "wrong" : "right", name);
}

template <class T>
T* zeros(size_t count) {
  T* memory;
  cudaMalloc(&memory, count * sizeof(T));
  cudaMemset(memory, 0, count * sizeof(T));
  return memory;
}
