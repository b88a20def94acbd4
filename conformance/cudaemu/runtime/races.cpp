// Finds two accesses to shared memory, one of them a write, that no barrier orders.
//
// A thread's accesses are logged and then judged when it next waits. By then the values show which
// stores changed nothing, and which loads were followed by a store that g++ does not report, as it
// reports only the first access to an address between two calls.
#include "runtime.h"

namespace cudaemu {

struct Access {
  Time time;
  const Thread* thread;
  Site site;
  Use use;
  bool changed_nothing;
};

struct Cell {
  Access write, reads[2];
};

// The last accesses to one variable by one block. Those before the block's start do not count.
struct History {
  std::vector<Cell> cells;
  // For each cell, the readers that need not be noted, since others stand for them: see `interval`.
  std::vector<Time> settled;
  unsigned shift = 2;  // a cell stands for 2^shift bytes, the least that any access has needed

  void cover(size_t bytes) {
    cells.resize(std::max(cells.size(), (bytes >> shift) + 1));
    settled.resize(cells.size());
  }

  void split_cells() {
    cells.resize(2 * cells.size());
    for (size_t i = cells.size(); i--;) cells[i] = cells[i / 2];
    settled.assign(cells.size(), 0);
    --shift;
  }
};

struct Logged {
  History* history;
  const char* name;
  const char* address;
  unsigned offset, size;
  Site site;
  Use use;
  bool first_write;
  char before[16];
};

// A load that matters only if a store has followed it.
struct Watched {
  const char* address;
  const void* caller;
  unsigned size;
  char before[16];
};

constexpr size_t LOG_SIZE = 1 << 14;
static Logged access_log[LOG_SIZE];
static Logged* log_end = access_log;
static Watched watch_list[LOG_SIZE];
static Watched* watch_end = watch_list;
static void log_store(const Watched& load);

// Names the time since the block last met, or since a warp or its block did.
HOT Time interval() { return block->met << 6; }
HOT Time interval(const Warp& warp) { return std::max(block->met, warp.met) << 6 | (warp.number + 1); }

HOT bool is_ordered(const Access& earlier) {
  if (earlier.time < block->met || earlier.thread == running) return true;
  const Thread& other = *earlier.thread;
  const Warp& warp = *running->warp;
  const Time known = other.warp == &warp
                         ? std::max(warp.met, warp.known_lanes[running->lane][other.lane])
                         : warp.known_warps[other.warp->number];
  // A fence and then an atomic, as in a lock or a count of finished warps.
  return earlier.time < known || (earlier.time < other.fenced && other.fenced <= running->last_atomic);
}

[[noreturn]] static void report_race(const Logged& later, Use use, const Access& earlier) {
  const char* barrier = earlier.thread->warp == running->warp ? "__syncwarp or __syncthreads"
                                                              : "__syncthreads";
  stop(later.site.trace(),
       text("a race in shared memory: %s %s byte %u of %s, which thread %s %s at ",
            name_of(*running).c_str(), verb(use), later.offset, later.name,
            name_of(earlier.thread->index).c_str(), verb(earlier.use)) +
           source_line(earlier.site.trace()) + ", with no " + barrier + " between them");
}

HOT bool differ(const char* a, const char* b, unsigned size) {
  if (size == 4) return *reinterpret_cast<const std::uint32_t*>(a) != *reinterpret_cast<const std::uint32_t*>(b);
  if (size == 2) return a[0] != b[0] || a[1] != b[1];
  return std::memcmp(a, b, size);
}

// A GPU has one NaN where the host has many, and lanes that reduce to zero may differ in its sign.
HOT bool changed(const Logged& entry, unsigned at, unsigned size) {
  if (size != sizeof(float)) return differ(entry.before + at, entry.address + at, size);
  float before, after;
  std::memcpy(&before, entry.before + at, size);
  std::memcpy(&after, entry.address + at, size);
  if (!differ(entry.before + at, entry.address + at, size)) return false;
  return before != after && (before == before || after == after);
}

HOT void note_read(const Logged& entry, Cell& cell, Time& settled) {
  const Access& write = cell.write;
  if (!is_ordered(write) && !write.changed_nothing && !is_polled(write.use))
    report_race(entry, Use::read, write);
  // Of the readers that a later write may race with, keep the last, and one as far from it as any.
  auto& [last, other] = cell.reads;
  if (!is_ordered(last) && (last.thread->warp != running->warp || is_ordered(other))) other = last;
  last = {now, running, entry.site, Use::read, false};
  // Any later write races with one of these two, if with any reader of their warp or of the block.
  if (write.time < block->met && !is_ordered(other))
    settled = other.thread->warp == running->warp ? interval(*running->warp) : interval();
}

HOT void note_write(const Logged& entry, Use use, Cell& cell, Time& settled, bool changes) {
  settled = 0;
  if (changes) {
    const bool both_atomic = use != Use::write && cell.write.use != Use::write;
    if (!both_atomic && !is_ordered(cell.write)) report_race(entry, use, cell.write);
    for (const Access& read : cell.reads)
      if (!is_polled(use) && !is_ordered(read)) report_race(entry, use, read);
  }
  cell.write = {now, running, entry.site, use, !changes};
}

template <class F>
HOT void for_each_cell(const Logged& entry, F visit) {
  const unsigned shift = entry.history->shift;
  Cell* cell = &entry.history->cells[entry.offset >> shift];
  Time* settled = &entry.history->settled[entry.offset >> shift];
  for (unsigned at = 0; at < entry.size; at += 1 << shift) visit(*cell++, *settled++, at, 1 << shift);
}

// Judges the log up to `end`, and keeps the rest.
[[gnu::noinline]] static void judge_accesses(Logged* end) {
  bool unreported_stores = false;
  for (const Logged* entry = access_log; entry != end; ++entry)
    for_each_cell(*entry, [&](Cell& cell, Time& settled, unsigned at, unsigned size) {
      const bool changes = changed(*entry, at, size);
      if (entry->use != Use::read)
        return note_write(*entry, entry->use, cell, settled, changes || entry->first_write);
      note_read(*entry, cell, settled);
      unreported_stores |= changes;
    });
  for (const Logged* entry = access_log; unreported_stores && entry != end; ++entry)
    for_each_cell(*entry, [&](Cell& cell, Time& settled, unsigned at, unsigned size) {
      const bool noted = cell.write.thread == running && cell.write.time == now;
      if (!noted && changed(*entry, at, size)) note_write(*entry, Use::write, cell, settled, true);
    });
  running->warp->last_access = now;
  log_end = std::copy(end, log_end, access_log);
}

[[gnu::noinline]] static void judge_watched() {
  for (const Watched* load = watch_list; load != watch_end; ++load)
    if (differ(load->before, load->address, load->size)) log_store(*load);
  watch_end = watch_list;
  running->warp->last_access = now;
}

// Most loads of a tile are of what several threads have read since the last barrier.
HOT bool watch_if_settled(const History& history, const char* address, size_t offset, size_t size,
                          const void* frame) {
  const unsigned shift = history.shift;
  if (size > sizeof Watched::before || (offset | size) & ((1 << shift) - 1)) return false;
  for (size_t at = offset; at < offset + size; at += 1 << shift) {
    const Time settled = history.settled[at >> shift];
    if (settled != interval() && settled != interval(*running->warp)) return false;
  }
  if (watch_end == watch_list + LOG_SIZE) return false;
  Watched& load = *watch_end++;
  load.address = address, load.caller = static_cast<void* const*>(frame)[1], load.size = size;
  std::memcpy(load.before, address, size);
  return true;
}

HOT void judge_accesses() {
  if (watch_end != watch_list) judge_watched();
  if (log_end != access_log) judge_accesses(log_end);
}

HOT void log_access(History& history, const char* name, const char* address, size_t offset,
                    size_t size, Use use, bool first_write, const Site& site) {
  while ((offset | size) & ((1 << history.shift) - 1)) history.split_cells();
  for (size_t at = 0; at < size; at += sizeof Logged::before) {
    // A copy's store is reported before its load, and so is yet to happen.
    if (log_end == access_log + LOG_SIZE) judge_accesses(log_end - LOG_SIZE / 4);
    const unsigned piece = std::min(size - at, sizeof Logged::before);
    Logged& entry = *log_end++;
    entry.history = &history, entry.name = name, entry.address = address + at;
    entry.offset = offset + at, entry.size = piece;
    entry.site = site, entry.use = use, entry.first_write = first_write;
    std::memcpy(entry.before, address + at, piece);
  }
}

// Each of `members`, lanes or warps, learns all that the others know.
template <class F>
static void share_knowledge(unsigned members, F known) {
  Time joined[WARP] = {};
  for (unsigned left = members; left; left &= left - 1) {
    const Time* own = known(__builtin_ctz(left));
    for (unsigned i = 0; i < WARP; ++i) joined[i] = std::max(joined[i], own[i]);
    joined[__builtin_ctz(left)] = now;
  }
  for (unsigned left = members; left; left &= left - 1)
    std::copy_n(joined, WARP, known(__builtin_ctz(left)));
}

static void lanes_met(Warp& warp, unsigned lanes) {
  ++now;
  if (lanes == warp.live)
    warp.met = now;
  else if (warp.last_access >= std::max(warp.met, block->met))
    share_knowledge(lanes, [&](unsigned lane) { return warp.known_lanes[lane]; });
}

static void warps_met(unsigned warps) {
  ++now;
  if (warps == block->live) {
    block->met = now;
    return;
  }
  share_knowledge(warps, [](unsigned number) {
    block->warps[number]->met = now;
    return block->warps[number]->known_warps;
  });
}

void fence() noexcept {
  if (!in_kernel()) return;
  judge_accesses();
  running->fenced = ++now;
}

}  // namespace cudaemu
