// Greedy suppression without an index. It finishes small problems, and those that keep few boxes.
#pragma once

#include "cpu/scene.h"

namespace boxnms::cpu::BOXNMS_ISA {

// Whether a tree is cheaper than testing each of the remaining boxes against each kept one.
template <class Criterion>
bool tree_pays(const Criterion& criterion, int64_t kept, int64_t remaining) {
  // These were fitted to the recordings. A box costs the tree as much as this many vector tests of
  // the sweep, and a few more scalar ones. Bounds prune less under IoS, where any two sizes can
  // meet.
  constexpr int64_t kVectorTestsPerBox = 6;
  constexpr int64_t kVectorTestsPerBoxUnderIos = 12;
  constexpr int64_t kScalarTestsPerBox = 8;
  // A box that is already kept must still be put in the tree and search it, which costs this much
  // more.
  constexpr int64_t kKeptBoxWeight = 3;
  // While the rest is swept, the kept boxes are expected to grow by this share of it on average,
  // but at most to triple.
  constexpr int64_t kRemainingPerNewKept = 20;

  if (kept > kMaxSweepKept) return true;
  const bool is_ios = criterion.metric() == Metric::kIos;
  const int64_t vector_tests = is_ios ? kVectorTestsPerBoxUnderIos : kVectorTestsPerBox;
  const int64_t tests_per_box =
      vector_tests * kLanes<typename Criterion::Kind::Real> + kScalarTestsPerBox;
  const int64_t tree_cost = tests_per_box * (remaining + kKeptBoxWeight * kept);
  const int64_t mean_kept = kept + std::min(2 * kept, remaining / kRemainingPerNewKept);
  return mean_kept * remaining > tree_cost;
}

// Note: many IoU tests without a division
//
// In exact arithmetic, IoU(a, b) exceeds the threshold if
//
//   intersection - share * size(a) - share * size(b) > 0,
//
// with the share of Reach::share_of_sum. So the greatest value of the first two terms decides for
// all boxes a at once. Near the threshold each term is at most about size(b), and the roundings of
// this form and of the exact one come to under 2^-20 of size(b). A closer call than four times that
// takes the exact test. So do three cases in which that bound on the roundings fails:
//
// - For a tiny b, products are denormal. The margin is therefore at least FLT_MIN.
// - For a huge b, the exact test's sum of sizes can overflow. The margin is therefore infinite.
// - For a tiny threshold, the exact test's quotient can underflow to 0.
class PlainSweep {
 public:
  using Box = BoxOf<PlainKind>;
  using Test = Criterion<PlainKind, true>;

  // The lanes of `block` that any of the kept boxes suppresses.
  static BOXNMS_INLINE unsigned suppressed_lanes(const Test& criterion, const Box* kept_boxes,
                                                 int64_t kept, const Block<Box>& block) {
    const float share = criterion.share_of_sum();
    return block.mask([&](const auto& boxes, int) BOXNMS_INLINE_LAMBDA {
      V best = -largest<V>();
      for (int64_t k = 0; k < kept; ++k) {
        const auto other = broadcast(kept_boxes[k]);
        const V common = common_size<true>(other, boxes, criterion.offset<V>());
        best =
            maximum(common - share * other.size(), best);  // This skips the NaN of an invalid box.
      }
      const V excess = best - share * boxes.size();
      const bool is_close = Lanes<V>::at_least(margin(boxes.size()), magnitude(excess));
      if (!is_close && criterion.threshold() >= kTinyThreshold)
        return Lanes<V>::greater(excess, V{});
      unsigned lanes = 0;
      BOXNMS_NO_UNROLL
      for (int64_t k = 0; k < kept; ++k)
        lanes |= criterion.exceeds(broadcast(kept_boxes[k]), boxes);
      return lanes;
    });
  }

 private:
  using V = Vector<float>;
  static constexpr float kMarginShare = 0x1p-18f;
  // A sum with a smaller size than this cannot overflow, since it rounds to FLT_MAX at most.
  static constexpr float kHugeSize = 0x1p100f;
  static constexpr float kTinyThreshold = 0x1p-100f;

  static BOXNMS_INLINE V margin(V size) {
    return size >= kHugeSize ? splat<V>(INFINITY) : size * kMarginShare + FLT_MIN;
  }
};

struct Swept {
  int64_t kept;
  int64_t examined;
};

// Tests ranked items, a block at a time, against all that were kept before them, until a tree pays.
// Moves the kept items and their rows to the front.
template <class Criterion, class Kind>
Swept sweep(const Scene<Criterion>& scene, Item* items, const Rows<Kind>& rows, int64_t count) {
  const Criterion criterion = scene.criterion;
  const Buffer<BoxOf<Kind>> kept_buffer(std::min(count, kMaxSweepKept + kBlock));
  BoxOf<Kind>* const kept_boxes = kept_buffer;
  int64_t kept = 0;
  int64_t first = 0;
  for (; first < count && !tree_pays(criterion, kept, count - first); first += kBlock) {
    BoxBlock<Kind> block;
    rows.decode(first, count - first, block);
    unsigned live = first_lanes(count - first);
    const auto suppress = [&](unsigned lanes, Item suppressor) {
      live &= ~lanes;
      if (!scene.has_groups()) return;
      for (const int lane : SetBits{lanes}) scene.record_group(items[first + lane], suppressor);
    };

    if constexpr (Criterion::kIsPlain) {
      live &= ~PlainSweep::suppressed_lanes(criterion, kept_boxes, kept, block);
    } else {
      for (int64_t k = 0; k < kept && live; ++k) {
        suppress(lanes_exceeding(criterion, kept_boxes[k], block, live), items[k]);
      }
    }

    // Each box that is left takes a turn. To avoid a branch, it does so even if an earlier one of
    // the block has removed it meanwhile. It then suppresses nothing, and its copy is overwritten.
    for (const int lane : SetBits{live}) {
      const bool is_kept = has_lane(live, lane);
      const BoxOf<Kind> box = block.get(lane);
      const Item item = items[first + lane];
      kept_boxes[kept] = box;
      items[kept] = item;
      rows.data[kept] = rows.data[first + lane];
      kept += is_kept;
      const unsigned later_lanes = lanes_if(is_kept, live & lanes_after(lane));
      suppress(lanes_exceeding(criterion, box, block, later_lanes), item);
    }
  }
  return {kept, std::min(first, count)};
}

}  // namespace boxnms::cpu::BOXNMS_ISA
