// The spatial index: a packed tree of bounds over boxes in spatial order, 16 children a node.
#pragma once

#include <numeric>

#include "cpu/grid.h"
#include "cpu/rows.h"

namespace boxnms::cpu::BOXNMS_ISA {

// A box's place in the tree is its slot: 16 * leaf + lane. A slot is live until the user clears its
// bit, and searches learn to skip what is no longer live.
template <class Kind>
class Tree {
 public:
  static constexpr int kMaxQueries = 32;

  Tree(const Rows<Kind>& rows, int64_t count)
      : position_(count),
        leaves_(block_count(count)),
        nodes_(plan_levels(count)),
        live_(level_start_[top_ + 1]),
        pairs_(top_ * kPairsPerLevel) {
    std::iota(position_.data(), position_ + count, 0);
    arrange(rows, position_, count);
    for (int level = 0; level <= top_; ++level) {
      const int64_t children = level ? level_size(level - 1) : count;
      for (int64_t k = 0; k < level_size(level); ++k) {
        const int64_t first = k * kBlock, size = std::min<int64_t>(children - first, kBlock);
        live_[level_start_[level] + k] = first_lanes(size);
        if (level == 0) {
          rows.decode(position_ + first, size, leaves_[k]);
          continue;
        }
        for (int lane = 0; lane < kBlock; ++lane) {
          node(level, k).set(lane, lane >= size ? empty_bounds<Real, Kind::kDims>()
                                   : level == 1
                                       ? joined(leaves_[first + lane].lane_bounds())
                                       : joined(node(level - 1, first + lane).lane_bounds()));
        }
      }
    }
  }

  int64_t leaf_count() const { return level_size(0); }
  const BoxBlock<Kind>& leaf(int64_t leaf) const { return leaves_[leaf]; }
  BoxOf<Kind> box(uint32_t slot) const { return leaves_[slot / kBlock].get(slot % kBlock); }
  uint16_t* live() const { return live_; }  // For each leaf.

  // The row of the box in `slot`.
  uint32_t position(uint32_t slot) const { return position_[slot]; }

  // Calls visit(query, leaf) for each live leaf that a query may suppress in, in query order.
  // Queries descend together, a level at a time, so that no branch depends on the geometry and the
  // cache misses of one overlap those of the next. Returns the number of leaves reached.
  template <class Query, class Visit>
  int64_t search(const Criterion<Kind>& criterion, const Query* queries, int count, Visit visit) {
    uint32_t pairs[kMaxQueries];
    for (int query = 0; query < count; ++query) pairs[query] = query << kNodeBits;
    return descend(criterion, queries, top_, pairs, pairs + count, visit);
  }

 private:
  using Real = typename Kind::Real;
  using Node = Block<BoundsOf<Kind>>;

  // A pair is a query's number above a node's.
  static constexpr int kNodeBits = kIndexBits - 4;
  static constexpr uint32_t kNodeMask = (1u << kNodeBits) - 1;
  static constexpr int kMaxPairs = 512;
  static constexpr int kPairsPerLevel = kMaxPairs + kBlock;
  static constexpr int64_t kCrowded = 3 * kBlock;

  // Returns the number of nodes above the leaves.
  int64_t plan_levels(int64_t count) {
    level_start_[0] = 0;
    for (top_ = 0;; ++top_) {
      count = block_count(count);
      level_start_[top_ + 1] = level_start_[top_] + count;
      if (count == 1) return level_start_[top_ + 1] - level_start_[1];
    }
  }

  int64_t level_size(int level) const { return level_start_[level + 1] - level_start_[level]; }
  Node& node(int level, int64_t k) { return nodes_[level_start_[level] - level_start_[1] + k]; }

  // Crowded cells wait in a list. Recursion could go as deep as the scene has scales.
  static __attribute__((noinline)) void arrange(const Rows<Kind>& rows, uint32_t* positions,
                                                int64_t count) {
    if (count <= kCrowded) return;
    struct Cell {
      uint32_t* positions;
      int64_t count;
    };
    Buffer<Cell> crowded(count / kCrowded);  // Those that wait have no box in common.
    int64_t waiting = 0;
    crowded[waiting++] = {positions, count};
    const auto read = [&](const uint32_t* some, int64_t size, BoxBlock<Kind>& block) {
      rows.decode(some, size, block);
    };
    while (waiting > 0) {
      const Cell parent = crowded[--waiting];
      const auto list_crowded = [&](const uint32_t* starts, int64_t cells) {
        for (int64_t cell = 0; cell < cells; ++cell) {
          const int64_t size = starts[cell + 1] - starts[cell];
          if (size <= kCrowded || size == parent.count) continue;
          crowded[waiting++] = {parent.positions + starts[cell], size};
        }
      };
      const int bits = std::min(bit_width(parent.count) - 2, 14);
      sort_by_cell<Kind>(parent.positions, parent.count, bits, Axes::kCentresAndSides, {}, read,
                         list_crowded);
    }
  }

  template <class Query, class Visit>
  int64_t descend(const Criterion<Kind> criterion, const Query* queries, int level,
                  const uint32_t* pair, const uint32_t* end, const Visit visit) {
    uint16_t* live = live_ + level_start_[level];
    const auto is_live = [&](uint32_t k) {
      if (__builtin_expect(live[k] != 0, 1)) return true;
      if (level < top_) live_[level_start_[level + 1] + k / kBlock] &= ~(1u << k % kBlock);
      return false;
    };
    if (level == 0) {
      for (const uint32_t* at = pair; at != end; ++at) {
        if (is_live(*at & kNodeMask)) visit(*at >> kNodeBits, *at & kNodeMask);
      }
      return end - pair;
    }
    const Node* nodes = &node(level, 0);
    uint32_t* const children = pairs_ + (level - 1) * kPairsPerLevel;
    int64_t visits = 0;
    while (pair != end) {
      uint32_t* child = children;
      for (; pair != end && child <= children + kMaxPairs; ++pair) {
        const uint32_t k = *pair & kNodeMask;
        if (!is_live(k)) continue;
        const unsigned lanes = reachable_lanes(criterion, queries[*pair >> kNodeBits], nodes[k]);
        child = append_bits(child, *pair - k + k * kBlock, lanes & live[k]);
      }
      visits += descend(criterion, queries, level - 1, children, child, visit);
    }
    return visits;
  }

  int top_;
  int64_t level_start_[kIndexBits / 4 + 1];  // Leaves are level 0.
  Buffer<uint32_t> position_;
  Buffer<BoxBlock<Kind>> leaves_;
  Buffer<Node> nodes_;
  Buffer<uint16_t> live_;
  Buffer<uint32_t> pairs_;  // What a search has yet to visit, for each level below the top.
};

}  // namespace boxnms::cpu::BOXNMS_ISA
