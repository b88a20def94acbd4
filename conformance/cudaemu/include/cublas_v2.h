// A project's common header often keeps a cuBLAS handle for the sake of its other files. This lets
// it compile where cuBLAS is not installed. Nothing here is defined, so a call fails to link.
#pragma once
#include <cuda_bf16.h>

#if __has_include_next(<cublas_v2.h>)
#include "cudaemu/host_only_begin.h"
#include_next <cublas_v2.h>
#include "cudaemu/host_only_end.h"
#else
using cublasHandle_t = struct cublasContext*;
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_TF32_TENSOR_OP_MATH = 3 };

cublasStatus_t cublasCreate(cublasHandle_t*);
cublasStatus_t cublasDestroy(cublasHandle_t);
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t);
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t);
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t);
const char* cublasGetStatusString(cublasStatus_t);
#endif
