// Soft-NMS. Each pick depends on the scores that the last one left, and products must be taken in
// pick order, so picks are serial. One warp makes them, in time that follows a pick's neighbours:
// it searches the tree for those, and keeps the best live box of each node.
#include "cuda/paths.h"
#include "cuda/tree.cuh"
#include "geometry/decay.h"

namespace boxnms::cuda {
namespace {

constexpr int kThreads = 256;

BOXNMS_DEVICE bool is_lane_of(uint32_t child) { return child % kWarp == threadIdx.x % kWarp; }

// A score of 0 is no box: live ones are above a threshold that is not negative.
template <class Score>
struct Pick {
  Score score;
  uint32_t index;
  uint32_t slot;
};

template <class Score>
BOXNMS_DEVICE Pick<Score> warp_best(const Pick<Score>& own) {
  return warp_reduce(own, [](const Pick<Score>& a, const Pick<Score>& b) {
    const bool first = a.score != b.score   ? a.score > b.score
                       : a.index != b.index ? a.index < b.index
                                            : a.slot < b.slot;
    return first ? a : b;
  });
}

template <class Kind, class Score>
struct State {
  Tree<Kind> tree;  // A member's rank is its index.
  Decay<Kind, Score> decay;
  Score* scores;      // For each slot; only that slot's lane touches it.
  Pick<Score>* best;  // For each node; only lane `node % 32` of its level touches it.

  BOXNMS_DEVICE Pick<Score> best_of_leaf(uint32_t leaf) const {
    const uint32_t slot = leaf * kWarp + lane();
    return warp_best<Score>({scores[slot], tree.members[slot].rank, slot});
  }

  // The best of the 32 nodes from `first` on, in a level that ends at `end`.
  BOXNMS_DEVICE Pick<Score> best_of_nodes(uint32_t first, uint32_t end) const {
    return warp_best(first + lane() < end ? best[first + lane()] : Pick<Score>{});
  }

  // Brings a leaf and its ancestors up to date, and returns the best box of all.
  BOXNMS_DEVICE Pick<Score> refresh(uint32_t node) const {
    Pick<Score> pick = best_of_leaf(node);
    tree.levels.climb(0, [&](int level, uint32_t start, uint32_t end) {
      if (is_lane_of(node)) best[start + node] = pick;
      node /= kWarp;
      if (level < tree.levels.top) pick = best_of_nodes(start + node * kWarp, end);
      return true;
    });
    return pick;
  }
};

// A thread a slot.
template <class Kind, class Score>
__global__ void __launch_bounds__(kThreads, kMinBlocks)
    load_scores(const State<Kind, Score> state, const View scores, const uint32_t count) {
  const uint32_t slot = grid_thread(), leaf = slot / kWarp;
  if (leaf >= state.tree.levels.start[1]) return;
  const Score score = scores.load<Score>(scores.offset(state.tree.members[slot].rank));
  state.scores[slot] = slot < count && state.decay.is_candidate(score) ? score : 0;
  const Pick<Score> pick = state.best_of_leaf(leaf);
  if (lane() == 0) state.best[leaf] = pick;
}

// One warp.
template <class Kind, class Score>
__global__ void __launch_bounds__(kWarp, 1)
    pick_all(const State<Kind, Score> state, const int64_t max_output, const KeptOutput output,
             int64_t* count) {
  const Tree<Kind>& tree = state.tree;
  uint32_t below = 0;
  tree.levels.climb(1, [&](int, uint32_t start, uint32_t end) {
    for (uint32_t node = 0; start + node < end; ++node) {
      const Pick<Score> pick = state.best_of_nodes(below + node * kWarp, start);
      if (is_lane_of(node)) state.best[start + node] = pick;
    }
    below = start;
    return true;
  });
  int64_t picked = 0;
  for (Pick<Score> next = state.refresh(0); next.score > 0 && picked < max_output; ++picked) {
    const Pick<Score> pick = next;
    if (is_lane_of(pick.slot)) {
      output.indices[picked] = pick.index;
      static_cast<Score*>(output.scores)[picked] = pick.score;
      state.scores[pick.slot] = 0;
    }
    const Member<Kind> own = tree.members[pick.slot];
    const Criterion<Kind>& reach = state.decay.reach;
    typename Tree<Kind>::Query query{own, group_of(0, own.label), ~0u};
    tree.search(reach, tree.candidates, query, [&](uint32_t slot, bool) {
      const Member<Kind> other = tree.members[slot];
      const Score score = state.scores[slot];
      bool lowered = false;
      if (score > 0 && other.label == own.label) {
        note_pair_test();
        const auto iou = overlap<Kind, Metric::kIou>(own.box, other.box, reach.offset);
        lowered = iou > reach.threshold;
        if (lowered) {
          const Score now = state.decay.lowered(score, iou);
          state.scores[slot] = state.decay.is_candidate(now) ? now : 0;
        }
      }
      if (ballot(lowered) && slot / kWarp != pick.slot / kWarp) state.refresh(slot / kWarp);
      return false;
    });
    next = state.refresh(pick.slot / kWarp);
  }
  if (lane() == 0) *count = picked;
}

template <class Kind, class Score>
void run(const SoftJob& job, const KeptOutput& output, int64_t* count, Context& context) {
  GreedyJob boxes{};  // All of them, in index order.
  boxes.images = boxes.classes = 1;
  boxes.anchors = job.count;
  boxes.boxes.first = job.boxes;
  boxes.scores.first = job.scores;
  boxes.labels.first = job.labels;
  boxes.geometry = job.geometry;
  boxes.candidates = candidate_keys(job.scores, std::nullopt);
  const uint32_t size = job.count;
  Sorter sorter(size, context);
  const Tree<Kind> tree = build_tree<Kind>({boxes, size, size, nullptr}, sorter, context);
  const int64_t slots = int64_t{tree.levels.start[1]} * kWarp;
  const State<Kind, Score> state{tree, Decay<Kind, Score>(job), context.allocate<Score>(slots),
                                 context.allocate<Pick<Score>>(tree.levels.node_count())};
  launch(load_scores<Kind, Score>, ceil_div<int64_t>(slots, kThreads), kThreads, context.stream(),
         state, job.scores, size);
  launch(pick_all<Kind, Score>, 1, kWarp, context.stream(), state, job.max_output, output, count);
}

}  // namespace

void run_soft(const SoftJob& job, const KeptOutput& output, int64_t* count, Context& context) {
  visit_kind(job.geometry, [&](auto any_kind) {
    visit_result(any_kind, job.wide_scores, [&](auto kind, auto score) {
      run<decltype(kind), decltype(score)>(job, output, count, context);
    });
  });
}

}  // namespace boxnms::cuda
