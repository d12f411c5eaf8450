// Soft-NMS: each pick lowers the scores of its neighbours in the tree.
#include "cpu/entries.h"
#include "cpu/integer_boxes.h"
#include "cpu/labels.h"
#include "cpu/tree.h"
#include "geometry/decay.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

template <class Score>
struct Pick {
  Score score;
  uint32_t index;
  uint32_t slot;

  // Worse than.
  bool operator<(const Pick& other) const {
    return score < other.score || (score == other.score && index > other.index);
  }
};

// The current scores of one leaf's boxes. A box that was picked or dropped has 0, and all others
// have more.
template <class Score>
struct LeafScores {
  using V = Vector<Score>;

  alignas(64) Score scores[kBlock];
  uint32_t indices[kBlock];

  Pick<Score> best(uint32_t leaf) const {
    V greatest{};
    for (int lane = 0; lane < kBlock; lane += kLanes<Score>) {
      greatest = maximum(greatest, load(scores + lane));
    }
    const Score top = greatest_lane(greatest);
    unsigned ties = 0;
    for (int lane = 0; lane < kBlock; lane += kLanes<Score>) {
      ties |= Lanes<V>::at_least(load(scores + lane), splat<V>(top)) << lane;
    }
    int first = lowest_bit(ties);
    for (ties &= ties - 1; ties; ties &= ties - 1) {
      if (indices[lowest_bit(ties)] < indices[first]) first = lowest_bit(ties);
    }
    return {top, indices[first], leaf * kBlock + first};
  }

  // Lowers the scores by their overlaps with a pick, of which 0 changes nothing. Returns the lanes
  // that are still candidates.
  template <class Kind>
  BOXNMS_INLINE unsigned lower(const Decay<Kind, Score>& decay, const Score* overlaps) {
    const V floor = splat<V>(decay.score_threshold);
    unsigned live = 0;
    for (int lane = 0; lane < kBlock; lane += kLanes<Score>) {
      const V lowered = decay.lowered(load(scores + lane), load(overlaps + lane));
      store(scores + lane, lowered > floor ? lowered : V{});
      live |= Lanes<V>::greater(lowered, floor) << lane;
    }
    return live;
  }
};

template <class Kind, class Real, class Score>
BOXNMS_INLINE void round_overlaps(const Decay<Kind, Score>& decay, const Real* overlaps,
                                  Score* rounded) {
  if (sizeof(Real) == 8 && sizeof(Score) == 8 && !decay.wide_overlaps) {
    // GCC 12 drops a conversion to float and back when it vectorises one. A volatile stops that.
    for (int lane = 0; lane < kBlock; ++lane) {
      const volatile float narrow = overlaps[lane];
      rounded[lane] = narrow;
    }
  } else {
    for (int lane = 0; lane < kBlock; ++lane) rounded[lane] = overlaps[lane];
  }
}

// Moves one label's picks to the front of `items` and leaves their final values in `scores`.
template <class Kind, class Score>
int64_t pick_all(const SoftJob& job, Item* items, int64_t count, Score* scores) {
  using Real = typename Kind::Real;
  const Decay<Kind, Score> decay(job);
  Buffer<Row<Kind>> rows(count);
  copy_rows<Kind>({job.boxes}, items, count, rows);
  Tree<Kind> tree({rows, job.geometry}, count);
  uint16_t* live = tree.live();
  Buffer<LeafScores<Score>> current(tree.leaf_count());
  current[tree.leaf_count() - 1] = {};
  for (uint32_t slot = 0; slot < count; ++slot) {
    const uint32_t index = index_of(items[tree.position(slot)]);
    current[slot / kBlock].scores[slot % kBlock] = scores[index];
    current[slot / kBlock].indices[slot % kBlock] = index;
  }
  const auto best_of = [&](uint32_t leaf) { return current[leaf].best(leaf); };

  // A heap of each leaf's best. Scores only fall, so a stale entry can wait until it is on top.
  Buffer<Pick<Score>> heap(tree.leaf_count());
  Pick<Score>* end = heap;
  for (int64_t leaf = 0; leaf < tree.leaf_count(); ++leaf) *end++ = best_of(leaf);
  std::make_heap(heap.data(), end);
  int64_t picked = 0;
  while (end != heap && picked < job.max_output) {
    std::pop_heap(heap.data(), end);
    const Pick<Score> top = *--end;
    const uint32_t home = top.slot / kBlock;
    Score& score_now = current[home].scores[top.slot % kBlock];
    if (score_now == top.score) {
      items[picked++] = top.index;
      scores[top.index] = std::exchange(score_now, 0);
      live[home] &= ~(1u << top.slot % kBlock);
      const BoxOf<Kind> box = tree.box(top.slot);
      tree.search(decay.reach, &box, 1, [&](uint32_t, uint32_t leaf) {
        Real overlaps[kBlock];
        const unsigned reached = tree.leaf(leaf).mask([&](const auto& others, int lane) {
          using V = Vector<Real>;
          const V threshold = splat<V>(decay.reach.threshold);
          const V iou =
              overlap<Kind, Metric::kIou>(broadcast(box), others, splat<V>(decay.reach.offset));
          store(overlaps + lane, iou > threshold ? iou : V{});
          return Lanes<V>::greater(iou, threshold);
        });
        if (!(reached & live[leaf])) return;
        Score rounded[kBlock];
        round_overlaps(decay, overlaps, rounded);
        live[leaf] = current[leaf].lower(decay, rounded);
      });
    }
    if (!live[home]) continue;
    *end++ = best_of(home);
    std::push_heap(heap.data(), end);
  }
  return picked;
}

template <class Kind, class Score>
int64_t run(const SoftJob& job, const AllocateKept& allocate, Threads threads) {
  Buffer<Score> scores(job.count);
  Buffer<Item> items(job.count);
  job.scores.visit([&](auto* typed) {
    for (int64_t i = 0; i < job.count; ++i) {
      scores[i] = static_cast<Score>(typed[job.scores.offset(i)]);
      items[i] = i;
    }
  });
  const Decay<Kind, Score> decay(job);
  int64_t count = keep_if(items, job.count, [&](Item i) { return decay.is_candidate(scores[i]); });
  count = solve_each_label({job.labels}, items, count, kMaxCandidates, threads,
                           [&](Item* own, int64_t size, Threads) {
                             return pick_all<Kind>(job, own, size, scores.data());
                           });

  // Within a label, picks come by falling score and then by index, so one sort merges the labels.
  Buffer<uint64_t> keys(count);
  for (int64_t i = 0; i < count; ++i) keys[i] = score_key(scores[items[i]]);
  if (count > 0) narrow_keys(keys, count, uint64_t{1} << 32, threads);
  for (int64_t i = 0; i < count; ++i) items[i] = make_item(keys[i], items[i]);
  sort_items(items, count, threads);
  count = std::min(count, job.max_output);
  const KeptOutput output = allocate(count);
  for (int64_t i = 0; i < count; ++i) {
    output.indices[i] = index_of(items[i]);
    static_cast<Score*>(output.scores)[i] = scores[index_of(items[i])];
  }
  return count;
}

}  // namespace

int64_t soft(const SoftJob& given_job, const AllocateKept& allocate, Threads threads) {
  SoftJob job = given_job;
  job.geometry = narrowest_geometry(job);
  return visit_kind(job.geometry, [&](auto any_kind) {
    return visit_result(any_kind, job.wide_scores, [&](auto kind, auto score) {
      return run<decltype(kind), decltype(score)>(job, allocate, threads);
    });
  });
}

}  // namespace boxnms::cpu::BOXNMS_ISA
