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

BOXNMS_DEVICE uint64_t key_of(const Image& image, Item item) {
  return image.job.candidates.wide ? image.key(index_of(item)) : item >> 32;
}

BOXNMS_DEVICE Standing standing_of(const Image& image, Item item) {
  return make_standing(key_of(image, item), index_of(item));
}

inline constexpr int kPoolThreads = kWindow / 2;

// The items are in segments, so that filling and thinning them takes no shared counter. One warp
// writes a segment, and one thread of a block reads it. Segments are interleaved in memory.
struct Pool {
  uint32_t segments;  // At most kPoolThreads.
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
Pool fill_pool(const GreedyJob& job, Context& context);

// A block of kPoolThreads reads one image's pool. All threads make the same calls, and every block
// gets the same results, in the same order.
class PoolReader {
 public:
  BOXNMS_DEVICE PoolReader(const Pool& pool, const Image& image)
      : pool_(pool), image_(image), length_(thread() < pool.segments ? pool.lengths[thread()] : 0) {}

  BOXNMS_DEVICE uint32_t count() const { return block_sums(length_).total; }

  // A standing with from `least` to `most` items below it. The pool must have more than `most`.
  BOXNMS_DEVICE Standing bound_for(uint32_t least, uint32_t most) const {
    const auto for_each = [&](auto use) {
      for_each_item([&](Item, Standing standing) { use(standing); });
    };
    const KeyRange& keys = image_.job.candidates;
    return find_bound<kPoolThreads>(for_each, make_standing(keys.best, 0),
                                    make_standing(keys.worst, kMaxCandidates), least, most);
  }

  // Copies the items below `bound`, and returns their number after a barrier.
  BOXNMS_DEVICE uint32_t copy_below(Standing bound, Item* to) const {
    uint32_t own_count = 0;
    for_each_item([&](Item, Standing standing) { own_count += standing < bound; });
    const Sums sums = block_sums(own_count);
    to += sums.before;
    if (own_count > 0) {
      for_each_item([&](Item item, Standing standing) {
        if (standing < bound) *to++ = item;
      });
    }
    __syncthreads();
    return sums.total;
  }

 private:
  // Calls use(item, standing) for each item of this thread's segment.
  template <class Use>
  BOXNMS_DEVICE void for_each_item(Use use) const {
    constexpr uint32_t kInFlight = 8;
    if (image_.job.candidates.wide) {
      for (uint32_t place = 0; place < length_; ++place) {
        const Item item = pool_.at(thread(), place);
        use(item, standing_of(image_, item));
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
        if (first + k < length_) use(items[k], Standing{items[k]});
      }
    }
  }

  const Pool& pool_;
  const Image& image_;
  const uint32_t length_;
};

}  // namespace boxnms::cuda
