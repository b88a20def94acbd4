// A stand-in for libcuda.so.1, built against NVIDIA's cuda.h so that names and types are theirs.
// As on a GPU, the host cannot touch device memory, work runs only when it is waited for, and an
// error in a kernel spoils the context for good.
#include <cuda.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

namespace {

constexpr size_t CAPACITY = 8 << 20;  // small, so that a leak shows
char *memory, the_context, the_stream;
size_t used, allocations;
CUcontext current;
CUresult sticky = CUDA_SUCCESS;
std::vector<std::function<void()>> queue;

CUresult state() { return current ? sticky : CUDA_ERROR_INVALID_CONTEXT; }

CUresult on_device(const std::function<void()> &work) {
    if (state()) return state();
    mprotect(memory, CAPACITY, PROT_READ | PROT_WRITE);
    work();
    mprotect(memory, CAPACITY, PROT_NONE);
    return state();
}

}  // namespace

void mock_fault() { sticky = CUDA_ERROR_ILLEGAL_ADDRESS; }

bool mock_enqueue(CUstream stream, std::function<void()> work) {
    if (stream == CUstream(&the_stream)) queue.push_back(work);
    return stream == CUstream(&the_stream);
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
    *stream = CUstream(&the_stream);
    return flags == CU_STREAM_NON_BLOCKING ? state() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuCtxSynchronize() {
    return on_device([] {
        for (auto &work : queue) work();
        queue.clear();
    });
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size) {
    if (used + size > CAPACITY) return CUDA_ERROR_OUT_OF_MEMORY;
    *pointer = CUdeviceptr(memory + used);
    used += (size + 255) / 256 * 256;
    allocations++;
    return state();
}

CUresult cuMemFree(CUdeviceptr) {
    if (--allocations == 0) used = 0;
    return state();
}

CUresult cuMemcpyHtoD(CUdeviceptr device, const void *host, size_t size) {
    return on_device([&] { memcpy((void *)device, host, size); });
}

CUresult cuMemcpyDtoH(void *host, CUdeviceptr device, size_t size) {
    return on_device([&] { memcpy(host, (void *)device, size); });
}
