// Greedy suppression among boxes of one label, on one thread.
#pragma once

#include "cpu/tree.h"

namespace boxnms::cpu::BOXNMS_ISA {

template <class Kind>
struct Scene {
  Source source;
  Geometry geometry;
  Criterion<Kind> criterion;
  int64_t* groups;  // If not null, gets each suppressed candidate's suppressor. Null if Plain.

  bool has_groups() const { return !kIsPlain<Kind> && groups; }
};

// Whether a tree is cheaper than testing each of the remaining boxes against each kept one.
template <class Kind>
bool tree_pays(const Criterion<Kind>& criterion, int64_t kept, int64_t remaining) {
  // Bounds prune less under IoS, where boxes of any two sizes can meet.
  const int64_t break_even =
      (criterion.metric == Metric::kIos ? 12 : 6) * kLanes<typename Kind::Real> + 8;
  // A guess at how many are kept, on average, while the rest is swept.
  const int64_t mean_kept = kept + std::min(2 * kept, remaining / 20);
  return mean_kept * remaining > break_even * (remaining + 3 * kept);
}

// Tests ranked items, a block at a time, against all that were kept before them, until a tree pays.
// Moves the kept items and their rows to the front. Returns their number, and the number examined.
template <class Kind>
std::pair<int64_t, int64_t> sweep(const Scene<Kind>& scene, Item* items, const Rows<Kind>& rows,
                                  int64_t count) {
  constexpr int64_t kMaxKept = 512;
  const Criterion<Kind> criterion = scene.criterion;
  const Buffer<BoxOf<Kind>> kept_buffer(std::min(count, kMaxKept + kBlock));
  BoxOf<Kind>* const __restrict kept_boxes = kept_buffer;
  int64_t kept = 0, begin = 0;
  for (; begin < count && kept <= kMaxKept && !tree_pays(criterion, kept, count - begin);
       begin += kBlock) {
    BoxBlock<Kind> block;
    rows.decode(begin, count - begin, block);
    unsigned live = first_lanes(count - begin);
    const auto suppress = [&](unsigned lanes, Item by) {
      live &= ~lanes;
      for (; scene.has_groups() && lanes; lanes &= lanes - 1) {
        scene.groups[index_of(items[begin + lowest_bit(lanes)])] = index_of(by);
      }
    };
    if constexpr (kIsPlain<Kind>) {
      live &= ~block.mask([&](const auto& boxes, int) {
        return criterion.any_suppresses(
            kept, [&](int64_t k) { return broadcast(kept_boxes[k]); }, boxes);
      });
    } else {
      for (int64_t k = 0; k < kept && live; ++k) {
        suppress(suppressed_lanes(criterion, kept_boxes[k], block, live), items[k]);
      }
    }
    // Within the block every survivor is tested, and the result is used only if it is still live.
    for (unsigned pending = live; pending; pending &= pending - 1) {
      const int lane = lowest_bit(pending);
      const unsigned is_kept = live >> lane & 1;
      const BoxOf<Kind> box = kept_boxes[kept] = block.get(lane);
      const Item item = items[kept] = items[begin + lane];
      rows.data[kept] = rows.data[begin + lane];
      kept += is_kept;
      suppress(suppressed_lanes(criterion, box, block, live & (-2u << lane) & -is_kept), item);
    }
  }
  return {kept, std::min(begin, count)};
}

// Suppression through a tree: in rank order, each box that is still live removes its neighbours.
//
// A tile of a larger scene (see tiles.h) also has unsure boxes, whose fate may depend on boxes
// outside it. An unsure box is never removed, and makes its neighbours unsure instead of removing
// them. Those that end up live and sure are kept; the unsure ones form a closed, smaller problem.
template <class Kind, bool kIsTile>
class IndexedSuppression {
 public:
  IndexedSuppression(const Scene<Kind>& scene, Item* items, const Rows<Kind>& rows, int64_t count)
      : scene_(scene),
        items_(items),
        count_(count),
        tree_(rows, count),
        slots_(count),
        unsure_(kIsTile ? tree_.leaf_count() : 0) {
    for (int64_t slot = 0; slot < count; ++slot) slots_[tree_.position(slot)] = slot;
    if (kIsTile) std::fill_n(unsure_.data(), tree_.leaf_count(), 0);
  }

  // Makes unsure the boxes that may meet one within `outside`.
  void doubt(const BoundsOf<Kind>& outside) {
    tree_.search(scene_.criterion, &outside, 1, [&](uint32_t, uint32_t leaf) {
      unsure_[leaf] |= reachable_lanes(scene_.criterion, outside, tree_.leaf(leaf));
    });
  }

  // Moves the kept items to the front, in rank order, followed by the unsure ones. Returns the
  // number of each.
  std::pair<int64_t, int64_t> run() {
    constexpr int kQueries = Tree<Kind>::kMaxQueries;
    const uint16_t* live = tree_.live();
    const uint32_t* by_rank = slots_;
    // Slots of the boxes that outlived their turn. It overwrites those already read.
    uint32_t* survivors = slots_;
    // Unsure boxes do not thin each other out, so a crowd of them could cost N^2.
    int64_t budget = kIsTile ? kTileVisitsPerBox * count_ : INT64_MAX;
    int64_t next = 0;
    while (next < count_ && budget >= 0) {
      uint32_t slots[kQueries];
      int size = 0;
      for (const int64_t end = count_; next < end && size < kQueries; ++next) {
        slots[size] = by_rank[next];
        size += has(live, by_rank[next]);
      }
      budget -= take_turns(slots, size);
      for (int query = 0; query < size; ++query) {
        *survivors = slots[query];
        survivors += has(live, slots[query]);
      }
    }
    if (next < count_) {
      std::fill_n(unsure_.data(), tree_.leaf_count(), 0xffff);
      survivors = std::copy_if(by_rank + next, by_rank + count_, survivors,
                               [&](uint32_t slot) { return has(live, slot); });
    }
    Buffer<Item> undecided(kIsTile ? count_ : 0);
    int64_t kept = 0, deferred = 0;
    for (const uint32_t* slot = slots_; slot != survivors; ++slot) {
      const Item item = item_in(*slot);
      const unsigned unsure = kIsTile && has(unsure_, *slot);
      items_[kept] = item;
      kept += !unsure;
      if (kIsTile) undecided[deferred] = item, deferred += unsure;
    }
    std::copy_n(undecided.data(), deferred, items_ + kept);
    return {kept, deferred};
  }

 private:
  static constexpr int64_t kTileVisitsPerBox = 48;

  static BOXNMS_INLINE unsigned has(const uint16_t* masks, uint32_t slot) {
    return masks[slot / kBlock] >> slot % kBlock & 1;
  }

  Item item_in(uint32_t slot) const { return items_[tree_.position(slot)]; }

  // The boxes search together. One that an earlier one removes meanwhile has no effect. Returns the
  // number of leaves visited.
  int64_t take_turns(const uint32_t* slots, int count) {
    BoxOf<Kind> boxes[Tree<Kind>::kMaxQueries];
    for (int query = 0; query < count; ++query) boxes[query] = tree_.box(slots[query]);
    const auto visit = [this, slots, &boxes, criterion = scene_.criterion, leaves = &tree_.leaf(0),
                        live = tree_.live(),
                        unsure = unsure_.data()](uint32_t query, uint32_t leaf) {
      const uint32_t slot = slots[query];
      const unsigned self = (leaf == slot / kBlock) << slot % kBlock;
      unsigned lanes = suppressed_lanes(criterion, boxes[query], leaves[leaf],
                                        live[leaf] & ~self & -has(live, slot));
      if constexpr (kIsTile) {
        unsure[leaf] |= lanes & -has(unsure, slot);
        lanes &= ~unsure[leaf];
      }
      live[leaf] &= ~lanes;
      for (; scene_.has_groups() && lanes; lanes &= lanes - 1) {
        scene_.groups[index_of(item_in(leaf * kBlock + lowest_bit(lanes)))] =
            index_of(item_in(slot));
      }
    };
    return tree_.search(scene_.criterion, boxes, count, visit);
  }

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
  Buffer<Row<Kind>> buffer(count);
  copy_rows<Kind>(scene.source, items, count, buffer);
  const auto [kept, examined] = sweep(scene, items, {buffer, scene.geometry}, count);
  if (examined == count) return kept;
  const int64_t first = examined - kept;  // The kept ones go just before the rest.
  memmove(items + first, items, kept * sizeof(Item));
  memmove(buffer + first, buffer, kept * sizeof(Row<Kind>));
  const int64_t total = IndexedSuppression<Kind, false>(
                            scene, items + first, {buffer + first, scene.geometry}, count - first)
                            .run()
                            .first;
  memmove(items, items + first, total * sizeof(Item));
  return total;
}

}  // namespace boxnms::cpu::BOXNMS_ISA
