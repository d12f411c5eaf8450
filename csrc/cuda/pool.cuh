// A head's candidates, in no order, and how one block draws the best of them.
#pragma once

#include "cuda/engine.h"
#include "cuda/inputs.cuh"
#include "cuda/limits.h"
#include "cuda/selection.cuh"

namespace boxnms::cuda {

// The low 32 bits of a score key above the candidate's index. A wide key is read again when needed.
using Item = uint64_t;

BOXNMS_DEVICE Item make_item(uint64_t key, uint32_t index) { return key << 32 | index; }
BOXNMS_DEVICE uint32_t index_of(Item item) { return static_cast<uint32_t>(item); }

BOXNMS_DEVICE Standing standing_of(const Image& image, Item item) {
  if (!image.job.candidates.wide) return item;
  return make_standing(image.wide_key(index_of(item)), index_of(item));
}

// The items are in segments, so that filling and thinning them takes no shared counter. One warp
// writes a segment, and one thread of a block reads it. Segments are interleaved in memory.
struct Pool {
  uint32_t segments;
  uint32_t capacity;  // Of a segment.
  uint32_t* lengths;  // [segment]
  Item* items;        // [place in the segment, segment]

  BOXNMS_DEVICE Pool of_image(int64_t image) const {
    return {segments, capacity, lengths + image * segments, items + image * segments * capacity};
  }

  BOXNMS_DEVICE Item& at(uint32_t segment, uint32_t place) const {
    return items[place * segments + segment];
  }

  // A warp adds the items of the lanes that want to, and gets the segment's new length.
  BOXNMS_DEVICE uint32_t append(uint32_t segment, uint32_t length, bool wants, Item item) const {
    const unsigned writers = ballot(wants);
    if (wants) at(segment, length + count_bits_below(writers, lane())) = item;
    return length + __popc(writers);
  }
};

// Queues the launch that reads every score of the job, and returns the candidates.
Pool fill_pool(const GreedyJob& job, uint32_t max_segments, Context& context);

// A block reads one image's pool, with a thread for each segment. All threads make the same calls.
template <int kThreads>
class PoolReader {
 public:
  BOXNMS_DEVICE PoolReader(const Pool& pool, const Image& image)
      : pool_(pool),
        image_(image),
        length_(thread() < pool.segments ? pool.lengths[thread()] : 0) {}

  BOXNMS_DEVICE uint32_t count() const { return block_sums(length_).total; }

  // A standing with from `least` to `most` items below it. The pool must have more than `most`.
  BOXNMS_DEVICE Standing bound_for(uint32_t least, uint32_t most) const {
    const auto for_each = [&](auto use) { for_each_standing(use); };
    return find_bound<kThreads>(for_each, floor(), ceiling(), least, most);
  }

  // Calls use(rank, index) on some thread for each item below `bound`, and returns their number,
  // which must not exceed kMaxBatch. A counting sort by one digit leaves a few items in a bucket,
  // and each of those then counts the better ones there.
  template <class Use>
  BOXNMS_DEVICE uint32_t rank_below(Standing bound, Use use) const {
    Batch& batch = shared<Batch>();
    const Standing best = gather_below(bound, batch);
    const uint32_t count = batch.count;
    if (count == 0) return 0;
    const auto standing_at = [&](uint32_t place) {
      return standing_of(image_, batch.items[place]);
    };
    const Digit digit(best, bit_length(lesser(bound, ceiling()) - best));

    // Filling a bucket moves its entry from the bucket's start to its end.
    uint32_t* ends = count_by_digit<kThreads>(digit, [&](auto use_standing) {
      BOXNMS_NO_UNROLL
      for (uint32_t place = thread(); place < count; place += kThreads)
        use_standing(standing_at(place));
    });
    BOXNMS_NO_UNROLL
    for (uint32_t place = thread(); place < count; place += kThreads) {
      batch.by_bucket[atomicAdd(ends + digit.of(standing_at(place)), 1u)] = place;
    }
    __syncthreads();

    for (uint32_t k = thread(); k < count; k += kThreads) {
      const Standing own = standing_at(batch.by_bucket[k]);
      const uint32_t bucket = digit.of(own);
      const uint32_t start = bucket > 0 ? ends[bucket - 1] : 0;
      uint32_t rank = start;
      BOXNMS_NO_UNROLL
      for (uint32_t other = start; other < ends[bucket]; ++other) {
        rank += standing_at(batch.by_bucket[other]) < own;
      }
      use(rank, static_cast<uint32_t>(own));
    }
    return count;
  }

 private:
  struct Batch {
    Item items[kMaxBatch];
    uint32_t by_bucket[kMaxBatch];  // Places in `items`.
    uint32_t count;
  };

  // Copies the items below `bound`, and returns the best standing after a barrier.
  BOXNMS_DEVICE Standing gather_below(Standing bound, Batch& batch) const {
    if (thread() == 0) batch.count = 0;
    __syncthreads();
    Standing best = bound;
    for_each_standing([&](auto standing) {
      if (standing >= static_cast<decltype(standing)>(bound)) return;
      // An item is the low 64 bits of its standing.
      batch.items[atomicAdd(&batch.count, 1u)] = static_cast<Item>(standing);
      best = lesser<Standing>(best, standing);
    });
    return block_least(best);
  }

  BOXNMS_DEVICE Standing floor() const { return make_standing(image_.job.candidates.best, 0); }
  BOXNMS_DEVICE Standing ceiling() const {
    return make_standing(image_.job.candidates.worst, kMaxCandidates);
  }

  // Calls use(standing) for each item of this thread's segment. With a 32-bit key, an item is its
  // own standing.
  template <class Use>
  BOXNMS_DEVICE void for_each_standing(Use use) const {
    constexpr uint32_t kInFlight = 4;
    if (image_.job.candidates.wide) {
      BOXNMS_NO_UNROLL
      for (uint32_t place = 0; place < length_; ++place) {
        use(standing_of(image_, pool_.at(thread(), place)));
      }
      return;
    }
    for (uint32_t first = 0; first < length_; first += kInFlight) {
      Item items[kInFlight];
      BOXNMS_UNROLL
      for (uint32_t k = 0; k < kInFlight; ++k) {
        items[k] = pool_.at(thread(), lesser(first + k, length_ - 1));
      }
      BOXNMS_UNROLL
      for (uint32_t k = 0; k < kInFlight; ++k) {
        if (first + k < length_) use(items[k]);
      }
    }
  }

  const Pool& pool_;
  const Image& image_;
  const uint32_t length_;
};

}  // namespace boxnms::cuda
