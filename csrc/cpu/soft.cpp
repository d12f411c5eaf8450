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

// Moves one label's picks to the front of `items` and leaves their final values in `scores`.
template <class Kind, class Score>
int64_t pick_all(const SoftJob& job, Item* items, int64_t count, Score* scores) {
  using Real = typename Kind::Real;
  const Decay<Kind, Score> decay(job);
  Buffer<Row<Kind>> rows(count);
  copy_rows<Kind>({job.boxes}, items, count, rows);
  Tree<Kind> tree({rows, job.geometry}, count);
  uint16_t* live = tree.live();
  Buffer<Pick<Score>> current(count);
  for (uint32_t slot = 0; slot < count; ++slot) {
    const uint32_t index = index_of(items[tree.position(slot)]);
    current[slot] = {scores[index], index, slot};
  }
  const auto best_of = [&](int64_t leaf) {
    Pick<Score> best{};  // Any live score is above 0.
    for (unsigned lanes = live[leaf]; lanes; lanes &= lanes - 1) {
      best = std::max(best, current[leaf * kBlock + lowest_bit(lanes)]);
    }
    return best;
  };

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
    if (current[top.slot].score == top.score) {
      items[picked++] = top.index;
      scores[top.index] = top.score;
      live[home] &= ~(1u << top.slot % kBlock);
      const BoxOf<Kind> box = tree.box(top.slot);
      tree.search(decay.reach, &box, 1, [&](uint32_t, uint32_t leaf) {
        Real overlaps[kBlock];
        unsigned lanes = live[leaf] & tree.leaf(leaf).mask([&](const auto& others, int lane) {
          using V = Vector<Real>;
          const V iou =
              overlap<Kind, Metric::kIou>(broadcast(box), others, splat<V>(decay.reach.offset));
          store(overlaps + lane, iou);
          return Lanes<V>::greater(iou, splat<V>(decay.reach.threshold));
        });
        for (; lanes; lanes &= lanes - 1) {
          const int lane = lowest_bit(lanes);
          Score& score = current[leaf * kBlock + lane].score;
          score = decay.lowered(score, overlaps[lane]);
          live[leaf] &= ~(!decay.is_candidate(score) << lane);
        }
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
