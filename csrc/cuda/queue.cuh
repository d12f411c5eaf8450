// Drawing the best candidates from an unordered list, with one block and without sorting it.
#pragma once

#include "cuda/candidates.cuh"

namespace boxnms::cuda {

// The low 32 bits of a score key above the candidate's index. A wide key is read again when needed.
using Item = uint64_t;

BOXNMS_DEVICE Item make_item(uint64_t key, uint32_t index) { return key << 32 | index; }
BOXNMS_DEVICE uint32_t index_of(Item item) { return static_cast<uint32_t>(item); }

BOXNMS_DEVICE uint64_t key_of(const GreedyJob& job, const View& scores, Item item) {
  return job.candidates.wide ? key_at(job, scores, index_of(item)) : item >> 32;
}

// Calls fill(append) on every thread, where append(item) adds to `list` in no fixed order. Returns
// the list's length, after a barrier.
template <class Fill>
BOXNMS_DEVICE uint32_t build_list(Item* list, Fill fill) {
  struct Length {
    uint32_t value;
  };
  uint32_t& length = shared<Length>().value;
  if (thread() == 0) length = 0;
  __syncthreads();
  fill([&](Item item) { list[atomicAdd(&length, 1u)] = item; });
  __syncthreads();
  const uint32_t result = length;
  __syncthreads();  // Before shared memory is reused.
  return result;
}

// Every thread of the block holds the same Queue and makes the same calls.
template <int kThreads>
class Queue {
 public:
  BOXNMS_DEVICE Queue(const Item* items, uint32_t count)
      : items_(items), count_(count), remaining_(count) {}

  BOXNMS_DEVICE bool empty() const { return remaining_ == 0; }

  // Moves the best items to `to`, in no fixed order, and returns their number: all that remain, or
  // from `least` to `most`. Both are at least 1.
  BOXNMS_DEVICE uint32_t take(const GreedyJob& job, const View& scores, uint32_t least,
                              uint32_t most, Item* to) {
    const Rank bound = remaining_ <= most ? ~Rank{0} : find_bound(job, scores, least, most);
    const uint32_t taken = build_list(to, [&](auto append) {
      for_each_remaining(job, scores, [&](Item item, Rank rank) {
        if (rank < bound) append(item);
      });
    });
    floor_ = bound;
    remaining_ -= taken;
    return taken;
  }

 private:
  // A key above an index, placed so that the first digit starts at the key's top bit.
  using Rank = unsigned __int128;
  static constexpr int kIndexBits = 34;
  static constexpr int kDigitBits = 11;
  static constexpr int kDigits = 1 << kDigitBits;
  static constexpr int kDigitsPerThread = kDigits / kThreads;

  struct Histogram {
    uint32_t counts[kDigits];
    uint32_t split_digit;
    uint32_t below_split;
  };

  template <class Use>
  BOXNMS_DEVICE void for_each_remaining(const GreedyJob& job, const View& scores, Use use) const {
    constexpr int kInFlight = 4;
    for (uint32_t first = thread(); first < count_; first += kInFlight * kThreads) {
      Item items[kInFlight];
      BOXNMS_UNROLL
      for (int k = 0; k < kInFlight; ++k)
        items[k] = items_[lesser(first + k * kThreads, count_ - 1)];
      BOXNMS_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        const Rank rank = Rank{key_of(job, scores, items[k])} << kIndexBits | index_of(items[k]);
        if (first + k * kThreads < count_ && rank >= floor_) use(items[k], rank);
      }
    }
  }

  // Radix selection. Each pass finds the digit at which the count would exceed `most`; there is
  // one, since more than that remain. Ranks are distinct, so the last pass reaches `most` exactly.
  BOXNMS_DEVICE Rank find_bound(const GreedyJob& job, const View& scores, uint32_t least,
                                uint32_t most) const {
    Histogram& histogram = shared<Histogram>();
    uint32_t* own = histogram.counts + thread() * kDigitsPerThread;
    Rank bound = 0;
    uint32_t below = 0;
    for (int shift = (job.candidates.wide ? 8 : 5) * kDigitBits; below < least;
         shift -= kDigitBits) {
      for (int k = 0; k < kDigitsPerThread; ++k) own[k] = 0;
      __syncthreads();
      for_each_remaining(job, scores, [&](Item, Rank rank) {
        const Rank digit = (rank ^ bound) >> shift;
        if (digit < kDigits) atomicAdd(histogram.counts + static_cast<uint32_t>(digit), 1u);
      });
      __syncthreads();
      uint32_t sum = 0;
      for (int k = 0; k < kDigitsPerThread; ++k) sum += own[k];
      uint32_t running = below + block_sums(sum).before;
      for (int k = 0; k < kDigitsPerThread; running += own[k++]) {
        if (running <= most && running + own[k] > most) {
          histogram.split_digit = thread() * kDigitsPerThread + k;
          histogram.below_split = running;
        }
      }
      __syncthreads();
      bound |= Rank{histogram.split_digit} << shift;
      below = histogram.below_split;
    }
    return bound;
  }

  const Item* items_;
  uint32_t count_;
  uint32_t remaining_;
  Rank floor_ = 0;  // Items below it have been taken.
};

}  // namespace boxnms::cuda
