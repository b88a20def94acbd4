#pragma once
#include <cuda_fp16.h>

#include "cudaemu/host_only_begin.h"
#include_next <cuda_bf16.h>
#include "cudaemu/host_only_end.h"

#define CUDAEMU_HALF __nv_bfloat16
#define CUDAEMU_PAIR __nv_bfloat162
#define CUDAEMU_NAMED(before, after) before##bfloat16##after
#include "cudaemu/halves.h"
