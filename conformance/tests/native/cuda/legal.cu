// Legal CUDA, each kernel checking its own results. nvcc builds it too, for sm_80 or newer.
#define THREADS 64  // a name that programs give to a macro

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <device_launch_parameters.h>
#include <mma.h>

#include <cub/cub.cuh>
#include <cuda/atomic>

#include "expect.cuh"

namespace cg = cooperative_groups;
constexpr unsigned ALL = 0xFFFFFFFF;

// Launches

template <class A, class B>
struct Pair { A first; B second; };

namespace outer {
template <class T, int N = 2>
static __global__ void __launch_bounds__(N * 32, 1) deduced(T value, const int* null, Pair<int, T> pair, int last = (1, 7)) {
  value += threadIdx.x;  // each thread has its own
  EXPECT(value == 5 + threadIdx.x && !null && pair.first == 1 && pair.second == 2 && last == 7);
}
}  // namespace outer

__global__ void overloaded(int);
__global__ void overloaded(int) { EXPECT(sizeof(int) == 4); }
__global__ void overloaded(double x, char) { EXPECT(x == 0.5); }
template <class... Values>
__global__ void variadic(Values... values) { EXPECT((values + ...) == 6); }
template <class F>
__global__ void applies(F function) { EXPECT(function(2) == 6); }
template <class T>
__global__ void special() { EXPECT(false); }
template <>
__global__ void special<Pair<int, Pair<int, int>>>() { EXPECT(true); }
__device__ __noinline__ int never_inlined() { return 1; }
__device__ __forceinline__ int always_inlined() { asm volatile("" ::: "memory"); return 1; }
__device__ inline int unused_ptx() { int lane; asm("mov.u32 %0, %%laneid;" : "=r"(lane)); return lane; }

struct Large { double values[100]; char tail; };
extern "C" __global__ void by_address(Large large, short small, float* out) {
  EXPECT(large.values[99] == 3 && large.tail == 4 && small == 5 && out);
  EXPECT(never_inlined() == always_inlined());
}

__global__ void indices(int* seen) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int rank = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  EXPECT(atomicAdd(&seen[block * 105 + rank], 1) == 0 && block < 24 && rank < 105);
  EXPECT(__shfl_sync(ALL, rank, 0) == rank / warpSize * warpSize);
}

template <int... sizes>
void launches() {
  (outer::deduced<float, sizes><<<1, sizes * 32>>>(5, NULL, {1, 2}), ...);
  if (true) ::outer::deduced << <dim3(2),
                                 (64 >> 1)>> >(5, 0, Pair<int, int>{1, 2});
  else overloaded<<<1, 1>>>(1);
  true ? overloaded<<<1, 1, 0, 0>>>(0.5, 'a') : overloaded<<<1, 1>>>(1);
  void (*table[])(int) = {overloaded};
  table[0]<<<1, 1>>>(1);
  (*table[0])<<<1, 1>>>(1);
  special<Pair<int, Pair<int, int>>><<<1, 1>>>();
  const int factor = 3;
  applies<<<1, 3>>>([=] __device__(int x) { return factor * x; });
  RUN(variadic, 1, 1, 1, 2.0, 3.f);
  RUN(indices, dim3(2, 3, 4), dim3(3, 5, 7), zeros<int>(24 * 105));

  Large large{};
  large.values[99] = 3, large.tail = 4;
  short small = 5;
  float* out = zeros<float>(1);
  void* arguments[] = {&large, &small, &out};
  const void* function = (const void*)by_address;
  cudaLaunchKernel(function, 2, 33, arguments, 0, 0);
  finish("cudaLaunchKernel");
  cudaLaunchConfig_t configuration{dim3(1), dim3(1)};
  cudaLaunchKernelEx(&configuration, by_address, large, 5, out);
  finish("cudaLaunchKernelEx");
}

// Shared memory and barriers

extern __shared__ float everywhere[];
extern __shared__ float everywhere[];

template <class T, int N>
__device__ T rotated(T value) {
  __shared__ T values[N], unused;
  static __shared__ __align__(16) struct { char tag; double number; } padded[N];
  values[threadIdx.x] = value;
  padded[threadIdx.x].tag = 1, padded[threadIdx.x].number = 2;
  __syncthreads();
  const auto copy = padded[(threadIdx.x + 1) % N];
  const auto read = [](int i) { return values[i % N]; };
  value = read(threadIdx.x + copy.tag);
  __syncthreads();
  return value;
}

__global__ void shared_memory(int last) {
  extern __shared__ __align__(16) unsigned char bytes[];
  __shared__ volatile int flag;
  __shared__ float matrix[2][32], cleared[2][25], copied[25];
  if (!threadIdx.x) {
    memset(cleared[0], 0, sizeof cleared[0]), memset(cleared[1], 0, last < 0 ? 4 : 100);
    memcpy(copied, cleared[1], sizeof copied);
  }
  const int t = threadIdx.x, next = (t + 1) % 64;
  EXPECT(rotated<char, 64>(t) == next && rotated<double, 64>(t) == next);
  EXPECT(__half2float(rotated<__half, 64>(__float2half(t))) == next);
  everywhere[last - t] = t + blockIdx.x;
  flag = 3;  // the same value from every thread
  EXPECT(flag == 3);
  matrix[t / 32][t % 32] = t;
  __syncthreads();
  EXPECT(reinterpret_cast<float*>(bytes)[last - next] == next + blockIdx.x);
  EXPECT((&matrix[0][0])[next] == next && reinterpret_cast<float4*>(matrix)[t / 4].y == t / 4 * 4 + 1);
  EXPECT(cleared[t % 2][t % 25] == 0 && copied[t % 25] == 0);
  EXPECT(__syncthreads_count(t < 5) == 5 && __syncthreads_or(t == 63) && !__syncthreads_and(t));
}

__device__ void returns_early() {
  __shared__ int values[100];
  values[threadIdx.x] = threadIdx.x;
  __syncthreads();
  if (threadIdx.x >= 40) return;
  const int mirrored = values[39 - threadIdx.x];
  __syncthreads();
  values[threadIdx.x] += mirrored;
  __syncthreads();
  EXPECT(values[39 - threadIdx.x] == 39 && __popc(__ballot_sync(ALL, 1)) == (threadIdx.x < 32 ? 32 : 8));
}

template <int N>
__global__ void early_returns(std::enable_if_t<N == 1>* = nullptr) {
  __shared__ int rows[2][4];
  float own[4] = {1, 2, 3, 4};
  const int* unused = rows[threadIdx.x];  // out of bounds, and never followed
  EXPECT(own[threadIdx.x % 4] == threadIdx.x % 4 + 1 && unused);
  if (threadIdx.x >= 100) return EXPECT(true);
  returns_early();
}

__global__ void warp_synchronous() {
  __shared__ int values[64];
  const int t = threadIdx.x, lane = t % 32;
  values[t] = 1;
  for (int step = 16; step; step /= 2) {
    __syncwarp();
    if (lane < step) values[t] += values[t + step];
  }
  __syncwarp();
  EXPECT(values[t - lane] == 32);
  __syncwarp();
  // Lane 0 tells lane 1, which tells lane 2.
  if (lane == 0) values[t] = 7;
  if (lane < 2) __syncwarp(0b011);
  if (lane == 1 || lane == 2) __syncwarp(0b110);
  if (lane == 2) EXPECT(values[t - 2] == 7);
}

// Warps

__global__ void shuffles() {
  const int lane = threadIdx.x % 32;
  EXPECT(__shfl_sync(ALL, lane, 35) == 3 && __shfl_sync(ALL, lane, -1, 8) == (lane | 7));
  EXPECT(__shfl_up_sync(ALL, lane, 3, 8) == (lane % 8 < 3 ? lane : lane - 3));
  EXPECT(__shfl_down_sync(ALL, 0.5 * lane, 3, 16) == 0.5 * (lane % 16 > 12 ? lane : lane + 3));
  EXPECT(__shfl_xor_sync(ALL, 1ll << lane << 20, 5) == 1ll << (lane ^ 5) << 20);
  EXPECT(__shfl_xor_sync(ALL, lane, 8, 8) == (lane & ~8));  // only earlier groups can be read
  const unsigned odd = __ballot_sync(ALL, lane % 2);
  EXPECT(odd == 0xAAAAAAAA);
  if (lane % 2) {
    EXPECT(__shfl_xor_sync(odd, lane, 2) == (lane ^ 2) && __all_sync(odd, lane % 2));
    EXPECT(__reduce_add_sync(odd, lane) == 256 && __reduce_min_sync(odd, -lane) == -31);
    EXPECT(!(__activemask() & ~odd));
  } else {
    for (int i = 0; i < 3; ++i) EXPECT(__shfl_sync(~odd, lane + i, 4) == 4 + i);
    EXPECT(__any_sync(~odd, lane == 30) && !__uni_sync(~odd, lane == 30));
  }
  int agree;
  EXPECT(__match_any_sync(ALL, lane / 4) == 0xFu << lane / 4 * 4);
  EXPECT(__match_all_sync(ALL, 2.f, &agree) == ALL && agree && !__match_all_sync(ALL, lane, &agree));
  if (lane < 20) {
    const int beyond = __shfl_down_sync(0xFFFFF, lane, 16);  // undefined for most, who discard it
    if (lane < 4) EXPECT(beyond == lane + 16);
  }
}

// Atomics

struct Totals { int sum, lock, guarded; unsigned wrapped, done; float real, tiny; double wide; unsigned long long most; __half2 halves; };

__device__ void float_max(float* address, float value) {
  int old = *reinterpret_cast<int*>(address), assumed;
  do old = atomicCAS(reinterpret_cast<int*>(address), assumed = old, __float_as_int(fmaxf(value, __int_as_float(old))));
  while (old != assumed);
}

__global__ void atomics(Totals* totals) {
  __shared__ int counts[4], lock, guarded;
  __shared__ float most;
  __shared__ bool is_last;
  const int t = threadIdx.x;
  if (t < 4) counts[t] = 0;
  if (!t) most = lock = guarded = 0;
  __syncthreads();
  atomicAdd(&counts[t % 4], 1);
  float_max(&most, t);
  cuda::atomic_ref<int, cuda::thread_scope_block>(counts[t % 4]).fetch_add(2);
  cuda::atomic_ref<float, cuda::thread_scope_block>(most).fetch_max(t);
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence_block();
  *(volatile int*)&guarded += 1;
  __threadfence_block();
  atomicExch(&lock, 0);
  atomicSub(&totals->sum, 2), atomicInc(&totals->wrapped, 9), atomicMax(&totals->most, 1ull << t % 64);
  atomicAdd(&totals->real, 0.5f), atomicAdd(&totals->wide, 0.25), atomicAdd(&totals->tiny, 1e-40f);
  atomicAdd(&totals->halves, __floats2half2_rn(1, 2));
  __threadfence();
  __syncthreads();
  EXPECT(counts[t % 4] == 48 && most == 63 && guarded == 64);
  if (!t) is_last = atomicAdd(&totals->done, 1) == gridDim.x - 1;
  __syncthreads();
  if (!is_last) return;
  EXPECT(totals->sum == -384 && totals->wrapped == 2 && totals->most == 1ull << 63);
  EXPECT(totals->real == 96 && totals->wide == 48 && __high2float(totals->halves) == 384);
  EXPECT(totals->tiny == 0);
}

// Blocks that wait for one another, each keeping its shared memory.
__global__ void spinning(int* arrived, volatile int* flag) {
  __shared__ int own[64];
  own[threadIdx.x] = blockIdx.x;
  __syncthreads();
  if (!threadIdx.x) {
    atomicAdd(arrived, 1);
    while (atomicAdd(arrived, 0) < gridDim.x) {}
    if (blockIdx.x == 1) *flag = 1;
    while (!*flag) {}
  }
  __syncthreads();
  EXPECT(own[63 - threadIdx.x] == blockIdx.x);
}

// Cooperative groups

__device__ int sum_through(cg::thread_group group, int* room, int value) {
  room[group.thread_rank()] = value;
  group.sync();
  value = 0;
  for (int i = 0; i < group.size(); ++i) value += room[i];
  group.sync();
  return value;
}

__global__ void groups(int* parts) {
  __shared__ int room[128];
  const cg::thread_block block = cg::this_thread_block();
  const int t = block.thread_rank();
  const cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
  const auto eight = cg::tiled_partition<8>(warp);
  EXPECT(eight.meta_group_rank() == t % 32 / 8 && eight.meta_group_size() == 4 && warp.meta_group_rank() == t / 32);
  EXPECT(cg::reduce(warp, t % 32, cg::plus<int>()) == 496 && cg::reduce(eight, 1.f * t, cg::greater<float>()) == (t | 7));
  EXPECT(cg::inclusive_scan(eight, 1) == t % 8 + 1 && cg::exclusive_scan(warp, 2) == t % 32 * 2);
  EXPECT(eight.shfl(t, 2) == t / 8 * 8 + 2 && eight.shfl_xor(t, 1) == (t ^ 1) && eight.ballot(t % 2) == 0xAA);
  EXPECT(eight.shfl_down(make_float3(t, 0, -t), 1).z == -min(t + 1, t | 7) && eight.shfl_up(t, 1) == max(t - 1, t & ~7));
  EXPECT(sum_through(block, room, 1) == 128 && sum_through(cg::tiled_partition(block, 4), room + t / 4 * 4, 1) == 4);
  const auto thirds = cg::labeled_partition(warp, t % 32 % 3);
  EXPECT(thirds.thread_rank() == t % 32 / 3 && cg::reduce(thirds, 1, cg::plus<int>()) == (t % 32 % 3 == 2 ? 10 : 11));
  if (t % 5 == 0) {
    const cg::coalesced_group active = cg::coalesced_threads();
    EXPECT(active.shfl(t, 0) % 5 == 0 && cg::reduce(active, 1, cg::plus<int>()) == active.size());
  }
  block.sync();
  const auto wide = cg::tiled_partition<64>(block);
  room[t] = t;
  wide.sync();
  EXPECT(room[t ^ 32] == (t ^ 32) && cg::reduce(wide, t, cg::less<int>()) == t / 64 * 64 && wide.any(t % 64 == 40));

  const cg::grid_group grid = cg::this_grid();
  parts[grid.thread_rank()] = blockIdx.x;
  grid.sync();
  EXPECT(room[t] == t && parts[(grid.thread_rank() + 128) % grid.size()] == (blockIdx.x + 1) % gridDim.x);
  block.sync();
  cg::memcpy_async(block, room, parts + 128, sizeof room);
  cg::wait(block);
  EXPECT(room[127 - t] == 1);
}

// CUB

struct Larger {
  template <class T>
  __device__ T operator()(const T& a, const T& b) const { return a < b ? b : a; }
};
struct RunningTotal {
  int total;
  __device__ int operator()(int more) { return (total += more) - more; }
};

__global__ void collectives() {
  using Reduce = cub::BlockReduce<float, 80>;
  using Scan = cub::BlockScan<int, 80>;
  __shared__ union { Reduce::TempStorage reduce; typename Scan::TempStorage scan; } storage;
  __shared__ cub::WarpReduce<int, 16>::TempStorage reduce_lanes[5];
  __shared__ cub::WarpScan<int, 16>::TempStorage scan_lanes[5];
  const int t = threadIdx.x;
  const float sum = Reduce(storage.reduce).Sum(t);
  __syncthreads();
  const float most = Reduce(storage.reduce).Reduce(t, Larger(), 41);
  __syncthreads();
  float both[] = {1, 2};
  const float of_arrays = Reduce().Sum(both);
  if (!t) EXPECT(sum == 3160 && most == 40 && of_arrays == 240);

  int items[] = {1, 2}, result, total;
  Scan(storage.scan).ExclusiveSum(items, items, total);
  EXPECT(items[0] == 3 * t && items[1] == 3 * t + 1 && total == 240);
  __syncthreads();
  Scan(storage.scan).InclusiveScan(t % 50, result, Larger());
  EXPECT(result == min(t, 49));
  RunningTotal running{0};
  for (int round = 0; round < 2; ++round) {
    __syncthreads();
    Scan(storage.scan).ExclusiveSum(1, result, running);
    EXPECT(result == 80 * round + t);
  }
  result = cub::WarpReduce<int, 16>(reduce_lanes[t / 16]).Sum(t % 16);
  if (t % 16 == 0) EXPECT(result == 120);
  cub::WarpScan<int, 16>(scan_lanes[t / 16]).ExclusiveSum(2, result, total);
  EXPECT(result == t % 16 * 2 && total == 32);
}

// Numbers. `one` keeps a compiler from working them out itself.

__device__ bool near(double found, double right) { return fabs(found - right) <= 2e-6 * fabs(right); }

__global__ void numbers(float one, float* scratch) {
  const float tiny = 0x1p-30f * one, nan = sqrtf(-one);
  EXPECT(near(rsqrtf(4 * one), 0.5) && near(__expf(one), M_E) && near(__logf(8 * one), 3 * M_LN2));
  EXPECT(near(__powf(2 * one, 3), 8) && near(__sinf(one), 0.8414709848) && near(normcdff(one), 0.8413447461));
  EXPECT(near(erfinvf(one / 4), 0.2253120550) && near(erfcxf(3 * one), 0.1790011512) && near(normcdfinvf(one / 10), -1.281551566));
  EXPECT(sinpif(3 * one) == 0 && cospif(3 * one) == -1 && near(sinpif(-one / 6), -0.5));
  EXPECT(__fdividef(one, 0x1p127f * one) == 0 && __saturatef(nan) == 0 && __saturatef(2 * one) == 1);
  EXPECT(__fadd_ru(one, tiny) > 1 && __fadd_rd(one, -tiny) < 1 && __fadd_rz(one, tiny) == 1 && __fadd_rn(one, -tiny) == 1);
  EXPECT(__float2int_rn(2.5f * one) == 2 && __float2int_rd(-one / 2) == -1 && __float2int_rz(nan) == 0);
  EXPECT(__float2int_rn(1e20f * one) == 0x7FFFFFFF && __float2uint_rn(-one) == 0 && __int2float_ru(16777216 + int(one)) == 16777218);
  EXPECT(max(nan, one) == 1 && min(-1, 1u) == 1 && !signbit(fmaxf(-0.f * one, 0.f * one)) && signbit(fminf(0.f * one, -0.f * one)));
  sincosf(0 * one, scratch, scratch + 1);
  EXPECT(scratch[0] == 0 && __ldcg(scratch + 1) == 1);

  const unsigned bits = 0x80FF0102 * unsigned(one);
  EXPECT(__clz(bits >> 3) == 3 && __ffs(bits) == 2 && __brev(bits) == 0x4080FF01 && __fns(bits, 0, 2) == 8);
  EXPECT(__byte_perm(bits, 0x77, 0x4013) == 0x77020180 && __umulhi(bits, 4) == 2 && __funnelshift_l(bits, 1, 4) == 0x18);
  EXPECT(__dp4a(int(bits), 0x01010101, 1) == -125 && __vsubss4(bits, 0x01010101) == 0x80FE0001 && __vaddus4(bits, bits) == 0xFFFF0204);

  // 1 + 2^-11 + 2^-24 lies just past a tie, which a sum in FP32 would round it to.
  const __half fused = __hfma(__float2half(0x1.008p-5f * one), __float2half(0x1p-6f), __float2half(1));
  EXPECT(__half2float(fused) == 1 + 0x1p-10f && __half2int_rn(__float2half(2.5f * one)) == 2);
  const __half2 pair = __shfl_xor_sync(ALL, __floats2half2_rn(threadIdx.x, 4 * one), 1);
  EXPECT(__low2float(pair) == (threadIdx.x ^ 1) && __high2float(h2rsqrt(pair)) == 0.5f && __high2float(__hfma2(pair, pair, pair)) == 20);
  const __nv_bfloat16 narrow = __int2bfloat16_ru(256 + int(one));
  EXPECT(__bfloat162float(narrow) == 258 && __bfloat162float(hexp(narrow - narrow)) == 1);
  EXPECT(float(__nv_fp8_e4m3(1000 * one)) == 448);
#if __CUDA_ARCH__ < 800
  EXPECT(false);
#endif
}

// The runtime

__constant__ float coefficients[4] = {1, 2, 3, 4};
__device__ int* pointer_on_device;

__global__ void symbols(const int* copied, int* managed) {
  const char* word = "text";
  EXPECT(coefficients[threadIdx.x] == (threadIdx.x == 2 ? 9 : threadIdx.x + 1) && word[threadIdx.x]);
  EXPECT(pointer_on_device == copied && copied[threadIdx.x] == 5 + threadIdx.x && managed[0] == 1);
  managed[1] = 2;
}

__global__ void __launch_bounds__(64) bounded() {}

void runtime_calls() {
  cudaStream_t stream;
  cudaEvent_t event;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaEventCreate(&event);
  int values[] = {5, 6, 7, 8}, *copied, *managed;
  cudaMallocAsync(&copied, sizeof values, stream);
  cudaMallocManaged(&managed, 2 * sizeof(int));
  managed[0] = 1;
  cudaMemcpyAsync(copied, values, sizeof values, cudaMemcpyHostToDevice, stream);
  cudaEventRecord(event, stream);
  cudaStreamWaitEvent(0, event);
  const float nine = 9;
  cudaMemcpyToSymbol(coefficients, &nine, sizeof nine, 2 * sizeof nine);
  cudaMemcpyToSymbol(pointer_on_device, &copied, sizeof copied);
  RUN(symbols, 1, 4, copied, managed);
  EXPECT_HOST(managed[1] == 2 && !cudaFreeAsync(copied, stream) && !cudaFree(managed) && !cudaStreamDestroy(stream));

  const auto refused = [] { return cudaPeekAtLastError() && cudaGetLastError() && !cudaGetLastError(); };
  bounded<<<dim3(1, 65536), 1>>>();
  EXPECT_HOST(refused());
  bounded<<<0, 1>>>();
  EXPECT_HOST(refused());
  bounded<<<1, 65>>>();
  EXPECT_HOST(refused());
  bounded<<<1, 1, 48 * 1024 + 1>>>();
  EXPECT_HOST(refused());
  bounded<<<dim3(1, 65535), 1, 48 * 1024>>>();
  EXPECT_HOST(!refused());
  EXPECT_HOST(cudaFuncSetAttribute(bounded, cudaFuncAttributeMaxDynamicSharedMemorySize, 228 * 1024) && refused());
  EXPECT_HOST(cudaMalloc(&copied, size_t(1) << 50) == cudaErrorMemoryAllocation && refused());

  RUN(early_returns<1>, 2, 110);
  shared_memory<<<3, 64, 256>>>(63);
  cudaFuncSetAttribute(shared_memory, cudaFuncAttributeMaxDynamicSharedMemorySize, 90000);
  shared_memory<<<3, 64, 90000>>>(90000 / 4 - 1);
  finish("shared_memory");

  cudaDeviceProp device;
  cudaGetDeviceProperties(&device, 0);
  int each, least_grid, threads;
  cudaOccupancyMaxPotentialBlockSize(&least_grid, &threads, bounded);
  EXPECT_HOST(threads == 64 && least_grid >= device.multiProcessorCount);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, groups, 128, 0);
  int* parts = zeros<int>(3 * 128);
  void* arguments[] = {&parts};
  const int too_many = each * device.multiProcessorCount + 1;
  EXPECT_HOST(cudaLaunchCooperativeKernel((void*)groups, too_many, 128, arguments) == cudaErrorCooperativeLaunchTooLarge && refused());
  cudaLaunchCooperativeKernel((void*)groups, 3, 128, arguments);
  finish("groups");
}

// Twice, since the emulation takes the threads in the other order at every other launch.
extern "C" void run() {
  for (int turn = 0; turn < 2; ++turn) {
    launches<1, 2>();
    runtime_calls();
    RUN(warp_synchronous, 2, 64);
    RUN(shuffles, 1, 64);
    RUN(atomics, 3, 64, zeros<Totals>(1));
    RUN(spinning, 3, 64, zeros<int>(1), zeros<int>(1));
    RUN(collectives, 2, 80);
    float* scratch;
    cudaMalloc(&scratch, 2 * sizeof(float));
    RUN(numbers, 1, 32, 1, scratch);
  }
}

int main() { run(); }
