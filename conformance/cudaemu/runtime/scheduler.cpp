// Runs a grid on the launching thread, each CUDA thread as a fiber. A lane runs until it waits, a
// warp until its next barrier and a block until it ends, so a missing barrier gives a wrong result
// in one order or the other. Another block becomes resident only when this one waits for it.
#include <sys/mman.h>

#include <deque>

#include "runtime.h"

namespace cudaemu {

static auto& warp_pool = *new std::deque<Warp>;
static auto& blocks = *new std::deque<Block>;
static Configuration grid;
static void (*thread_body)(const void*);
static const void* thread_arguments;
static uint3* thread_index;
static Word block_count, blocks_started;
static unsigned slots_used, most_slots;
static Thread host;

#ifdef __x86_64__
// Inline, so that calls and returns stay paired and the processor predicts them.
HOT void transfer(Context from, Context to) {
  asm volatile(
      "lea 1f(%%rip), %%rax; mov %%rbp, (%0); mov %%rax, 8(%0); mov %%rsp, 16(%0);"
      "mov (%1), %%rbp; mov 16(%1), %%rsp; jmp *8(%1); 1:"
      : "+D"(from), "+S"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
        "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
        "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
}
constexpr size_t RETURN_ADDRESS = sizeof(void*);
#else
// The two built-ins may not stand in one function.
[[gnu::noipa]] static void jump(Context to) { __builtin_longjmp(to, 1); }
[[gnu::noipa]] static void transfer(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}
constexpr size_t RETURN_ADDRESS = 0;
#endif

HOT unsigned lowest(unsigned mask) { return __builtin_ctz(mask); }
HOT unsigned first_bits(unsigned count) { return count >= WARP ? ~0u : (1u << count) - 1; }

HOT unsigned take_next(unsigned& mask) {
  const unsigned bit = grid.descending ? WARP - 1 - __builtin_clz(mask) : lowest(mask);
  mask ^= 1u << bit;
  return bit;
}

template <class F>
HOT unsigned those(unsigned mask, F holds) {
  unsigned found = 0;
  for (; mask; mask &= mask - 1) found |= unsigned(holds(lowest(mask))) << lowest(mask);
  return found;
}

static Thread& next_thread(Warp& warp);

// The caller has noted in its warp what it waits for.
HOT void wait() {
  ++steps;
  judge_accesses();
  Thread& from = *running;
  Warp& warp = *from.warp;
  Thread& to = warp.ready ? warp.threads[take_next(warp.ready)] : next_thread(warp);
  running = &to, stack = to.stack, *thread_index = to.index;
  transfer(from.context, to.context);
}

[[noreturn]] static void serve() {
  for (;;) {
    running->returned = false;
    thread_body(thread_arguments);
    running->warp->ran_out |= unsigned(!running->returned) << running->lane;
    running->warp->live ^= 1u << running->lane;
    wait();
  }
}

static void add_warp() {
  constexpr size_t GUARD = 64 << 10;
  char* const stacks = static_cast<char*>(mmap(nullptr, WARP * STACK, PROT_READ | PROT_WRITE,
                                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (stacks == MAP_FAILED) lack("memory for the threads' stacks");
  madvise(stacks, WARP * STACK, MADV_NOHUGEPAGE);
  Warp& warp = warp_pool.emplace_back();
  for (unsigned lane = 0; lane < WARP; ++lane) {
    Thread& thread = warp.threads[lane];
    thread.warp = &warp, thread.lane = lane, thread.stack = stacks + lane * STACK;
    mprotect(thread.stack, GUARD / 2, PROT_NONE);
    // Staggered tops spread the fibers' frames over the cache's sets.
    const size_t stagger = (warp_pool.size() * WARP + lane) * 320 % (GUARD / 2);
    thread.context[1] = reinterpret_cast<void*>(serve);
    thread.context[2] = thread.stack + STACK - 64 - stagger - RETURN_ADDRESS;
  }
}

static uint3 index_in(dim3 size, Word rank) {
  return {unsigned(rank % size.x), unsigned(rank / size.x % size.y), unsigned(rank / size.x / size.y)};
}

static unsigned block_threads() { return grid.block.x * grid.block.y * grid.block.z; }

static Block& add_slot() {
  const unsigned slot = slots_used++, warps = (block_threads() + WARP - 1) / WARP;
  while (warp_pool.size() < slots_used * warps) add_warp();
  if (blocks.size() < slots_used) blocks.emplace_back();
  Block& added = blocks[slot];
  added.slot = slot;
  added.warps.clear();
  for (unsigned number = 0; number < warps; ++number) {
    Warp& warp = *added.warps.emplace_back(&warp_pool[slot * warps + number]);
    warp.number = number;
    for (Thread& thread : warp.threads) {
      thread.rank = number * WARP + thread.lane;
      thread.index = index_in(grid.block, thread.rank);
    }
  }
  return added;
}

static Block& start_block(Block& slot) {
  const Word rank = grid.descending ? block_count - ++blocks_started : blocks_started++;
  slot.index = index_in(grid.grid, rank);
  slot.live = slot.ready = first_bits(slot.warps.size());
  slot.started = slot.met = ++now;
  slot.variables.clear();
  for (Warp* warp : slot.warps) {
    warp->live = warp->ready = first_bits(block_threads() - warp->number * WARP);
    warp->ran_out = 0;
  }
  return slot;
}

static void release(Warp& warp, unsigned lanes) {
  warp.at_lanes &= ~lanes;
  warp.ready |= lanes;
  if (lanes == ALL_LANES) {
    std::copy_n(warp.offered, WARP, warp.agreed);
    std::fill_n(warp.partners, WARP, lanes);
  } else {
    for (unsigned left = lanes; left; left &= left - 1)
      warp.agreed[lowest(left)] = warp.offered[lowest(left)], warp.partners[lowest(left)] = lanes;
  }
  lanes_met(warp, lanes);
}

// Called once no lane is ready, so each has read what the last exchange gave it. A lane that has
// returned is not waited for.
static bool release_lanes(Warp& warp) {
  if (warp.at_lanes == warp.live && !warp.partial_masks && warp.live) release(warp, warp.live);
  for (unsigned left = warp.at_lanes; left;) {
    const unsigned wanted = warp.masks[lowest(left)] & warp.live;
    const unsigned came =
        those(left, [&](unsigned lane) { return (warp.masks[lane] & warp.live) == wanted; });
    if (came == wanted) release(warp, came);
    left &= ~came;
  }
  warp.partial_masks &= bool(warp.at_lanes);
  if (warp.ready || !warp.converging) return warp.ready;
  const Word call = warp.offered[lowest(warp.converging)];
  warp.ready = those(warp.converging, [&](unsigned lane) { return warp.offered[lane] == call; });
  warp.converging ^= warp.ready;
  for (unsigned left = warp.ready; left; left &= left - 1) warp.partners[lowest(left)] = warp.ready;
  return true;
}

static void resume(Block& waiting, unsigned Warp::*lanes, unsigned warps = ~0u) {
  for (Warp* warp : waiting.warps)
    if (warps >> warp->number & 1 && warp->*lanes) {
      warp->ready |= std::exchange(warp->*lanes, 0);
      waiting.ready |= 1u << warp->number;
    }
}

static unsigned warps_with(const Block& waiting, unsigned Warp::*lanes) {
  return those(waiting.live, [&](unsigned number) { return bool(waiting.warps[number]->*lanes); });
}

static bool all_wait(const Warp& warp, unsigned Warp::*lanes) { return warp.*lanes == warp.live; }

// CUDA allows a barrier in a branch only if the whole block takes it.
static void require_none_went_round(const Warp& waiting) {
  for (const Warp* warp : block->warps)
    if (warp->ran_out && waiting.barrier_warps >> warp->number & 1) {
      const Thread& thread = waiting.threads[lowest(waiting.at_barrier)];
      stop(trace_of(thread), "a divergent barrier: " + name_of(thread) + " waits here for thread " +
                                 name_of(warp->threads[lowest(warp->ran_out)].index) +
                                 ", which went round it to the end of the kernel");
    }
}

static bool release_warps() {
  for (unsigned left = warps_with(*block, &Warp::at_barrier); left;) {
    const Warp& first = *block->warps[lowest(left)];
    const unsigned came = those(left, [&](unsigned number) {
      const Warp& warp = *block->warps[number];
      return all_wait(warp, &Warp::at_barrier) && warp.barrier_warps == first.barrier_warps &&
             warp.barrier_place == first.barrier_place;
    });
    if (came == (first.barrier_warps & block->live)) {
      require_none_went_round(first);
      resume(*block, &Warp::at_barrier, came);
      warps_met(came);
      if (first.barrier_warps == ~0u) block->counted_votes = std::exchange(block->votes, 0);
    }
    left &= ~came & (left - 1);
  }
  return block->ready;
}

[[noreturn]] static void report_divergence(const Thread& one, const Thread& other) {
  stop(trace_of(one), "a divergent barrier: " + name_of(one) + " waits here for thread " +
                          name_of(other.index) + ", which waits at " + source_line(trace_of(other)));
}

// Every thread of the block waits, and none can go on.
[[noreturn]] static void report_deadlock() {
  if (const unsigned warps = warps_with(*block, &Warp::at_lanes)) {
    const Warp& warp = *block->warps[lowest(warps)];
    const unsigned lane = lowest(warp.at_lanes), mask = warp.masks[lane];
    const unsigned came = those(warp.at_lanes, [&](unsigned i) { return warp.masks[i] == mask; });
    report_divergence(warp.threads[lane], warp.threads[lowest(mask & warp.live & ~came)]);
  }
  const Warp& first = *block->warps[lowest(warps_with(*block, &Warp::at_barrier))];
  const unsigned absent = those(first.barrier_warps & block->live, [&](unsigned number) {
    const Warp& warp = *block->warps[number];
    return warp.at_grid || warp.barrier_warps != first.barrier_warps ||
           warp.barrier_place != first.barrier_place;
  });
  const Warp& other = *block->warps[lowest(absent)];
  report_divergence(first.threads[lowest(first.at_barrier)],
                    other.threads[lowest(other.at_grid ? other.at_grid : other.live)]);
}

// Every block has started, and each has ended or waits at the grid's barrier.
static Block* release_grid() {
  const auto end = blocks.begin() + slots_used;
  const auto waiting = std::find_if(blocks.begin(), end, [](Block& each) { return each.live; });
  if (waiting == end) return nullptr;
  // A block's first thread is the one that reports its arrival.
  const auto arrived = [](const Block& each) { return each.warps[0]->at_grid & 1; };
  if (slots_used < block_count || !std::all_of(blocks.begin(), end, arrived)) {
    block = &*waiting;
    const Warp& warp = *block->warps[lowest(block->live)];
    const Thread& thread = warp.threads[lowest(warp.live)];
    stop(trace_of(thread), "a divergent barrier: " + name_of(thread) +
                               " waits for the whole grid, part of which has returned");
  }
  for (auto each = blocks.begin(); each != end; ++each) {
    resume(*each, &Warp::at_grid);
    each->met = ++now;
  }
  return &blocks[0];
}

static Block* next_block() {
  const auto at_grid = [](unsigned number) { return all_wait(*block->warps[number], &Warp::at_grid); };
  if (!warps_with(*block, &Warp::spinning) && those(block->live, at_grid) != block->live)
    report_deadlock();
  if (blocks_started < block_count) {
    if (!block->live) return &start_block(*block);
    if (slots_used < most_slots) return &start_block(add_slot());
  }
  for (unsigned step = 1; step <= slots_used; ++step) {
    Block& other = blocks[(block->slot + step) % slots_used];
    resume(other, &Warp::spinning);
    if (other.ready) return &other;
  }
  return release_grid();
}

static Thread& first_ready_thread() {
  Warp& warp = *block->warps[take_next(block->ready)];
  return warp.threads[take_next(warp.ready)];
}

static Thread& enter(Block& entered) {
  block = &entered;
  *kernel->module->block_index = block->index;
  enter_block_shared();
  return first_ready_thread();
}

[[gnu::noinline]] static Thread& next_thread(Warp& warp) {
  if (release_lanes(warp)) return warp.threads[take_next(warp.ready)];
  if (!warp.live) block->live ^= 1u << warp.number;
  if (block->ready || release_warps()) return first_ready_thread();
  Block* const next = next_block();
  return next ? enter(*next) : host;
}

[[gnu::noinline]] void run_grid(const Configuration& configuration, void (*thread)(const void*),
                                const void* arguments) {
  grid = configuration, thread_body = thread, thread_arguments = arguments;
  const Module& module = *kernel->module;
  *module.block_size = grid.block, *module.grid_size = grid.grid;
  thread_index = module.thread_index;
  block_count = Word(grid.grid.x) * grid.grid.y * grid.grid.z;
  blocks_started = slots_used = 0;
  most_slots = PROCESSORS * resident_blocks(block_threads(), grid.dynamic_bytes);
  forget_recent_ranges();
  begin_shared(grid.dynamic_bytes);
  running = &enter(start_block(add_slot()));
  stack = running->stack, *thread_index = running->index;
  transfer(host.context, running->context);
}

// What kernels call.

HOT void wait_for_warps(unsigned warps, int place) {
  Warp& warp = *running->warp;
  if (warp.at_barrier && (warp.barrier_place != place || warp.barrier_warps != warps))
    report_divergence(*running, warp.threads[lowest(warp.at_barrier)]);
  warp.barrier_warps = warps, warp.barrier_place = place;
  warp.at_barrier |= 1u << running->lane;
  running->returned = false;
  wait();
}

unsigned sync_block(int place, bool vote) noexcept {
  block->votes += vote;
  wait_for_warps(~0u, place);
  return block->counted_votes;
}

void note_return() noexcept {
  if (in_kernel()) running->returned = true;
}

void sync_warps(unsigned warps) noexcept { wait_for_warps(warps, 0); }

Word shuffle_warps(unsigned warps, Word value, unsigned source) noexcept {
  running->warp->offered[running->lane] = value;
  sync_warps(warps);
  value = block->warps[source / WARP % block->warps.size()]->offered[source % WARP];
  sync_warps(warps);
  return value;
}

bool is_cooperative() noexcept { return grid.cooperative; }

void sync_grid() noexcept {
  if (!grid.cooperative) fault("waited for the grid, which needs a cooperative launch");
  running->warp->at_grid |= 1u << running->lane;
  wait();
}

void let_others_run() noexcept {
  if (!in_kernel()) return;
  running->warp->spinning |= 1u << running->lane;
  wait();
}

unsigned lane() noexcept { return running->lane; }

HOT void exchange(unsigned mask, Word value) {
  Warp& warp = *running->warp;
  const unsigned lane = running->lane;
  if (!(mask >> lane & 1)) fault(text("is lane %u, which its mask 0x%08x leaves out", lane, mask));
  warp.masks[lane] = mask, warp.offered[lane] = value;
  warp.partial_masks |= mask != ALL_LANES;
  warp.at_lanes |= 1u << lane;
  wait();
}

void sync_lanes(unsigned mask) noexcept { exchange(mask, 0); }
unsigned partners() noexcept { return running->warp->partners[running->lane]; }
Word offer_of(unsigned lane) noexcept { return running->warp->agreed[lane]; }

unsigned match(unsigned mask, Word value, Word wanted) noexcept {
  exchange(mask, value);
  return those(partners(), [=](unsigned lane) { return offer_of(lane) == wanted; });
}

// No fault, since code may go on to discard the value.
[[gnu::noinline]] static Word undefined_value(unsigned source) {
  if (host_thread.remark.empty())
    host_thread.remark = "at " + source_line(here()) + ", " + name_of(*running) +
                         text(" shuffled from lane %u, which took no part, and got an undefined "
                              "value (here a NaN, or -1)", source);
  return ~Word(0);
}

Word shuffle(unsigned mask, Word value, Shuffle mode, unsigned operand, unsigned width) noexcept {
  if (width - 1 >= WARP || width & (width - 1))
    fault(text("shuffled with a width of %u, which is no power of two up to 32", width));
  exchange(mask, value);
  const int own = running->lane, first = own & -width, last = first + width - 1, by = operand % WARP;
  int source = mode == Shuffle::butterfly ? own ^ by
               : mode == Shuffle::down    ? own + by
               : mode == Shuffle::up      ? own - by
                                          : first + (by & (width - 1));
  if (mode == Shuffle::up ? source < first : source > last) source = own;
  const Warp& warp = *running->warp;
  return warp.partners[own] >> source & 1 ? warp.agreed[source] : undefined_value(source);
}

// The lanes that have come here through the same calls.
unsigned converged_lanes() noexcept {
  Word calls = 0;
  for (auto frame = static_cast<void* const*>(__builtin_frame_address(0)); on_stack(frame);
       frame = static_cast<void* const*>(frame[0]))
    calls = calls * 0x100000001B3 + Address(frame[1]);
  running->warp->offered[running->lane] = calls;
  running->warp->converging |= 1u << running->lane;
  wait();
  return partners();
}

}  // namespace cudaemu
