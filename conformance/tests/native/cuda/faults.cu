// Each numbered case has a fault. Its comment is on the line that must be named, and says how.
#include <cooperative_groups.h>

#include <cub/block/block_reduce.cuh>
#include <vector>

#include "expect.cuh"

__constant__ float table[8];
struct alignas(16) Halves { __half values[8]; };

__global__ void faulty(int which, float* data, float* fresh, float* host, int one) {
  __shared__ float values[64], total;
  __shared__ char bytes[64];
  __shared__ cub::BlockReduce<float, 64>::TempStorage storage;
  extern __shared__ float dynamic[];
  const int t = threadIdx.x;
  float own[4] = {}, got = 0;
  if (which > 10 && which != 33) {
    values[t] = t, total = 0;
    __syncthreads();
  }
  switch (which) {
    case 0: got = data[t + blockIdx.x]; break;  // thread (63, 0, 0) of block (1, 0, 0) read 4 bytes out of bounds, at byte 256 of the memory allocated at
    case 1: data[t - 1] = 0; break;  // wrote 4 bytes out of bounds, at byte -4
    case 2: values[t + one] = 0; break;  // at byte 256 of values, which has 256 bytes
    case 3: dynamic[t] = 0; break;  // at byte 128 of dynamic shared memory, which has 128 bytes
    case 4: got = table[t]; break;  // at byte 32 of table, which has 32 bytes
    case 5: own[t] = 1; got = own[one]; break;  // thread (4, 0, 0) of block (0, 0, 0) indexed a local array
    case 6: got = host[t]; break;  // outside device memory
    case 7: got = fresh[t]; break;  // read byte 0 of the memory allocated at
    case 8: atomicAdd(fresh, 1); break;  // which was never written
    case 9: got = total; break;  // read byte 0 of total in this block, which was never written
    case 10: if (!blockIdx.x) values[t] = 1; got = values[t]; break;  // of block (1, 0, 0) read byte 0 of values in this block
    case 11: got = reinterpret_cast<float4*>(data + one)[t / 8].y; break;  // misaligned access: its type needs a multiple of 16 bytes, and the address is 4 past one
    case 12: reinterpret_cast<float2*>(values + one)[0] = make_float2(1, 2); break;  // multiple of 8 bytes
    case 13: got = __half2float(reinterpret_cast<Halves*>(data + 2)->values[t % 8]); break;  // is 8 past one
    case 14: got = __ldg(reinterpret_cast<const float4*>(data + one)).x; break;  // misaligned
    case 15: values[t] += values[(t + 32) % 64]; break;  // thread (32, 0, 0) of block (0, 0, 0) read byte 0 of values, which thread (0, 0, 0) wrote at
    case 16: total += 1; break;  // with no __syncwarp or __syncthreads between them
    case 17: if (t == 0) got = values[40]; else if (t == 40) values[t] = 0; break;  // wrote byte 160 of values, which thread (0, 0, 0) read
    case 18: bytes[t / 2] = t; break;  // thread (1, 0, 0) of block (0, 0, 0) wrote byte 0 of bytes
    case 19: atomicAdd(&total, 1); got = total; break;  // a race in shared memory
    case 20: values[t] = -1; __syncwarp(); got = values[t ^ 32]; break;  // with no __syncthreads between them
    case 21: values[t] = -1; __syncwarp(3u << (t & 30)); got = values[t ^ 2]; break;  // a race in shared memory
    case 22: for (int i = 1; i < 3; ++i) got += cub::BlockReduce<float, 64>(storage).Sum(i); break;  // a race in shared memory
    case 23: if (t < 32) __syncthreads(); else __syncthreads(); break;  // a divergent barrier: thread (0, 0, 0) of block (0, 0, 0) waits here for thread (32, 0, 0)
    case 24: if (t % 2) __syncthreads(); else __syncthreads(); break;  // a divergent barrier
    case 25: if (t < 16) got = __shfl_xor_sync(~0u, got, 1); __syncthreads(); break;  // waits here for thread (16, 0, 0)
    case 26: got = __shfl_sync(0xFFFF, got, 0); break;  // is lane 16, which its mask 0x0000ffff leaves out
    case 27: got = __shfl_sync(~0u, got, 0, 3 * one); break;  // a width of 3
    case 28: cooperative_groups::this_grid().sync(); break;  // needs a cooperative launch
    case 29: assert(t < 50); break;  // thread (50, 0, 0) of block (0, 0, 0) failed the assertion t < 50
    case 30: got = t / (one - 1); break;  // divided an integer by zero
    case 31: __trap();  // trapped
    case 32: if (!blockIdx.x) cooperative_groups::this_grid().sync(); break;  // part of which has returned
    case 33: values[t] = 0; break;  // static and 49152 of dynamic shared memory
    case 34: got = data[t]; break;  // outside device memory
    case 35: got = *data; break;  // through a null pointer
    case 36: data = static_cast<float*>(malloc(4)); *data = 1; break;  // lacks malloc and new in a kernel
    case 37: faulty<<<1, 1>>>(0, data, fresh, host, one); break;  // lacks launches from a kernel
    case 42: if (t < 40) __syncthreads(); break;  // waits here for thread (40, 0, 0), which went round it
    case 43: memcpy(fresh, data, 256 + one); break;  // read 257 bytes out of bounds
    case 44: reinterpret_cast<float4&>(values[one]) = reinterpret_cast<float4&>(data[0]); break;  // misaligned
    case 45: got = total; if (t == 63) total = got + 1; break;  // thread (63, 0, 0) of block (0, 0, 0) wrote byte 0 of total
    case 46: got = total; __syncwarp(); if (t == 0) total = 1; break;  // thread (32, 0, 0) of block (0, 0, 0) read byte 0 of total
    case 47: got = values[t / 32]; if (t == 31) values[0] = 9; break;  // thread (31, 0, 0) of block (0, 0, 0) wrote byte 0 of values
    case 48: got = total; __syncwarp(); if (t == 32) total = 1; break;  // thread (32, 0, 0) of block (0, 0, 0) wrote byte 0 of total
  }
  if (got == 12345) *fresh = got;
}

extern "C" void run(int which) {
  std::vector<float> on_heap(1 << 20);
  float *data = which == 35 ? nullptr : zeros<float>(64), *fresh, *host = on_heap.data() + 4096;
  int one = 1;
  cudaMalloc(&fresh, 1024);
  if (which == 34) cudaFree(data);
  void* arguments[] = {&which, &data, &fresh, &host, &one};
  switch (which) {
    case 38: *host = *data; break;  // host code read the memory allocated at
    case 39: cudaMemset(data, 0, 257); break;  // host code wrote 257 bytes out of bounds
    case 40: cudaMemcpyToSymbol(table, host, 36); break;  // at byte 0 of table, which has 32 bytes
    case 41: cudaMemcpy(host, data, 4, cudaMemcpyHostToDevice); break;  // outside device memory
  }
  if (which == 32) cudaLaunchCooperativeKernel((void*)faulty, 2, 64, arguments);
  faulty<<<2, 64, which == 33 ? 48 * 1024 : 128>>>(which, data, fresh, host, one);
}
