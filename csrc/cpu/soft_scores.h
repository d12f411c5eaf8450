// The falling scores of Soft-NMS, arranged like the leaves of a tree.
#pragma once

#include "cpu/tree.h"
#include "geometry/decay.h"

namespace boxnms::cpu::BOXNMS_ISA {

template <class Score>
struct Pick {
  Score score;
  uint32_t index;
  uint32_t slot;

  // The lesser pick is the worse one.
  bool operator<(const Pick& other) const {
    return score < other.score || (score == other.score && index > other.index);
  }
};

// A box that was picked or dropped has a score of 0, and all others have more.
template <class Score>
class SoftScores {
 public:
  // `scores` is indexed by index_at(slot).
  BOXNMS_NO_INLINE SoftScores(int64_t count, const Score* scores,
                              FunctionRef<uint32_t(uint32_t)> index_at)
      : leaves_(block_count(count)), heap_(block_count(count)), heap_end_(heap_) {
    leaves_[block_count(count) - 1] = {};
    for (uint32_t slot = 0; slot < count; ++slot) {
      const uint32_t index = index_at(slot);
      leaves_[leaf_of(slot)].scores[lane_of(slot)] = scores[index];
      leaves_[leaf_of(slot)].indices[lane_of(slot)] = index;
    }
    for (uint32_t leaf = 0; leaf < block_count(count); ++leaf) enqueue(leaf);
  }

  // Takes out the best box. The pick has a score of 0 if none is left.
  //
  // The heap has each leaf's best as it once was. Scores only fall, so a stale entry can wait until
  // it is on top.
  BOXNMS_NO_INLINE Pick<Score> take_best() {
    if (last_leaf_ != kNoLeaf) enqueue(std::exchange(last_leaf_, kNoLeaf));
    while (heap_end_ != heap_) {
      std::pop_heap(heap_.data(), heap_end_);
      const Pick<Score> top = *--heap_end_;
      Score& score = leaves_[leaf_of(top.slot)].scores[lane_of(top.slot)];
      if (score == top.score) {
        score = 0;
        last_leaf_ = leaf_of(top.slot);
        return top;
      }
      enqueue(leaf_of(top.slot));
    }
    return {};
  }

  // Lowers a leaf's scores by their overlaps with a pick, of which 0 changes nothing. Returns the
  // lanes that are no longer candidates.
  BOXNMS_NO_INLINE unsigned lower(uint32_t leaf, const Decay<Score>& decay, const Score* overlaps) {
    Score* scores = leaves_[leaf].scores;
    const V floor = splat<V>(decay.score_threshold);
    unsigned candidates = 0;
    BOXNMS_UNROLL_TWICE
    for (int lane = 0; lane < kBlock; lane += kLanes<Score>) {
      const V lowered = decay.lowered(load(scores + lane), load(overlaps + lane));
      store(scores + lane, lowered > floor ? lowered : V{});
      candidates |= Lanes<V>::greater(lowered, floor) << lane;
    }
    return ~candidates;
  }

 private:
  using V = Vector<Score>;
  static constexpr uint32_t kNoLeaf = ~0u;

  struct Leaf {
    alignas(64) Score scores[kBlock];
    uint32_t indices[kBlock];
  };

  // Puts a leaf's best box on the heap, if it has any.
  void enqueue(uint32_t number) {
    const Leaf& leaf = leaves_[number];
    V greatest{};
    BOXNMS_UNROLL
    for (int lane = 0; lane < kBlock; lane += kLanes<Score>) {
      greatest = maximum(greatest, load(leaf.scores + lane));
    }
    const Score top = greatest_lane(greatest);
    if (top == 0) return;
    unsigned ties = 0;
    BOXNMS_UNROLL
    for (int lane = 0; lane < kBlock; lane += kLanes<Score>) {
      ties |= Lanes<V>::at_least(load(leaf.scores + lane), splat<V>(top)) << lane;
    }
    int best = lowest_bit(ties);
    for (const int lane : SetBits{ties}) {
      if (leaf.indices[lane] < leaf.indices[best]) best = lane;
    }
    *heap_end_++ = {top, leaf.indices[best], slot_at(number, best)};
    std::push_heap(heap_.data(), heap_end_);
  }

  Buffer<Leaf> leaves_;
  Buffer<Pick<Score>> heap_;
  Pick<Score>* heap_end_;
  // The last pick's leaf returns to the heap only after that pick has lowered it.
  uint32_t last_leaf_ = kNoLeaf;
};

}  // namespace boxnms::cpu::BOXNMS_ISA
