// Candidates as sortable integers, and the sorts that order them.
#pragma once

#include <algorithm>
#include <utility>

#include "core/jobs.h"
#include "cpu/buffer.h"
#include "cpu/limits.h"
#include "cpu/threads.h"

namespace boxnms::cpu::BOXNMS_ISA {

// A 32-bit score key above a candidate's index. Items are distinct, and the better is the smaller.
using Item = uint64_t;

inline constexpr int kIndexBits = 28;
static_assert(kMaxCandidates == int64_t{1} << kIndexBits);

BOXNMS_INLINE Item make_item(uint32_t key, uint32_t index) {
  return uint64_t{key} << kIndexBits | index;
}
BOXNMS_INLINE uint32_t index_of(Item item) { return item & (kMaxCandidates - 1); }
BOXNMS_INLINE uint32_t key_of(Item item) { return item >> kIndexBits; }

void sort_items(Item* items, int64_t count, Threads threads = {});

// Replaces keys by ones of the same order that lie below the returned bound. The bound is at most
// `limit`, which must be from `count` to 2^32.
uint64_t narrow_keys(uint64_t* keys, int64_t count, uint64_t limit, Threads threads);

// Gives the items keys that are in the order of the 64-bit `keys`, which it overwrites.
void set_wide_keys(Item* items, uint64_t* keys, int64_t count, Threads threads);

// A stable counting sort of elements 0 to `count`: calls place(element, position) for each.
// Afterwards bucket b has the positions from starts[b] to starts[b + 1].
template <class BucketOf, class Place>
void distribute(int64_t count, int64_t buckets, uint32_t* starts, BucketOf bucket_of, Place place,
                Threads threads) {
  // Each thread has counters of its own, which take longer to add up than a few elements to place.
  threads = threads.worth(count, std::max(kPassGrain, 4 * buckets));
  // A thread walks the two halves of its part together, each with its own cursors. Otherwise a run
  // of elements for one bucket would be one chain of dependent loads and stores.
  const int64_t halves = 2 * threads.count;
  Buffer<uint32_t> cursors(halves * buckets);
  const auto walk = [&](auto step) {
    threads.for_parts(count, [&, outer_step = step, outer_bucket_of = bucket_of](
                                 int64_t part, int64_t begin, int64_t end) {
      // Local copies can stay in registers.
      const auto step = outer_step;
      const auto bucket_of = outer_bucket_of;
      uint32_t* first = cursors + 2 * part * buckets;
      uint32_t* second = first + buckets;
      const int64_t half = (end - begin) / 2;
      for (int64_t i = begin; i < begin + half; ++i) {
        step(i, first[bucket_of(i)]++);
        step(i + half, second[bucket_of(i + half)]++);
      }
      if (begin + 2 * half < end) step(end - 1, second[bucket_of(end - 1)]++);
    });
  };
  std::fill_n(cursors.data(), halves * buckets, 0);
  const auto only_count = [](int64_t, uint32_t) {};
  walk(only_count);
  uint32_t position = 0;
  for (int64_t bucket = 0; bucket < buckets; ++bucket) {
    starts[bucket] = position;
    for (int64_t half = 0; half < halves; half += 2) {  // Two at a time, as most calls have two.
      position += std::exchange(cursors[half * buckets + bucket], position);
      position += std::exchange(cursors[(half + 1) * buckets + bucket], position);
    }
  }
  starts[buckets] = position;
  walk(place);
}

// Moves the items that pass `test` to the front, in order, and returns their number. Each item is
// written whether it passes or not, so that there is no branch.
template <class Test>
int64_t keep_if(Item* items, int64_t count, Test test) {
  int64_t kept = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Item item = items[i];
    items[kept] = item;
    kept += test(item);
  }
  return kept;
}

}  // namespace boxnms::cpu::BOXNMS_ISA
