// Greedy suppression among boxes of one label, on one thread.
#pragma once

#include "cpu/tree.h"

namespace boxnms::cpu::BOXNMS_ISA {

template <class Kind>
struct Scene {
  BoxReader<Kind> reader;
  Criterion<Kind> criterion;
  int64_t* groups;  // If not null, gets each suppressed candidate's suppressor.
};

// Whether a tree is cheaper than testing each of the remaining boxes against each kept one.
template <class Kind>
bool tree_pays(int64_t kept, int64_t remaining) {
  constexpr int64_t kKeptAtBreakEven = 5 * kLanes<typename Kind::Real> + 8;
  return kept * remaining > kKeptAtBreakEven * (remaining + 3 * kept);
}

// Tests ranked items, a block at a time, against all that were kept before them, until a tree pays.
// Moves the kept ones to the front. Returns their number, and the number of items examined.
template <class Kind>
std::pair<int64_t, int64_t> sweep(const Scene<Kind>& scene, Item* items, int64_t count) {
  constexpr int64_t kMaxKept = 512;
  const Criterion<Kind> criterion = scene.criterion;
  BoxOf<Kind> kept_boxes[kMaxKept + kBlock];
  int64_t kept = 0, begin = 0;
  for (; begin < count && kept <= kMaxKept && !tree_pays<Kind>(kept, count - begin);
       begin += kBlock) {
    BoxBlock<Kind> block;
    scene.reader.read(items + begin, count - begin, block);
    unsigned live = first_lanes(count - begin);
    const auto suppress = [&](unsigned lanes, Item by) {
      live &= ~lanes;
      if (!scene.groups) return;
      for (; lanes; lanes &= lanes - 1) {
        scene.groups[index_of(items[begin + lowest_bit(lanes)])] = index_of(by);
      }
    };
    for (int64_t k = 0; k < kept && live; ++k) {
      suppress(suppressed_lanes(criterion, kept_boxes[k], block, live), items[k]);
    }
    // Within the block every survivor is tested, and the result is used only if it is still live.
    for (unsigned pending = live; pending; pending &= pending - 1) {
      const int lane = lowest_bit(pending);
      const unsigned is_kept = live >> lane & 1;
      const BoxOf<Kind> box = block.get(lane);
      kept_boxes[kept] = box;
      items[kept] = items[begin + lane];
      suppress(suppressed_lanes(criterion, box, block, live & (-2u << lane) & -is_kept),
               items[kept]);
      kept += is_kept;
    }
  }
  return {kept, std::min(begin, count)};
}

// Suppression through a tree: in rank order, each box that is still live removes its neighbours.
//
// A tile of a larger scene (see tiles.h) also has unsure boxes, whose fate may depend on boxes
// outside it. An unsure box is never removed, and makes its neighbours unsure instead of removing
// them. Those that end up live and sure are kept; the unsure ones form a closed, smaller problem.
template <class Kind>
class IndexedSuppression {
 public:
  IndexedSuppression(const Scene<Kind>& scene, Item* items, int64_t count)
      : scene_(scene),
        items_(items),
        count_(count),
        tree_(scene.reader, items, count),
        slots_(count),
        unsure_(tree_.leaf_count()) {
    for (int64_t slot = 0; slot < count; ++slot) slots_[tree_.position(slot)] = slot;
    std::fill_n(unsure_.data(), tree_.leaf_count(), 0);
  }

  // Makes unsure the boxes that may meet one within `outside`.
  void doubt(const BoundsOf<Kind>& outside) {
    tree_.search(scene_.criterion, &outside, 1, [&](uint32_t, uint32_t leaf) {
      unsure_[leaf] |= reachable_lanes(scene_.criterion, outside, tree_.leaf(leaf));
    });
  }

  template <bool kIsTile>
  void run() {
    constexpr int kQueries = Tree<Kind>::kMaxQueries;
    const Criterion<Kind> criterion = scene_.criterion;
    uint16_t *live = tree_.live(), *unsure = unsure_;
    // Unsure boxes do not thin each other out, so a crowd of them could cost N^2.
    int64_t budget = kTileVisitsPerBox * count_;
    for (int64_t next = 0; next < count_;) {
      uint32_t slots[kQueries];
      int size = 0;
      for (; next < count_ && size < kQueries; ++next) {
        slots[size] = slots_[next];
        size += has(live, slots_[next]);
      }
      BoxOf<Kind> queries[kQueries];
      for (int query = 0; query < size; ++query) queries[query] = tree_.box(slots[query]);
      tree_.search(criterion, queries, size, [&](uint32_t query, uint32_t leaf) {
        const uint32_t slot = slots[query];
        const unsigned self = leaf == slot / kBlock ? 1u << slot % kBlock : 0;
        unsigned lanes = suppressed_lanes(criterion, queries[query], tree_.leaf(leaf),
                                          live[leaf] & ~self & -has(live, slot));
        if constexpr (kIsTile) {
          unsure[leaf] |= lanes & -has(unsure, slot);
          lanes &= ~unsure[leaf];
          --budget;
        }
        live[leaf] &= ~lanes;
        if (!scene_.groups) return;
        for (; lanes; lanes &= lanes - 1) {
          scene_.groups[index_in(leaf * kBlock + lowest_bit(lanes))] = index_in(slot);
        }
      });
      if (budget < 0) return (void)std::fill_n(unsure, tree_.leaf_count(), 0xffff);
    }
  }

  // Moves the kept items to the front, in rank order, and the unsure ones to `undecided`.
  // Returns the number of each.
  std::pair<int64_t, int64_t> collect(Item* undecided) {
    int64_t kept = 0, deferred = 0;
    for (int64_t i = 0; i < count_; ++i) {
      const Item item = items_[i];
      const unsigned live = has(tree_.live(), slots_[i]);
      const unsigned unsure = undecided ? has(unsure_, slots_[i]) : 0;
      items_[kept] = item;
      kept += live & ~unsure;
      if (!undecided) continue;
      undecided[deferred] = item;
      deferred += live & unsure;
    }
    return {kept, deferred};
  }

 private:
  static constexpr int64_t kTileVisitsPerBox = 48;

  static BOXNMS_INLINE unsigned has(const uint16_t* masks, uint32_t slot) {
    return masks[slot / kBlock] >> slot % kBlock & 1;
  }

  uint32_t index_in(uint32_t slot) const { return index_of(items_[tree_.position(slot)]); }

  const Scene<Kind>& scene_;
  Item* items_;
  int64_t count_;
  Tree<Kind> tree_;
  Buffer<uint32_t> slots_;  // By rank.
  Buffer<uint16_t> unsure_;
};

// Moves the kept items to the front, in rank order, and returns their number.
template <class Kind>
int64_t suppress_whole(const Scene<Kind>& scene, Item* items, int64_t count, Threads threads) {
  sort_items(items, count, threads);
  const auto [kept, examined] = sweep(scene, items, count);
  if (examined == count) return kept;
  if (kept < examined) std::copy(items + examined, items + count, items + kept);
  IndexedSuppression<Kind> suppression(scene, items, kept + count - examined);
  suppression.template run<false>();
  return suppression.collect(nullptr).first;
}

}  // namespace boxnms::cpu::BOXNMS_ISA
