// A stand-in for libcuda.so.1, built against NVIDIA's cuda.h so that names and types are theirs.
// As on a GPU, the host cannot touch device memory, work runs only when it is waited for, and an
// error in a kernel spoils the context for good.
#include <cuda.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <vector>

namespace {

constexpr size_t CAPACITY = 8 << 20;  // small, so that a leak shows
char *memory, the_context;
std::map<size_t, size_t> allocations;  // from where each starts to where it ends
std::set<CUstream> streams;
thread_local CUcontext current;
std::recursive_mutex mutex;
CUresult sticky = CUDA_SUCCESS;
std::vector<std::function<void()>> queue;

CUresult state() { return current ? sticky : CUDA_ERROR_INVALID_CONTEXT; }

CUresult on_device(const std::function<void()> &work) {
    std::lock_guard lock(mutex);
    if (state()) return state();
    mprotect(memory, CAPACITY, PROT_READ | PROT_WRITE);
    work();
    mprotect(memory, CAPACITY, PROT_NONE);
    return state();
}

}  // namespace

void mock_fault() { sticky = CUDA_ERROR_ILLEGAL_ADDRESS; }

bool mock_enqueue(CUstream stream, std::function<void()> work) {
    std::lock_guard lock(mutex);
    if (streams.count(stream)) queue.push_back(work);
    return streams.count(stream);
}

CUresult cuInit(unsigned flags) {
    if (getenv("MOCK_NO_DEVICE")) return CUDA_ERROR_NO_DEVICE;
    memory = (char *)mmap(nullptr, CAPACITY, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_NO_DEVICE         ? "CUDA_ERROR_NO_DEVICE"
            : error == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                                                  : nullptr;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = 7 + ordinal;
    return memory ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    snprintf(name, length, "Mock GPU %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = CUcontext(&the_context);
    return device == 7 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    if (context == CUcontext(&the_context)) current = context;
    return state();
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    std::lock_guard lock(mutex);
    streams.insert(*stream = CUstream(new char));
    return flags == CU_STREAM_NON_BLOCKING ? state() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamDestroy(CUstream stream) {
    std::lock_guard lock(mutex);
    return streams.erase(stream) ? state() : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuCtxSynchronize() {
    return on_device([] {
        for (auto &work : queue) work();
        queue.clear();
    });
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size) {
    std::lock_guard lock(mutex);
    size_t at = 0;
    for (auto [start, end] : allocations)
        if (at + size > start) at = (end + 255) / 256 * 256;
    if (at + size > CAPACITY) return CUDA_ERROR_OUT_OF_MEMORY;
    allocations[at] = at + size;
    *pointer = CUdeviceptr(memory + at);
    return state();
}

CUresult cuMemFree(CUdeviceptr pointer) {
    std::lock_guard lock(mutex);
    return allocations.erase((char *)pointer - memory) ? state() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyHtoD(CUdeviceptr device, const void *host, size_t size) {
    return on_device([&] { memcpy((void *)device, host, size); });
}

CUresult cuMemcpyDtoH(void *host, CUdeviceptr device, size_t size) {
    return on_device([&] { memcpy(host, (void *)device, size); });
}
