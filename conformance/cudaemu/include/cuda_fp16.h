#pragma once
#include "cudaemu/host_only_begin.h"
#include_next <cuda_fp16.h>
#include "cudaemu/host_only_end.h"

#define CUDAEMU_HALF __half
#define CUDAEMU_PAIR __half2
#define CUDAEMU_NAMED(before, after) before##half##after
#include "cudaemu/halves.h"
