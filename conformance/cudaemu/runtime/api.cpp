// CUDA's runtime calls. Work is done when it is queued, so streams and events have no state.
#include <chrono>

#include "runtime.h"

using namespace cudaemu;

#define API EXPORTED cudaError_t

template <class T, class Value>
static cudaError_t give(T* result, Value value) {
  if (!result) return failed(cudaErrorInvalidValue);
  *result = value;
  return cudaSuccess;
}

// Errors

API cudaPeekAtLastError() {
  host_thread.refusal_seen = true;
  return host_thread.error;
}
API cudaGetLastError() {
  host_thread.refusal_seen = true;
  return std::exchange(host_thread.error, cudaSuccess);
}

struct ErrorText {
  const char *name, *description;
};
static ErrorText text_of(cudaError_t error) {
#define TEXT(code, description) \
  if (error == code) return {#code, description};
  TEXT(cudaSuccess, "no error")
  TEXT(cudaErrorInvalidValue, "invalid argument")
  TEXT(cudaErrorMemoryAllocation, "out of memory")
  TEXT(cudaErrorInvalidConfiguration, "invalid configuration argument")
  TEXT(cudaErrorInvalidSymbol, "invalid device symbol")
  TEXT(cudaErrorInvalidDevice, "invalid device ordinal")
  TEXT(cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch")
  TEXT(cudaErrorNotSupported, "operation not supported")
  return {"unrecognized error code", "unrecognized error code"};
}
EXPORTED const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }
EXPORTED const char* cudaGetErrorString(cudaError_t error) { return text_of(error).description; }

// The device

static cudaError_t on_device(int device) { return device ? failed(cudaErrorInvalidDevice) : cudaSuccess; }

API cudaGetDeviceCount(int* count) { return give(count, 1); }
API cudaGetDevice(int* device) { return give(device, 0); }
API cudaSetDevice(int device) { return on_device(device); }
API cudaSetDeviceFlags(unsigned) { return cudaSuccess; }
API cudaDeviceSynchronize() { return cudaSuccess; }
API cudaDeviceReset() { return cudaSuccess; }
API cudaDeviceSetLimit(cudaLimit, size_t) { return cudaSuccess; }
API cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
API cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
API cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }

// Each attribute, its member of cudaDeviceProp, and its value.
#define PROPERTIES(X)                                                                    \
  X(ComputeCapabilityMajor, major, 8)                                                    \
  X(ComputeCapabilityMinor, minor, 0)                                                    \
  X(MultiProcessorCount, multiProcessorCount, PROCESSORS)                                \
  X(WarpSize, warpSize, WARP)                                                            \
  X(MaxThreadsPerBlock, maxThreadsPerBlock, MAX_BLOCK)                                   \
  X(MaxBlockDimX, maxThreadsDim[0], MAX_BLOCK)                                           \
  X(MaxBlockDimY, maxThreadsDim[1], MAX_BLOCK)                                           \
  X(MaxBlockDimZ, maxThreadsDim[2], MAX_BLOCK_Z)                                         \
  X(MaxGridDimX, maxGridSize[0], MAX_GRID_X)                                             \
  X(MaxGridDimY, maxGridSize[1], MAX_GRID_YZ)                                            \
  X(MaxGridDimZ, maxGridSize[2], MAX_GRID_YZ)                                            \
  X(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor, THREADS_PER_PROCESSOR)     \
  X(MaxBlocksPerMultiprocessor, maxBlocksPerMultiProcessor, BLOCKS_PER_PROCESSOR)        \
  X(MaxSharedMemoryPerBlock, sharedMemPerBlock, SHARED_BYTES)                            \
  X(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin, OPT_IN_BYTES)                  \
  X(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor, OPT_IN_BYTES + RESERVED_BYTES) \
  X(ReservedSharedMemoryPerBlock, reservedSharedMemPerBlock, RESERVED_BYTES)             \
  X(MaxRegistersPerBlock, regsPerBlock, 65536)                                           \
  X(MaxRegistersPerMultiprocessor, regsPerMultiprocessor, 65536)                         \
  X(TotalConstantMemory, totalConstMem, 65536)                                           \
  X(L2CacheSize, l2CacheSize, 40 << 20)                                                  \
  X(GlobalMemoryBusWidth, memoryBusWidth, 5120)                                          \
  X(TextureAlignment, textureAlignment, 512)                                             \
  X(CooperativeLaunch, cooperativeLaunch, 1)                                             \
  X(ConcurrentKernels, concurrentKernels, 1)                                             \
  X(UnifiedAddressing, unifiedAddressing, 1)                                             \
  X(ManagedMemory, managedMemory, 1)                                                     \
  X(CanMapHostMemory, canMapHostMemory, 1)                                               \
  X(MemoryPoolsSupported, memoryPoolsSupported, 1)

API cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  std::strcpy(properties->name, "emulated");
  properties->totalGlobalMem = DEVICE_BYTES;
#define SET(attribute, member, value) properties->member = value;
  PROPERTIES(SET)
  return on_device(device);
}

// Any other is a feature that this device does not have.
API cudaDeviceGetAttribute(int* result, cudaDeviceAttr wanted, int device) {
  *result = wanted == cudaDevAttrClockRate || wanted == cudaDevAttrMemoryClockRate ? 1000000 : 0;
#define GET(attribute, member, value) \
  if (wanted == cudaDevAttr##attribute) *result = value;
  PROPERTIES(GET)
  return on_device(device);
}

// Memory

API cudaMalloc(void** result, size_t size) { return allocate(result, size, Owner::device); }
API cudaMallocAsync(void** result, size_t size, cudaStream_t) { return cudaMalloc(result, size); }
API cudaMallocFromPoolAsync(void** result, size_t size, cudaMemPool_t, cudaStream_t) {
  return cudaMalloc(result, size);
}
API cudaMallocPitch(void** result, size_t* pitch, size_t width, size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return cudaMalloc(result, *pitch * height);
}
API cudaMallocManaged(void** result, size_t size, unsigned) {
  return allocate(result, size, Owner::managed);
}
API cudaMallocHost(void** result, size_t size) { return allocate(result, size, Owner::pinned); }
API cudaHostAlloc(void** result, size_t size, unsigned) { return cudaMallocHost(result, size); }
API cudaHostRegister(void* memory, size_t size, unsigned) {
  const std::lock_guard lock(device_lock);
  ranges.push_back({{Address(memory), size, nullptr}, Owner::registered, "", here()});
  return cudaSuccess;
}
API cudaHostGetDevicePointer(void** result, void* memory, unsigned) { return give(result, memory); }
API cudaFree(void* memory) { return release(memory, Owner::device, Owner::managed); }
API cudaFreeAsync(void* memory, cudaStream_t) { return cudaFree(memory); }
API cudaFreeHost(void* memory) { return release(memory, Owner::pinned, Owner::pinned); }
API cudaHostUnregister(void* memory) { return release(memory, Owner::registered, Owner::registered); }
API cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int) { return give(pool, cudaMemPool_t(1)); }
API cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
API cudaMemGetInfo(size_t* free, size_t* total) { return give(free, *total = DEVICE_BYTES); }

API cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const std::lock_guard lock(device_lock);
  *attributes = {};
  const Range* range = range_holding(Address(pointer), 1);
  attributes->type = !range                           ? cudaMemoryTypeUnregistered
                     : range->device_only()           ? cudaMemoryTypeDevice
                     : range->owner == Owner::managed ? cudaMemoryTypeManaged
                                                      : cudaMemoryTypeHost;
  if (range) attributes->devicePointer = const_cast<void*>(pointer);
  if (!range || !range->device_only()) attributes->hostPointer = const_cast<void*>(pointer);
  return cudaSuccess;
}

API cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  if (!size) return cudaSuccess;
  const std::lock_guard lock(device_lock);
  const bool both = kind == cudaMemcpyDeviceToDevice;
  if (!access_by_runtime(from, size, Use::read) && (both || kind == cudaMemcpyDeviceToHost))
    not_device_memory(Address(from), size, Use::read);
  if (!access_by_runtime(to, size, Use::write) && (both || kind == cudaMemcpyHostToDevice))
    not_device_memory(Address(to), size, Use::write);
  std::memmove(to, from, size);
  return cudaSuccess;
}
API cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy(to, from, size, kind);
}
API cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                 size_t height, cudaMemcpyKind kind) {
  for (size_t row = 0; row < height; ++row)
    cudaMemcpy(static_cast<char*>(to) + row * to_pitch,
               static_cast<const char*>(from) + row * from_pitch, width, kind);
  return cudaSuccess;
}
API cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                      size_t height, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind);
}

API cudaMemset(void* to, int byte, size_t size) {
  if (!size) return cudaSuccess;
  const std::lock_guard lock(device_lock);
  if (!access_by_runtime(to, size, Use::write)) not_device_memory(Address(to), size, Use::write);
  std::memset(to, byte, size);
  return cudaSuccess;
}
API cudaMemsetAsync(void* to, int byte, size_t size, cudaStream_t) { return cudaMemset(to, byte, size); }
API cudaMemset2D(void* to, size_t pitch, int byte, size_t width, size_t height) {
  for (size_t row = 0; row < height; ++row) cudaMemset(static_cast<char*>(to) + row * pitch, byte, width);
  return cudaSuccess;
}
API cudaMemset2DAsync(void* to, size_t pitch, int byte, size_t width, size_t height, cudaStream_t) {
  return cudaMemset2D(to, pitch, byte, width, height);
}

// Symbols

API cudaGetSymbolAddress(void** result, const void* symbol) {
  Dl_info library;
  return dladdr(symbol, &library) ? give(result, const_cast<void*>(symbol)) : failed(cudaErrorInvalidSymbol);
}
API cudaGetSymbolSize(size_t* size, const void* symbol) {
  const Global* global = global_at(Address(symbol));
  if (!global) lack("the size of an inline or template variable");
  return give(size, global->size);
}
API cudaMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t offset,
                       cudaMemcpyKind kind) {
  void* to;
  if (const cudaError_t error = cudaGetSymbolAddress(&to, symbol)) return error;
  return cudaMemcpy(static_cast<char*>(to) + offset, from, size, kind);
}
API cudaMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t offset, cudaMemcpyKind kind) {
  void* from;
  if (const cudaError_t error = cudaGetSymbolAddress(&from, symbol)) return error;
  return cudaMemcpy(to, static_cast<char*>(from) + offset, size, kind);
}
API cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size, size_t offset,
                            cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyToSymbol(symbol, from, size, offset, kind);
}
API cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t size, size_t offset,
                              cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyFromSymbol(to, symbol, size, offset, kind);
}

// Streams and events

struct CUstream_st {};
struct CUevent_st {
  std::chrono::steady_clock::time_point recorded;
};

API cudaStreamCreate(cudaStream_t* stream) { return give(stream, new CUstream_st); }
API cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
API cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) { return cudaStreamCreate(stream); }
API cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
API cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
API cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
API cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
API cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return give(status, cudaStreamCaptureStatusNone);
}
API cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  for (int* priority : {least, greatest})
    if (priority) *priority = 0;
  return cudaSuccess;
}
API cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void* data) { return function(data), cudaSuccess; }
API cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* data, unsigned) {
  return function(stream, cudaSuccess, data), cudaSuccess;
}

API cudaEventCreate(cudaEvent_t* event) { return give(event, new CUevent_st); }
API cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
API cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
API cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  return give(&event->recorded, std::chrono::steady_clock::now());
}
API cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}
API cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
API cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
API cudaEventElapsedTime(float* time, cudaEvent_t start, cudaEvent_t end) {
  return give(time, std::chrono::duration<float, std::milli>(end->recorded - start->recorded).count());
}

// Kernels

API cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                     size_t dynamic_bytes, cudaStream_t) {
  return launch_by_address(function, {grid, block, dynamic_bytes, false}, arguments);
}
API cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                size_t dynamic_bytes, cudaStream_t) {
  return launch_by_address(function, {grid, block, dynamic_bytes, true}, arguments);
}
API cudaLaunchKernelExC(const cudaLaunchConfig_t* given, const void* function, void** arguments) {
  Configuration wanted{given->gridDim, given->blockDim, given->dynamicSmemBytes, false};
  for (unsigned i = 0; i < given->numAttrs; ++i) {
    const cudaLaunchAttribute& attribute = given->attrs[i];
    if (attribute.id == cudaLaunchAttributeClusterDimension) lack("thread block clusters");
    if (attribute.id == cudaLaunchAttributeCooperative) wanted.cooperative = attribute.val.cooperative;
  }
  return launch_by_address(function, wanted, arguments);
}

API cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }
API cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  Kernel& found = kernel_at(function);
  if (value < 0 || size_t(value) > OPT_IN_BYTES) return failed(cudaErrorInvalidValue);
  return give(&found.most_dynamic_bytes, value);
}
API cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  const Kernel& found = kernel_at(function);
  *attributes = {};
  attributes->maxThreadsPerBlock = found.most_threads;
  attributes->sharedSizeBytes = found.static_bytes;
  attributes->maxDynamicSharedSizeBytes = most_dynamic_bytes(found);
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = 80;
  return cudaSuccess;
}

API cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                                  size_t dynamic_bytes) {
  if (threads <= 0) return failed(cudaErrorInvalidValue);
  const Kernel& found = kernel_at(function);
  const bool fits = unsigned(threads) <= found.most_threads && dynamic_bytes <= most_dynamic_bytes(found);
  return give(blocks, fits ? resident_blocks(threads, dynamic_bytes) : 0);
}
API cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function,
                                                           int threads, size_t dynamic_bytes, unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, dynamic_bytes);
}
