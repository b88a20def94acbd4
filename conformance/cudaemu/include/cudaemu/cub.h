// CUB's collectives within a warp or a block. It stands in for every header of CUB's.
// They use their TempStorage as CUB's defaults do, so reusing it with no barrier is a race here too,
// and a reduction's result is right only in the first thread.
#pragma once
#include <cuda_bf16.h>

#include <cfloat>
#include <cub/version.cuh>
#include <cuda/functional>
#include <cuda/std/functional>
#include <cuda/std/limits>
#include <limits>

#include "groups.h"

namespace cub {

#define CUDAEMU_CUB_OPERATOR(name, formula)                    \
  struct name {                                                \
    template <class T, class Other>                                \
    CUDAEMU_INLINE auto operator()(T a, Other b) const { return formula; } \
  };
CUDAEMU_CUB_OPERATOR(Sum, a + b)
CUDAEMU_CUB_OPERATOR(Max, b > a ? b : a)
CUDAEMU_CUB_OPERATOR(Min, b < a ? b : a)
CUDAEMU_CUB_OPERATOR(Equality, a == b)
CUDAEMU_CUB_OPERATOR(ArgMax, b.value > a.value || (a.value == b.value && b.key < a.key) ? b : a)
CUDAEMU_CUB_OPERATOR(ArgMin, b.value < a.value || (a.value == b.value && b.key < a.key) ? b : a)

template <class KeyType, class ValueType>
struct KeyValuePair {
  using Key = KeyType;
  using Value = ValueType;
  Key key;
  Value value;
  KeyValuePair() = default;
  KeyValuePair(const Key& key, const Value& value) : key(key), value(value) {}
};

template <class T>
struct Uninitialized {
  alignas(T) char bytes[sizeof(T)];
  CUDAEMU_INLINE T& Alias() { return reinterpret_cast<T&>(*this); }
};

template <class T, unsigned count>
struct Slots : Uninitialized<T[count]> {
  CUDAEMU_INLINE T& operator[](unsigned i) { return this->Alias()[i]; }
};

template <class T, int count, class Function>
CUDAEMU_INLINE T ThreadReduce(const T (&items)[count], Function combine) {
  T result = items[0];
  for (int i = 1; i < count; ++i) result = combine(result, items[i]);
  return result;
}

template <int Width, class T>
CUDAEMU_INLINE T ShuffleIndex(T value, int source, unsigned mask) {
  return cudaemu::shuffled(mask, value, cudaemu::Shuffle::index, source, Width);
}

namespace detail {

// A logical warp: one of several in a warp if its width is a power of two, else the first lanes.
template <int Width>
struct Lanes {
  static constexpr bool tiles = !(Width & (Width - 1));
  const unsigned own = cudaemu::lane(), rank = tiles ? own % Width : own;
  const unsigned mask = tiles ? cudaemu::aligned_bits(own, Width) : (1u << Width % 32) - 1;

  template <class T>
  CUDAEMU_INLINE T from(unsigned source, T value) const {
    return cudaemu::shuffled(mask, value, cudaemu::Shuffle::index, own - rank + source);
  }

  template <class T, class Function>
  CUDAEMU_INLINE T reduce(T value, Function combine, int valid) const {
    for (int step = 1; step < Width; step *= 2) {
      const bool has_partner = int(rank) + step < min(valid, Width);
      T other = from(has_partner ? rank + step : rank, value);
      if (has_partner) value = combine(value, other);
    }
    return value;
  }

  template <class T, class Function>
  CUDAEMU_INLINE T scan(T value, Function combine) const {
    for (unsigned step = 1; step < Width; step *= 2) {
      T other = from(step <= rank ? rank - step : rank, value);
      if (step <= rank) value = combine(other, value);
    }
    return value;
  }

  template <class T>
  CUDAEMU_INLINE T previous(T value) const { return from(rank ? rank - 1 : 0, value); }
};

template <class Storage>
CUDAEMU_INLINE Storage& private_storage() {
  static Storage& storage = cudaemu::shared<Storage>("CUB's own TempStorage");
  return storage;
}

}  // namespace detail

template <class T, int Width = 32, int = 0>
class WarpReduce {
 public:
  struct TempStorage { char unused; };
  CUDAEMU_INLINE WarpReduce(TempStorage&) {}

  template <class Function>
  CUDAEMU_INLINE T Reduce(T value, Function combine, int valid = Width) { return lanes.reduce(value, combine, valid); }
  CUDAEMU_INLINE T Sum(T value, int valid = Width) { return Reduce(value, cub::Sum(), valid); }
  CUDAEMU_INLINE T Max(T value, int valid = Width) { return Reduce(value, cub::Max(), valid); }
  CUDAEMU_INLINE T Min(T value, int valid = Width) { return Reduce(value, cub::Min(), valid); }
  template <int count, class Function>
  CUDAEMU_INLINE T Reduce(const T (&items)[count], Function combine) { return Reduce(ThreadReduce(items, combine), combine); }
  template <int count>
  CUDAEMU_INLINE T Sum(const T (&items)[count]) { return Reduce(items, cub::Sum()); }

 private:
  detail::Lanes<Width> lanes;
};

template <class T, int Width = 32, int = 0>
class WarpScan {
 public:
  struct TempStorage { char unused; };
  CUDAEMU_INLINE WarpScan(TempStorage&) {}

  CUDAEMU_INLINE T Broadcast(T value, unsigned source) { return lanes.from(source, value); }

  template <class Function>
  CUDAEMU_INLINE void Scan(T value, T& inclusive, T& exclusive, Function combine) {
    inclusive = lanes.scan(value, combine);
    exclusive = lanes.previous(inclusive);
  }
  template <class Function>
  CUDAEMU_INLINE void Scan(T value, T& inclusive, T& exclusive, T initial, Function combine) {
    inclusive = combine(initial, lanes.scan(value, combine));
    exclusive = lanes.previous(inclusive);
    if (!lanes.rank) exclusive = initial;
  }

  template <class Function>
  CUDAEMU_INLINE void InclusiveScan(T value, T& result, Function combine, T& total = unused(T())) {
    result = lanes.scan(value, combine);
    total = Broadcast(result, Width - 1);
  }
  template <class Function, class = std::enable_if_t<std::is_invocable_v<Function, T&, T&>>>
  CUDAEMU_INLINE void ExclusiveScan(T value, T& result, Function combine, T& total = unused(T())) {
    InclusiveScan(value, value, combine, total);
    result = lanes.previous(value);
  }
  template <class Function, class = std::enable_if_t<std::is_invocable_v<Function, T&, T&>>>
  CUDAEMU_INLINE void ExclusiveScan(T value, T& result, T initial, Function combine, T& total = unused(T())) {
    ExclusiveScan(value, value, combine, total);
    result = lanes.rank ? T(combine(initial, value)) : initial;
  }
  CUDAEMU_INLINE void InclusiveSum(T value, T& result, T& total = unused(T())) {
    InclusiveScan(value, result, Sum(), total);
  }
  CUDAEMU_INLINE void ExclusiveSum(T value, T& result, T& total = unused(T())) {
    ExclusiveScan(value, result, T{}, Sum(), total);
  }

 private:
  // As a default argument, the temporary lasts until the call has returned.
  CUDAEMU_INLINE static T& unused(T&& temporary) { return temporary; }
  detail::Lanes<Width> lanes;
};

enum BlockReduceAlgorithm {
  BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY,
  BLOCK_REDUCE_RAKING,
  BLOCK_REDUCE_WARP_REDUCTIONS,
  BLOCK_REDUCE_WARP_REDUCTIONS_NONDETERMINISTIC
};

template <class T, int size_x, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int size_y = 1, int size_z = 1, int = 0>
class BlockReduce {
  static constexpr int threads = size_x * size_y * size_z, warps = (threads + 31) / 32;

 public:
  struct TempStorage : Slots<T, warps> {};
  CUDAEMU_INLINE BlockReduce(TempStorage& storage = detail::private_storage<TempStorage>()) : totals(storage) {}

  template <class Function>
  CUDAEMU_INLINE T Reduce(T value, Function combine, int valid = threads) {
    const int rank = cudaemu::thread_rank();
    valid = min(valid, threads);
    value = detail::Lanes<32>().reduce(value, combine, valid - rank / 32 * 32);
    if (rank % 32 == 0) totals[rank / 32] = value;
    __syncthreads();
    for (int warp = 1; !rank && warp * 32 < valid; ++warp) {
      T total = totals[warp];
      value = combine(value, total);
    }
    return value;
  }
  template <int count, class Function>
  CUDAEMU_INLINE T Reduce(const T (&items)[count], Function combine) { return Reduce(ThreadReduce(items, combine), combine); }
  CUDAEMU_INLINE T Sum(T value, int valid = threads) { return Reduce(value, cub::Sum(), valid); }
  template <int count>
  CUDAEMU_INLINE T Sum(const T (&items)[count]) { return Reduce(items, cub::Sum()); }

 private:
  TempStorage& totals;
};

enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

// Each scan takes one item or an array, and last, if at all, where to put the total or a function
// that the first warp calls with it to get the block's prefix.
template <class T, int size_x, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int size_y = 1, int size_z = 1, int = 0>
class BlockScan {
  static constexpr int threads = size_x * size_y * size_z, warps = (threads + 31) / 32;
  template <class Function>
  using IfOperator = std::enable_if_t<std::is_invocable_v<Function, T&, T&>>;

 public:
  struct TempStorage : Slots<T, warps + 1> {};
  CUDAEMU_INLINE BlockScan(TempStorage& storage = detail::private_storage<TempStorage>()) : totals(storage) {}

  template <class In, class Out, class Function, class... Last, class = IfOperator<Function>>
  CUDAEMU_INLINE void InclusiveScan(In&& in, Out& out, Function combine, Last&... last) {
    scan<true>(in, out, nullptr, combine, last...);
  }
  template <class In, class Out, class Function, class... Last, class = IfOperator<Function>>
  CUDAEMU_INLINE void InclusiveScan(In&& in, Out& out, T initial, Function combine, Last&... last) {
    scan<true>(in, out, &initial, combine, last...);
  }
  template <class In, class Out, class Function, class... Last, class = IfOperator<Function>>
  CUDAEMU_INLINE void ExclusiveScan(In&& in, Out& out, Function combine, Last&... last) {
    scan<false>(in, out, nullptr, combine, last...);
  }
  template <class In, class Out, class Function, class... Last, class = IfOperator<Function>>
  CUDAEMU_INLINE void ExclusiveScan(In&& in, Out& out, T initial, Function combine, Last&... last) {
    scan<false>(in, out, &initial, combine, last...);
  }
  template <class In, class Out, class... Last>
  CUDAEMU_INLINE void InclusiveSum(In&& in, Out& out, Last&... last) { InclusiveScan(in, out, Sum(), last...); }
  template <class In, class Out, class... Last>
  CUDAEMU_INLINE void ExclusiveSum(In&& in, Out& out, Last&... last) { ExclusiveScan(in, out, T{}, Sum(), last...); }

 private:
  template <bool inclusive, class In, class Out, class Function, class Last = T>
  CUDAEMU_INLINE void scan(In& in, Out& out, const T* initial, Function combine, Last&& last = Last()) {
    constexpr int count = sizeof(Out) / sizeof(T);
    T items[count];
    if constexpr (std::is_array_v<In>)
      for (int i = 0; i < count; ++i) items[i] = in[i];
    else
      items[0] = in;

    const int rank = cudaemu::thread_rank();
    const detail::Lanes<32> lanes;
    const T scanned = lanes.scan(ThreadReduce(items, combine), combine);
    T before = lanes.previous(scanned);
    bool has_before = lanes.rank;
    const auto prepend = [&](T earlier) {
      before = has_before ? T(combine(earlier, before)) : earlier;
      has_before = true;
    };
    if (rank % 32 == 31 || rank == threads - 1) totals[rank / 32] = scanned;
    __syncthreads();
    T total = totals[0];
    for (int warp = 1; warp < warps; ++warp) {
      if (warp == rank / 32) prepend(total);
      T next = totals[warp];
      total = combine(total, next);
    }
    if constexpr (std::is_same_v<std::decay_t<Last>, T>) {
      last = total;
      if (initial) prepend(*initial);
    } else {
      if (rank < 32) total = last(total);
      if (!rank) totals[warps] = total;
      __syncthreads();
      prepend(totals[warps]);
    }

    for (int i = 0; i < count; ++i) {
      const T through = has_before ? T(combine(before, items[i])) : items[i];
      reinterpret_cast<T*>(&out)[i] = inclusive ? through : before;
      before = through, has_before = true;
    }
  }

  TempStorage& totals;
};

enum BlockLoadAlgorithm {
  BLOCK_LOAD_DIRECT,
  BLOCK_LOAD_STRIPED,
  BLOCK_LOAD_VECTORIZE,
  BLOCK_LOAD_TRANSPOSE,
  BLOCK_LOAD_WARP_TRANSPOSE,
  BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED
};
enum BlockStoreAlgorithm {
  BLOCK_STORE_DIRECT,
  BLOCK_STORE_STRIPED,
  BLOCK_STORE_VECTORIZE,
  BLOCK_STORE_TRANSPOSE,
  BLOCK_STORE_WARP_TRANSPOSE,
  BLOCK_STORE_WARP_TRANSPOSE_TIMESLICED
};

namespace detail {

// The algorithms that transpose only change how the same elements reach a thread, and wait.
template <int threads, int count, int algorithm, class Function>
CUDAEMU_INLINE void for_each_item(Function visit) {
  if (algorithm == BLOCK_LOAD_TRANSPOSE) __syncthreads();
  const int rank = cudaemu::thread_rank();
  for (int i = 0; i < count; ++i) visit(i, algorithm == BLOCK_LOAD_STRIPED ? i * threads + rank : rank * count + i);
}

}  // namespace detail

template <class T, int size_x, int count, BlockLoadAlgorithm algorithm = BLOCK_LOAD_DIRECT, int size_y = 1, int size_z = 1, int = 0>
struct BlockLoad {
  struct TempStorage { char unused; };
  BlockLoad() = default;
  BlockLoad(TempStorage&) {}

  template <class Iterator>
  CUDAEMU_INLINE void Load(Iterator from, T (&items)[count], int valid = size_x * size_y * size_z * count) {
    detail::for_each_item<size_x * size_y * size_z, count, algorithm>([&](int i, int at) { if (at < valid) items[i] = from[at]; });
  }
  template <class Iterator, class Default>
  CUDAEMU_INLINE void Load(Iterator from, T (&items)[count], int valid, Default otherwise) {
    for (T& item : items) item = otherwise;
    Load(from, items, valid);
  }
};

template <class T, int size_x, int count, BlockStoreAlgorithm algorithm = BLOCK_STORE_DIRECT, int size_y = 1, int size_z = 1, int = 0>
struct BlockStore {
  struct TempStorage { char unused; };
  BlockStore() = default;
  BlockStore(TempStorage&) {}

  template <class Iterator>
  CUDAEMU_INLINE void Store(Iterator to, T (&items)[count], int valid = size_x * size_y * size_z * count) {
    detail::for_each_item<size_x * size_y * size_z, count, algorithm>([&](int i, int at) { if (at < valid) to[at] = items[i]; });
  }
};

}  // namespace cub
