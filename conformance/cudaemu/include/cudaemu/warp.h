// Barriers, shuffles, votes and reductions.
#pragma once

#define __syncthreads() __syncthreads_only_at(__COUNTER__)
#define __syncthreads_count(...) __syncthreads_count_at(__COUNTER__, __VA_ARGS__)
#define __syncthreads_or(...) __syncthreads_or_at(__COUNTER__, __VA_ARGS__)
#define __syncthreads_and(...) __syncthreads_and_at(__COUNTER__, __VA_ARGS__)
CUDAEMU_INLINE void __syncthreads_only_at(int place) { cudaemu::sync_block(place); }
CUDAEMU_INLINE int __syncthreads_count_at(int place, int vote) { return cudaemu::sync_block(place, vote); }
CUDAEMU_INLINE int __syncthreads_or_at(int place, int vote) { return cudaemu::sync_block(place, vote) > 0; }
CUDAEMU_INLINE int __syncthreads_and_at(int place, int vote) { return !cudaemu::sync_block(place, !vote); }

CUDAEMU_INLINE void __syncwarp(unsigned mask = cudaemu::all_lanes) { cudaemu::sync_lanes(mask); }
CUDAEMU_INLINE unsigned __activemask() { return cudaemu::converged_lanes(); }
CUDAEMU_INLINE void __threadfence() { cudaemu::fence(); }
CUDAEMU_INLINE void __threadfence_block() { cudaemu::fence(); }
CUDAEMU_INLINE void __threadfence_system() { cudaemu::fence(); }

namespace cudaemu {

template <class T>
CUDAEMU_INLINE Word word_of(T value) {
  Word word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  return word;
}

// Passes a value of any type through `exchange`, a word at a time.
template <class T, class Function>
CUDAEMU_INLINE T by_words(T value, Function exchange) {
  if constexpr (sizeof(T) == sizeof(unsigned) && std::is_arithmetic_v<T>) {
    return bits_as<T>(unsigned(exchange(bits_as<unsigned>(value))));
  } else {
    Word words[(sizeof(T) + sizeof(Word) - 1) / sizeof(Word)] = {};
    __builtin_memcpy(words, &value, sizeof value);
    for (Word& word : words) word = exchange(word);
    __builtin_memcpy(static_cast<void*>(&value), words, sizeof value);
    return value;
  }
}

template <class T>
CUDAEMU_INLINE T shuffled(unsigned mask, T value, Shuffle mode, unsigned operand, unsigned width = warp_lanes) {
  return by_words(value, [=](Word word) __attribute__((always_inline)) {
    return shuffle(mask, word, mode, operand, width);
  });
}

template <class T, class Function>
CUDAEMU_INLINE T reduce_lanes(unsigned mask, T value, Function combine) {
  match(mask, Word(value), 0);
  unsigned left = partners();
  T result = T(offer_of(__builtin_ctz(left)));
  while (left &= left - 1) result = combine(result, T(offer_of(__builtin_ctz(left))));
  return result;
}

}  // namespace cudaemu

// Overloads as in CUDA, since callers rely on their conversions. halves.h adds its own.
#define CUDAEMU_SHUFFLE(T, name, mode)                                                          \
  CUDAEMU_LAZY T name(unsigned mask, T value, unsigned operand, int width = cudaemu::warp_lanes) { \
    return cudaemu::shuffled(mask, value, cudaemu::Shuffle::mode, operand, width);             \
  }
#define CUDAEMU_SHUFFLES(T)                  \
  CUDAEMU_SHUFFLE(T, __shfl_sync, index)     \
  CUDAEMU_SHUFFLE(T, __shfl_up_sync, up)     \
  CUDAEMU_SHUFFLE(T, __shfl_down_sync, down) \
  CUDAEMU_SHUFFLE(T, __shfl_xor_sync, butterfly)
#define CUDAEMU_WARP_FUNCTIONS(T)                                                  \
  CUDAEMU_SHUFFLES(T)                                                              \
  CUDAEMU_LAZY unsigned __match_any_sync(unsigned mask, T value) {               \
    return cudaemu::match(mask, cudaemu::word_of(value), cudaemu::word_of(value)); \
  }                                                                                \
  CUDAEMU_LAZY unsigned __match_all_sync(unsigned mask, T value, int* agree) {   \
    const unsigned same = __match_any_sync(mask, value);                           \
    return (*agree = same == cudaemu::partners()) ? same : 0;                      \
  }
CUDAEMU_WARP_FUNCTIONS(int) CUDAEMU_WARP_FUNCTIONS(unsigned)
CUDAEMU_WARP_FUNCTIONS(long) CUDAEMU_WARP_FUNCTIONS(unsigned long)
CUDAEMU_WARP_FUNCTIONS(long long) CUDAEMU_WARP_FUNCTIONS(unsigned long long)
CUDAEMU_WARP_FUNCTIONS(float) CUDAEMU_WARP_FUNCTIONS(double)

CUDAEMU_INLINE unsigned __ballot_sync(unsigned mask, int vote) { return cudaemu::match(mask, vote != 0, 1); }
CUDAEMU_INLINE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
CUDAEMU_INLINE int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
CUDAEMU_INLINE int __uni_sync(unsigned mask, int vote) {
  const unsigned votes = __ballot_sync(mask, vote);
  return !votes || votes == cudaemu::partners();
}

#define CUDAEMU_REDUCE(T, name, formula)                                           \
  CUDAEMU_LAZY T name(unsigned mask, T value) {                                  \
    return cudaemu::reduce_lanes(mask, value, [](T a, T b) -> T { return formula; }); \
  }
CUDAEMU_REDUCE(int, __reduce_add_sync, a + b) CUDAEMU_REDUCE(unsigned, __reduce_add_sync, a + b)
CUDAEMU_REDUCE(int, __reduce_min_sync, a < b ? a : b) CUDAEMU_REDUCE(unsigned, __reduce_min_sync, a < b ? a : b)
CUDAEMU_REDUCE(int, __reduce_max_sync, a > b ? a : b) CUDAEMU_REDUCE(unsigned, __reduce_max_sync, a > b ? a : b)
CUDAEMU_REDUCE(unsigned, __reduce_and_sync, a & b)
CUDAEMU_REDUCE(unsigned, __reduce_or_sync, a | b)
CUDAEMU_REDUCE(unsigned, __reduce_xor_sync, a ^ b)
