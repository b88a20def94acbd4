// Cooperative groups. It stands in for cooperative_groups.h and the headers in its folder.
#pragma once
#include <initializer_list>

namespace cudaemu {

CUDAEMU_INLINE unsigned thread_rank() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
CUDAEMU_INLINE unsigned block_threads() { return blockDim.x * blockDim.y * blockDim.z; }

// The `count` bits, a power of two, among which bit `own` lies.
CUDAEMU_INLINE unsigned aligned_bits(unsigned own, unsigned count) {
  return count >= warp_lanes ? ~0u : ((1u << count) - 1) << (own & -count);
}

}  // namespace cudaemu

namespace cooperative_groups {

class thread_group {
 public:
  CUDAEMU_INLINE void sync(int line = __builtin_LINE()) const {
    if (level == Level::lanes) cudaemu::sync_lanes(members);
    if (level == Level::warps) cudaemu::sync_warps(members);
    if (level == Level::block) cudaemu::sync_block(-line);
    if (level == Level::grid) cudaemu::sync_grid();
  }
  CUDAEMU_INLINE unsigned long long thread_rank() const { return rank; }
  CUDAEMU_INLINE unsigned long long num_threads() const { return count; }
  CUDAEMU_INLINE unsigned long long size() const { return count; }

  enum class Level { lanes, warps, block, grid } level;
  unsigned members;  // a bit for each lane or warp
  unsigned long long rank, count;
};

class thread_block : public thread_group {
 public:
  CUDAEMU_INLINE static void sync(int line = __builtin_LINE()) { cudaemu::sync_block(-line); }
  CUDAEMU_INLINE static unsigned thread_rank() { return cudaemu::thread_rank(); }
  CUDAEMU_INLINE static unsigned num_threads() { return cudaemu::block_threads(); }
  CUDAEMU_INLINE static unsigned size() { return num_threads(); }
  CUDAEMU_INLINE static dim3 group_index() { return blockIdx; }
  CUDAEMU_INLINE static dim3 thread_index() { return threadIdx; }
  CUDAEMU_INLINE static dim3 dim_threads() { return blockDim; }
  CUDAEMU_INLINE static dim3 group_dim() { return blockDim; }
};

template <unsigned = cudaemu::max_block>
struct block_tile_memory {};

CUDAEMU_INLINE thread_block this_thread_block() {
  return {{thread_group::Level::block, ~0u, thread_block::thread_rank(), thread_block::size()}};
}
template <unsigned threads>
CUDAEMU_INLINE thread_block this_thread_block(block_tile_memory<threads>&) { return this_thread_block(); }

class grid_group : public thread_group {
 public:
  CUDAEMU_INLINE static void sync() { cudaemu::sync_grid(); }
  static bool is_valid() { return cudaemu::is_cooperative(); }
  static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  static unsigned long long block_rank() {
    return (1ull * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static unsigned long long num_threads() { return num_blocks() * thread_block::size(); }
  static unsigned long long size() { return num_threads(); }
  static unsigned long long thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_threads() {
    return {gridDim.x * blockDim.x, gridDim.y * blockDim.y, gridDim.z * blockDim.z};
  }
  static dim3 thread_index() {
    return {blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y,
            blockIdx.z * blockDim.z + threadIdx.z};
  }
};

inline grid_group this_grid() {
  return {{thread_group::Level::grid, ~0u, grid_group::thread_rank(), grid_group::size()}};
}

// A part of a block: some lanes of a warp, or whole warps.
class coalesced_group : public thread_group {
 public:
  CUDAEMU_INLINE unsigned thread_rank() const { return rank; }
  CUDAEMU_INLINE unsigned num_threads() const { return count; }
  CUDAEMU_INLINE unsigned size() const { return count; }
  CUDAEMU_INLINE unsigned meta_group_rank() const { return part; }
  CUDAEMU_INLINE unsigned meta_group_size() const { return parts; }

  template <class T>
  CUDAEMU_INLINE T shfl(T value, unsigned source) const {
    source = source < count ? source : source % count;
    if (level == Level::lanes)
      return cudaemu::shuffled(members, value, cudaemu::Shuffle::index, lane_of(source));
    const unsigned warps = members, thread = cudaemu::thread_rank() - rank + source;
    return cudaemu::by_words(value, [=](cudaemu::Word word) { return cudaemu::shuffle_warps(warps, word, thread); });
  }
  template <class T>
  CUDAEMU_INLINE T shfl_up(T value, unsigned by) const { return shfl(value, by <= rank ? rank - by : rank); }
  template <class T>
  CUDAEMU_INLINE T shfl_down(T value, unsigned by) const { return shfl(value, rank + by < count ? rank + by : rank); }

  CUDAEMU_INLINE unsigned ballot(int vote) const { return by_rank(__ballot_sync(members, vote)); }
  CUDAEMU_INLINE int any(int vote) const {
    if (level == Level::lanes) return __any_sync(members, vote);
    vote = __any_sync(cudaemu::all_lanes, vote);
    for (unsigned step = cudaemu::warp_lanes; step < count; step *= 2) vote |= shfl(vote, rank ^ step);
    return vote;
  }
  CUDAEMU_INLINE int all(int vote) const { return !any(!vote); }
  template <class T>
  CUDAEMU_INLINE unsigned match_any(T value) const { return by_rank(__match_any_sync(members, value)); }
  template <class T>
  CUDAEMU_INLINE unsigned match_all(T value, int& agree) const {
    return by_rank(__match_all_sync(members, value, &agree));
  }

  CUDAEMU_INLINE unsigned lane_of(unsigned wanted) const {
    const unsigned first = __builtin_ctz(members), run = members >> first;
    return run & (run + 1) ? __fns(members, 0, wanted + 1) : first + wanted;
  }
  CUDAEMU_INLINE unsigned by_rank(unsigned lanes) const {
    unsigned ranks = 0;
    for (unsigned each = 0; each < count; ++each) ranks |= (lanes >> lane_of(each) & 1) << each;
    return ranks;
  }

  unsigned part, parts;
};

namespace details {

CUDAEMU_INLINE coalesced_group of_lanes(unsigned lanes, unsigned part = 0, unsigned parts = 1) {
  const unsigned below = __popc(lanes & ((1u << cudaemu::lane()) - 1));
  return {{thread_group::Level::lanes, lanes, below, unsigned(__popc(lanes))}, part, parts};
}

CUDAEMU_INLINE coalesced_group tile_of(const thread_group& parent, unsigned size) {
  const bool is_wide = size > cudaemu::warp_lanes;
  const unsigned rank = cudaemu::thread_rank();
  const unsigned members = is_wide ? cudaemu::aligned_bits(rank / cudaemu::warp_lanes, size / cudaemu::warp_lanes)
                                   : cudaemu::aligned_bits(rank % cudaemu::warp_lanes, size);
  return {{is_wide ? thread_group::Level::warps : thread_group::Level::lanes, members, rank % size, size},
          unsigned(parent.rank) / size, (unsigned(parent.count) + size - 1) / size};
}

}  // namespace details

template <unsigned Size, class Parent = void>
class thread_block_tile;

template <unsigned Size>
class thread_block_tile<Size, void> : public coalesced_group {
 public:
  CUDAEMU_INLINE explicit thread_block_tile(const coalesced_group& group) : coalesced_group(group) {}
  static constexpr unsigned num_threads() { return Size; }
  static constexpr unsigned size() { return Size; }
  CUDAEMU_INLINE static unsigned thread_rank() { return cudaemu::thread_rank() % Size; }
  template <class T>
  CUDAEMU_INLINE T shfl_xor(T value, unsigned bits) const {
    if (Size > cudaemu::warp_lanes) return shfl(value, rank ^ bits);
    return cudaemu::shuffled(members, value, cudaemu::Shuffle::butterfly, bits, Size);
  }
};

template <unsigned Size, class Parent>
class thread_block_tile : public thread_block_tile<Size> {
  using thread_block_tile<Size>::thread_block_tile;
};

template <unsigned Size, class Parent>
CUDAEMU_INLINE thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  static_assert(Size && !(Size & (Size - 1)), "a tile's size is a power of two");
  return thread_block_tile<Size, Parent>(details::tile_of(parent, Size));
}

CUDAEMU_INLINE coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
  if (parent.level != thread_group::Level::lanes) return details::tile_of(parent, size);
  unsigned lanes = 0;
  for (unsigned rank = parent.rank & -size; rank < parent.count && __popc(lanes) < size; ++rank)
    lanes |= 1u << __fns(parent.members, 0, rank + 1);
  return details::of_lanes(lanes, parent.rank / size, (parent.count + size - 1) / size);
}

CUDAEMU_INLINE thread_block_tile<1> this_thread() { return tiled_partition<1>(this_thread_block()); }
CUDAEMU_INLINE coalesced_group coalesced_threads() { return details::of_lanes(__activemask()); }

template <class Label>
CUDAEMU_INLINE coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
  const cudaemu::Word word = cudaemu::word_of(label);
  return details::of_lanes(cudaemu::match(parent.members, word, word));
}
CUDAEMU_INLINE coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  return details::of_lanes(labeled_partition(parent, side).members, side, 2);
}

CUDAEMU_INLINE void sync(const thread_group& group, int line = __builtin_LINE()) { group.sync(line); }
CUDAEMU_INLINE void synchronize(const thread_group& group, int line = __builtin_LINE()) { group.sync(line); }
template <class Group>
CUDAEMU_INLINE auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group>
CUDAEMU_INLINE auto group_size(const Group& group) { return group.size(); }

template <class Group, class Function, class... Arguments>
CUDAEMU_INLINE void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(std::forward<Arguments>(arguments)...);
}

template <class Group, class Function, class... Arguments>
CUDAEMU_INLINE auto invoke_one_broadcast(const Group& group, Function&& function, Arguments&&... arguments) {
  std::decay_t<decltype(function(std::forward<Arguments>(arguments)...))> result{};
  if (group.thread_rank() == 0) result = function(std::forward<Arguments>(arguments)...);
  return group.shfl(result, 0);
}

#define CUDAEMU_OPERATOR(name, formula) \
  template <class T>                    \
  struct name {                         \
    CUDAEMU_INLINE T operator()(T a, T b) const { return formula; } \
  };
CUDAEMU_OPERATOR(plus, a + b)
CUDAEMU_OPERATOR(less, b < a ? b : a)
CUDAEMU_OPERATOR(greater, a < b ? b : a)
CUDAEMU_OPERATOR(bit_and, a & b) CUDAEMU_OPERATOR(bit_or, a | b) CUDAEMU_OPERATOR(bit_xor, a ^ b)

template <class T, class Function = plus<T>>
CUDAEMU_INLINE auto inclusive_scan(const coalesced_group& group, T value, Function combine = {}) {
  std::decay_t<decltype(combine(value, value))> result = value;
  for (unsigned step = 1; step < group.size(); step *= 2) {
    auto earlier = group.shfl_up(result, step);
    if (step <= group.thread_rank()) result = combine(result, earlier);
  }
  return result;
}

template <class T, class Function = plus<T>>
CUDAEMU_INLINE auto exclusive_scan(const coalesced_group& group, T value, Function combine = {}) {
  auto result = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? result : decltype(result){};
}

template <class T, class Function>
CUDAEMU_INLINE auto reduce(const coalesced_group& group, T value, Function combine) {
  return group.shfl(inclusive_scan(group, value, combine), group.size() - 1);
}

template <unsigned Size, class T, class Function>
CUDAEMU_INLINE auto reduce(const thread_block_tile<Size>& tile, T value, Function combine) {
  constexpr unsigned lanes = Size < cudaemu::warp_lanes ? Size : cudaemu::warp_lanes;
  const unsigned mask = Size > lanes ? cudaemu::all_lanes : tile.members;
  std::decay_t<decltype(combine(value, value))> result = value;
  for (unsigned bits = lanes / 2; bits; bits /= 2)
    result = combine(result, cudaemu::shuffled(mask, result, cudaemu::Shuffle::butterfly, bits));
  for (unsigned bits = Size / 2; bits >= lanes; bits /= 2) result = combine(result, tile.shfl_xor(result, bits));
  return result;
}

// The copy is made at once, each thread taking some of it, so only `wait` makes it safe to read.
template <class Group, class T>
CUDAEMU_INLINE void memcpy_async(const Group& group, T* to, const T* from, std::size_t bytes) {
  using Unit = std::conditional_t<std::is_void_v<T>, char, T>;
  for (std::size_t at = group.thread_rank() * sizeof(Unit); at < bytes; at += group.size() * sizeof(Unit))
    __builtin_memcpy((char*)to + at, (const char*)from + at, min(sizeof(Unit), bytes - at));
}
template <class Group, class T>
CUDAEMU_INLINE void memcpy_async(const Group& group, T* to, std::size_t room, const T* from, std::size_t count) {
  memcpy_async(group, to, from, min(room, count) * sizeof(T));
}
CUDAEMU_INLINE void wait(const thread_group& group, int line = __builtin_LINE()) { group.sync(line); }
template <unsigned>
CUDAEMU_INLINE void wait_prior(const thread_group& group, int line = __builtin_LINE()) { group.sync(line); }

}  // namespace cooperative_groups
