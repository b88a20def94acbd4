// From here to host_only_end.h, NVIDIA's headers see a host compiler.
#pragma push_macro("__CUDACC__")
#pragma push_macro("__CUDA_ARCH__")
#pragma push_macro("__CUDA_ARCH_LIST__")
#pragma push_macro("__NVCC__")
#undef __CUDACC__
#undef __CUDA_ARCH__
#undef __CUDA_ARCH_LIST__
#undef __NVCC__
