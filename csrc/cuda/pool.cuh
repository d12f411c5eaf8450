// A head's candidates, in no order, and how one block draws the best of them.
#pragma once

#include "cuda/engine.h"
#include "cuda/inputs.cuh"
#include "cuda/limits.h"
#include "cuda/selection.cuh"

namespace boxnms::cuda {

// The high half has the low 32 bits of a score key, and the low half the candidate's index. A
// 64-bit key is read again when it is needed.
using Item = uint64_t;

BOXNMS_DEVICE Item make_item(uint64_t key, uint32_t index) { return key << 32 | index; }
BOXNMS_DEVICE Item item_of(Standing standing) { return static_cast<Item>(standing); }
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
    const Standing floor = make_standing(image_.job.candidates.best, 0);
    const Standing ceiling = make_standing(image_.job.candidates.worst, kMaxCandidates);
    const auto for_each = [&](auto use) { for_each_standing(use); };
    return find_bound<kThreads>(for_each, floor, ceiling, least, most);
  }

  // Calls use(rank, index) on some thread for each item below `bound`, and returns their number,
  // which must not exceed kMaxBatch. `gathered` is memory for that many. A counting sort by one
  // digit usually leaves a few items in a bucket, and each of those then counts the better ones
  // there.
  template <class Use>
  BOXNMS_DEVICE uint32_t rank_below(Standing bound, Item* gathered, Use use) const {
    Batch& batch = shared<Batch>();
    const Span span = gather_below(bound, gathered, batch.count);
    const uint32_t count = batch.count;
    if (count == 0) return 0;
    const Digit digit(span.best, bit_length(span.worst - span.best));
    const auto for_each_gathered = [&](auto use_standing) {
      BOXNMS_NO_UNROLL
      for (uint32_t k = thread(); k < count; k += kThreads) {
        use_standing(standing_of(image_, gathered[k]));
      }
    };

    // Filling a bucket moves its entry from the bucket's start to its end.
    uint32_t* ends = count_by_digit<kThreads>(digit, for_each_gathered);
    for_each_gathered([&](Standing standing) {
      batch.by_bucket[atomicAdd(ends + digit.of(standing), 1u)] = item_of(standing);
    });
    __syncthreads();

    for (uint32_t k = thread(); k < count; k += kThreads) {
      const Standing own = standing_of(image_, batch.by_bucket[k]);
      const uint32_t bucket = digit.of(own);
      const uint32_t start = bucket > 0 ? ends[bucket - 1] : 0;
      uint32_t rank = start;
      BOXNMS_NO_UNROLL
      for (uint32_t other = start; other < ends[bucket]; ++other) {
        rank += standing_of(image_, batch.by_bucket[other]) < own;
      }
      use(rank, index_of(batch.by_bucket[k]));
    }
    return count;
  }

 private:
  struct Batch {
    Item by_bucket[kMaxBatch];
    uint32_t count;
  };

  struct Span {
    Standing best;
    Standing worst;

    static BOXNMS_DEVICE Span of_both(const Span& a, const Span& b) {
      return {lesser(a.best, b.best), greater(a.worst, b.worst)};
    }
  };

  // Copies the items below `bound`, and returns the span of their standings after a barrier.
  BOXNMS_DEVICE Span gather_below(Standing bound, Item* gathered, uint32_t& count) const {
    if (thread() == 0) count = 0;
    __syncthreads();
    Span span{bound, 0};
    for_each_standing([&](auto standing) {
      if (standing >= static_cast<decltype(standing)>(bound)) return;
      gathered[atomicAdd(&count, 1u)] = item_of(standing);
      span = Span::of_both(span, {standing, standing});
    });
    return block_reduce(span, [](const Span& a, const Span& b) { return Span::of_both(a, b); });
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
