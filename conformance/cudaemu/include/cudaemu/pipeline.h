// It stands in for cuda_pipeline.h. A copy is made at once, so a missing wait goes unseen.
#pragma once

CUDAEMU_INLINE void __pipeline_memcpy_async(void* to, const void* from, std::size_t size,
                                            std::size_t zeros = 0) {
  if (size == 16 && !zeros) *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
  else if (size == 8 && !zeros) *static_cast<uint2*>(to) = *static_cast<const uint2*>(from);
  else for (std::size_t i = 0; i < size; ++i)
    static_cast<char*>(to)[i] = i < size - zeros ? static_cast<const char*>(from)[i] : 0;
}
inline void __pipeline_commit() {}
inline void __pipeline_wait_prior(std::size_t) {}
