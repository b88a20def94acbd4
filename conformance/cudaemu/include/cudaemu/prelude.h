// What nvcc gives every .cu file. compiler.py puts it before the source.
#pragma once
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <cassert>
#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

// NVIDIA's headers must take this for a host compiler, or they would use PTX. Only cuda_runtime.h
// is told otherwise, for its templates, and is kept from declaring the device's functions.
#include <channel_descriptor.h>
#include <cuda_runtime_api.h>
#include <driver_functions.h>
#include <library_types.h>
#include <vector_functions.h>
#define __COMMON_FUNCTIONS_H__
#define __DEVICE_FUNCTIONS_H__
#define __DEVICE_LAUNCH_PARAMETERS_H__
#define __CUDACC__ 1
#include <cuda_runtime.h>
#undef __CUDACC__

// rewrite.py acts on these words.
#undef __global__
#undef __shared__
#undef __launch_bounds__
#undef __maxnreg__
#undef __cluster_dims__
#define __global__ __global__
#define __shared__ __shared__
#define __launch_bounds__(...) __launch_bounds__(__VA_ARGS__)
#define __maxnreg__(count)

// gcov counts no calls of a function that is always inlined.
#undef __forceinline__
#define __forceinline__ inline

#define __builtin_assume(condition) ((void)0)

// So that a fault's address is in the user's code, and a kernel's arguments in registers.
#define CUDAEMU_INLINE __attribute__((always_inline)) inline
// A template costs no time to compile until it is used, and gives way to a program's own function.
#define CUDAEMU_LAZY template <class = void> CUDAEMU_INLINE

#include "abi.h"
#include "kernels.h"
#include "warp.h"
#include "atomics.h"
#include "maths.h"
#include "integers.h"

#define __CUDACC__ 1
#define __CUDA_ARCH__ 800
#define __CUDA_ARCH_LIST__ 800
#define __NVCC__ 1
#define __CUDACC_VER_MAJOR__ (CUDART_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDART_VERSION / 10 % 100)
#define __CUDACC_VER_BUILD__ 0
