// Device memory: who may touch what, and which accesses race.
#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include "machine.h"

// The bounds of this library, with its constants and variables.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start, _end;

namespace emulator {
namespace {

constexpr size_t kMaxSharedBytes = 48 << 10;
constexpr int kPoison = 0xa5;
constexpr uint16_t kSeveral = 0xffff;

// The clock ticks at each launch, block and barrier, also a warp's. Time 0 is never.
uint32_t now, launch_time, block_time, barrier_time;
uint32_t warp_barrier_times[32];
bool synchronized;

// The accesses of one sort to one granule. Keeps what a later access is most likely to race with.
struct Trace {
  uint32_t time;
  uint16_t warp;
  uint16_t thread;

  bool by_other_block() const { return time >= launch_time && time < block_time; }
  bool by_other_warp() const { return time >= barrier_time && warp != threadIdx.x / 32; }
  bool by_other_thread() const {
    const uint32_t ordered_until = std::max(barrier_time, warp_barrier_times[threadIdx.x / 32]);
    return by_other_warp() || (time >= ordered_until && thread != threadIdx.x);
  }

  void add() {
    if (by_other_block()) return;
    thread = by_other_thread() ? kSeveral : threadIdx.x;
    warp = by_other_warp() ? kSeveral : threadIdx.x / 32;
    time = now;
  }
};

struct Cell {
  Trace of[3];  // By Use.

  bool is_written() const { return of[static_cast<int>(Use::kWrite)].time; }
};

struct Free {
  void operator()(void* memory) const { operator delete(memory, std::align_val_t{256}); }
};

struct Region {
  uintptr_t begin;
  size_t bytes;
  Space space;
  int granule_bits;
  std::vector<Cell> cells;
  std::unique_ptr<void, Free> owned;
  const void* shared_type = nullptr;

  bool holds(const void* address, size_t size) const {
    const size_t offset = reinterpret_cast<uintptr_t>(address) - begin;
    return offset < bytes && size <= bytes - offset;
  }

  std::pair<Cell*, Cell*> cells_at(const void* address, size_t size) {
    const size_t offset = reinterpret_cast<uintptr_t>(address) - begin;
    return {cells.data() + (offset >> granule_bits),
            cells.data() + ((offset + size - 1) >> granule_bits) + 1};
  }

  void poison() {
    memset(reinterpret_cast<void*>(begin), kPoison, bytes);
    cells.assign((bytes >> granule_bits) + 1, Cell{});
  }
};

std::vector<Region> regions;

Region* find_region(const void* address, size_t bytes) {
  static size_t last;
  if (last < regions.size() && regions[last].holds(address, bytes)) return &regions[last];
  for (last = 0; last < regions.size(); ++last) {
    if (regions[last].holds(address, bytes)) return &regions[last];
  }
  return nullptr;
}

void check_races(Cell& cell, Use use) {
  for (const Use other : {Use::kRead, Use::kWrite, Use::kAtomic}) {
    if (other == use && use != Use::kWrite) continue;
    const Trace& trace = cell.of[static_cast<int>(other)];
    if (trace.by_other_block()) fail("race between blocks of one launch");
    if (trace.by_other_thread()) fail("race between threads with no barrier between them");
  }
  cell.of[static_cast<int>(use)].add();
}

}  // namespace

void add_region(const void* memory, size_t bytes, Space space, int granule) {
  regions.push_back({reinterpret_cast<uintptr_t>(memory), bytes, space, __builtin_ctz(granule)});
  if (space != Space::kInput) regions.back().poison();
}

void* allocate(size_t bytes, Space space) {
  void* memory = operator new(bytes, std::align_val_t{256});
  add_region(memory, bytes, space, 4);
  regions.back().owned.reset(memory);
  return memory;
}

void* shared_instance(const void* type, size_t bytes) {
  size_t total = bytes;
  for (const Region& region : regions) {
    if (region.shared_type == type) return region.owned.get();
    if (region.space == Space::kShared) total += region.bytes;
  }
  if (total > kMaxSharedBytes) fail("over 48 KB of shared memory");
  void* memory = allocate(bytes, Space::kShared);
  regions.back().shared_type = type;
  return memory;
}

void release_regions() {
  regions.clear();
  now = launch_time = block_time = barrier_time = 0;
  std::fill_n(warp_barrier_times, 32, 0);
}

static __attribute__((noinline)) void check_region(const void* address, size_t bytes, Use use) {
  if (!in_kernel()) {
    const Region* region = find_region(address, bytes);
    if (region && !(region->space == Space::kMapped && synchronized)) {
      fail("host code touches device memory");
    }
    return;
  }
  Region* region = find_region(address, bytes);
  if (!region) return fail(use == Use::kRead ? "out-of-bounds read" : "out-of-bounds write");
  if (region->space == Space::kInput) {
    if (use != Use::kRead) fail("write to an input");
    return;
  }
  const auto [first, last] = region->cells_at(address, bytes);
  // A struct is copied with its padding, so one written granule is enough.
  if (use != Use::kWrite &&
      std::none_of(first, last, [](Cell& cell) { return cell.is_written(); })) {
    fail("read of uninitialised memory");
  }
  for (Cell* cell = first; cell != last; ++cell) check_races(*cell, use);
}

// Most accesses are to a thread's own variables, so this part is short enough to be inlined.
void check_access(const void* address, size_t bytes, Use use) {
  if (address >= &__ehdr_start && address < &_end) return;
  if (in_kernel() && is_thread_private(address)) return;
  check_region(address, bytes, use);
}

void note_launch() {
  launch_time = now + 1;
  synchronized = false;
  const auto is_shared = [](const Region& region) { return region.space == Space::kShared; };
  regions.erase(std::remove_if(regions.begin(), regions.end(), is_shared), regions.end());
}

void note_block() {
  block_time = barrier_time = ++now;
  for (Region& region : regions) {
    if (region.space == Space::kShared) region.poison();
  }
}

void note_barrier() { barrier_time = ++now; }

void note_warp_barrier(int warp) { warp_barrier_times[warp] = ++now; }

void note_sync() { synchronized = true; }

}  // namespace emulator
