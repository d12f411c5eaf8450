// The spatial index: a packed tree with 32 children a node, so that a warp tests a node at once and
// a set of boxes is one mask word a node. All images and labels share one tree.
#pragma once

#include "cuda/candidates.cuh"
#include "cuda/sort.cuh"

namespace boxnms::cuda {

inline constexpr int kMaxLevels = 6;

// The boxes of all images, ranked image by image.
struct Ranked {
  GreedyJob job;
  uint32_t entries;       // An image.
  uint32_t count;         // In all.
  const uint32_t* order;  // image * entries + entry, for each rank; null if they are equal.

  BOXNMS_DEVICE uint32_t image_of(uint32_t rank) const { return rank / entries; }
  BOXNMS_DEVICE uint32_t first_rank(uint32_t rank) const { return rank - rank % entries; }
  BOXNMS_DEVICE Entry entry(uint32_t rank) const {
    return read_entry(job, job.scores.at(image_of(rank)), (order ? order[rank] : rank) % entries);
  }
};

// A 16-bit hash of image and label. Boxes are sorted by it; those that collide only cost time.
BOXNMS_DEVICE uint32_t group_of(uint32_t image, int64_t label) {
  return (label * 0x9e3779b97f4a7c15ull + image * 0xd1342543de82ef95ull) >> 48;
}

// What a node knows of one child.
template <class Kind>
struct alignas(16) Summary {
  BoundsOf<Kind> bounds;
  uint32_t best_rank;
  uint32_t first_group;
  uint32_t last_group;
};

// Level 0 has the leaves, whose children are boxes; a box's slot is 32 * leaf + lane. Level `top`
// has one node.
struct Levels {
  int top;
  uint32_t start[kMaxLevels + 1];  // Of each level, in an array over all nodes.

  BOXNMS_INLINE uint32_t node_count() const { return start[kMaxLevels]; }

  // Calls step(level, start, end) for the levels from `first` to `top` while it returns true.
  // Unrolled, so that `start` stays in constant memory.
  template <class Step>
  BOXNMS_DEVICE void climb(int first, Step step) const {
    BOXNMS_UNROLL
    for (int level = 0; level < kMaxLevels; ++level) {
      if (level < first) continue;
      if (level > top || !step(level, start[level], start[level + 1])) break;
    }
  }
};

// A set of boxes. A node's word has a bit for each child that holds any. Updates are atomic, and no
// launch both updates a set and searches it, other than within one block across a barrier.
struct BoxSet {
  unsigned* words;

  BOXNMS_DEVICE void insert(const Levels& levels, uint32_t slot) const {
    levels.climb(0, [&](int, uint32_t start, uint32_t) {
      const unsigned before = atomicOr(words + start + slot / kWarp, 1u << slot % kWarp);
      slot /= kWarp;
      return before == 0;
    });
  }

  BOXNMS_DEVICE void erase(const Levels& levels, uint32_t slot) const {
    levels.climb(0, [&](int, uint32_t start, uint32_t) {
      const unsigned bit = 1u << slot % kWarp;
      slot /= kWarp;
      return atomicAnd(words + start + slot, ~bit) == bit;
    });
  }
};

template <class Kind>
struct Tree {
  Levels levels;
  Member<Kind>* members;     // For each slot.
  Summary<Kind>* summaries;  // For each node.
  uint32_t* slots;           // For each rank.
  BoxSet candidates;

  struct Query {
    Member<Kind> member;
    uint32_t group;
    uint32_t rank_limit;  // Nodes with no rank below it are skipped. `visit` may lower it.
  };

  // One warp, with the same query in each lane, calls visit(slot, is_in_set) for each leaf that may
  // hold a conflict within `set`, a slot a lane. Returns true as soon as `visit` does, which must
  // be the same in each lane.
  template <int kLevel = kMaxLevels - 1, class Visit>
  BOXNMS_DEVICE bool search(const Criterion<Kind>& criterion, const BoxSet& set, Query& query,
                            Visit visit, uint32_t node = 0) const {
    const uint32_t child = node * kWarp + lane();
    if constexpr (kLevel == 0) {
      return visit(child, set.words[node] >> lane() & 1);
    } else {
      unsigned children = 1;
      if (kLevel <= levels.top) {
        // Loaded whether or not it is in the set, so that the two loads overlap.
        const Summary<Kind> summary =
            summaries[lesser(levels.start[kLevel - 1] + child, levels.start[kLevel] - 1)];
        children = set.words[levels.start[kLevel] + node];
        children &=
            ballot(summary.best_rank < query.rank_limit && summary.first_group <= query.group &&
                   query.group <= summary.last_group &&
                   criterion.may_suppress(query.member.box, summary.bounds));
      }
      for (; children; children &= children - 1) {
        if (search<kLevel - 1>(criterion, set, query, visit, node * kWarp + lowest_bit(children))) {
          return true;
        }
      }
      return false;
    }
  }
};

template <class Kind>
Tree<Kind> build_tree(const Ranked& ranked, Sorter& sorter, Context& context);

}  // namespace boxnms::cuda
