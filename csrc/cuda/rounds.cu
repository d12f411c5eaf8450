// Many boxes, few limits. A round keeps every undecided box that has no better undecided neighbour,
// then removes the neighbours of those. Real scenes end within six rounds. What a fixed number of
// rounds leaves, such as a long chain, one block finishes in rank order.
#include "core/detections.h"
#include "cuda/paths.h"
#include "cuda/resolve.cuh"
#include "cuda/tree.cuh"

namespace boxnms::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kFewRounds = 4;
constexpr int kManyRounds = 12;

struct ScoreKey {
  Ranked unsorted;

  BOXNMS_DEVICE uint64_t operator()(uint32_t i) const { return unsorted.entry(i).key; }
};

struct ImageKey {
  const uint32_t* order;
  uint32_t entries;

  BOXNMS_DEVICE uint64_t operator()(uint32_t i) const { return order[i] / entries; }
};

__global__ void __launch_bounds__(kThreads, kMinBlocks)
    compose(const uint32_t* first, uint32_t* second, const uint32_t count) {
  if (grid_thread() < count) second[grid_thread()] = first[second[grid_thread()]];
}

// Bitmaps with a bit for each rank, and a spare word at the end.
struct ByRank {
  uint32_t words;
  unsigned* kept;
  unsigned* pending;      // Undecided after the last round.
  uint32_t* kept_before;  // For each word.

  BOXNMS_DEVICE uint32_t kept_below(uint32_t rank) const {
    return kept_before[rank / kWarp] + __popc(kept[rank / kWarp] & bits_below(rank % kWarp));
  }
};

template <class Kind>
struct State {
  Tree<Kind> tree;  // Its candidates are the undecided boxes.
  Criterion<Kind> criterion;
  uint32_t entries;
  BoxSet kept;
  ByRank by_rank;

  // The rank of a better box in `set` that conflicts with `own`, or else own.rank.
  // Gives the best such rank if `best`. A whole warp calls it.
  BOXNMS_DEVICE uint32_t find_better(const BoxSet& set, const Member<Kind>& own, bool best) const {
    const uint32_t image = own.rank / entries, first_rank = image * entries;
    typename Tree<Kind>::Query query{own, group_of(image, own.label), own.rank};
    tree.search(criterion, set, query, [&](uint32_t slot, bool in_set) {
      const Member<Kind> other = tree.members[slot];
      const bool hit = in_set && other.rank >= first_rank && other.rank < query.rank_limit &&
                       conflicts(criterion, other, own);
      const unsigned hits = ballot(hit);
      if (!hits) return false;
      query.rank_limit = best ? warp_reduce(hit ? other.rank : ~0u,
                                            [](uint32_t a, uint32_t b) { return lesser(a, b); })
                              : __shfl_sync(kAllLanes, other.rank, lowest_bit(hits));
      return !best;
    });
    return query.rank_limit;
  }

  BOXNMS_DEVICE void keep(uint32_t slot, uint32_t rank) const {
    kept.insert(tree.levels, slot);
    atomicOr(by_rank.kept + rank / kWarp, 1u << rank % kWarp);
  }
};

enum class Step { kKeep, kRemove, kRemoveLast };

// Half a round. A warp takes the undecided boxes among `span` slots, one after another. kKeep
// searches the undecided set and adds to the kept one; kRemove does the reverse.
template <class Kind>
__global__ void __launch_bounds__(kThreads, kMinBlocks)
    run_step(const State<Kind> state, const Step step, const int span) {
  const BoxSet undecided = state.tree.candidates;
  BoxSet rivals = state.kept;
  if (step == Step::kKeep) rivals = undecided;
  const uint32_t first = grid_thread() / kWarp * span, leaf = first / kWarp;
  if (leaf >= state.tree.levels.start[1]) return;
  unsigned word = 0;
  if (lane() == 0) {  // Other warps may be erasing their own bits of this word.
    word = step == Step::kKeep ? undecided.words[leaf] : atomicOr(undecided.words + leaf, 0u);
  }
  word = __shfl_sync(kAllLanes, word, 0) >> first % kWarp & kAllLanes >> (kWarp - span);
  for (; word; word &= word - 1) {
    const uint32_t slot = first + lowest_bit(word);
    const Member<Kind> own = state.tree.members[slot];
    const bool just_kept = step != Step::kKeep && state.kept.words[leaf] >> slot % kWarp & 1;
    const bool has_better = !just_kept && state.find_better(rivals, own, false) < own.rank;
    if (lane() > 0) continue;
    if (step == Step::kKeep) {
      if (!has_better) state.keep(slot, own.rank);
    } else if (just_kept || has_better) {
      undecided.erase(state.tree.levels, slot);
    } else if (step == Step::kRemoveLast) {
      atomicOr(state.by_rank.pending + own.rank / kWarp, 1u << own.rank % kWarp);
    }
  }
}

// A block calls use(word, bits set in earlier words) for each word, and gets the total.
template <class Use>
BOXNMS_DEVICE uint32_t count_bits(const unsigned* bitmap, uint32_t words, Use use) {
  constexpr uint32_t kRun = 8;
  uint32_t total = 0;
  for (uint32_t first = 0; first < words; first += kRun * blockDim.x) {
    const uint32_t begin = first + kRun * thread(), end = lesser(begin + kRun, words);
    uint32_t own = 0;
    for (uint32_t word = begin; word < end; ++word) own += __popc(bitmap[word]);
    const Sums sums = block_sums(own);
    own = total + sums.before;
    for (uint32_t word = begin; word < end; own += __popc(bitmap[word++])) use(word, own);
    total += sums.total;
  }
  return total;
}

// One block. Decides the pending boxes a window at a time, then counts the kept ones.
template <class Kind>
__global__ void __launch_bounds__(kWindowOf<Kind>, 1)
    finish(const State<Kind> state, uint32_t* pending_slots) {
  const ByRank& by_rank = state.by_rank;
  const uint32_t count =
      count_bits(by_rank.pending, by_rank.words, [&](uint32_t word, uint32_t at) {
        for (unsigned bits = by_rank.pending[word]; bits; bits &= bits - 1) {
          pending_slots[at++] = state.tree.slots[word * kWarp + lowest_bit(bits)];
        }
      });
  __syncthreads();
  for (uint32_t first = 0; first < count; first += kWindowOf<Kind>) {
    const int size = lesser<uint32_t>(count - first, kWindowOf<Kind>);
    bool alive = thread() < size;
    // The last round has tested the first window against all that is kept.
    for (int k = 0; first > 0 && k < kWarp && warp() * kWarp + k < size; ++k) {
      const Member<Kind> box = state.tree.members[pending_slots[first + warp() * kWarp + k]];
      if (state.find_better(state.kept, box, false) < box.rank && lane() == k) alive = false;
    }
    const uint32_t slot = pending_slots[first + lesser(thread(), size - 1)];
    const Member<Kind> own = state.tree.members[slot];
    if (resolve_members(state.criterion, size, size, alive, own,
                        own.rank - own.rank % state.entries)
            .kept) {
      state.keep(slot, own.rank);
    }
    __syncthreads();
  }
  count_bits(by_rank.kept, by_rank.words,
             [&](uint32_t word, uint32_t before) { by_rank.kept_before[word] = before; });
}

// Strides over ranks to write kept boxes, then over slots to write padding.
__global__ void __launch_bounds__(kThreads, kMinBlocks)
    write_kept(const Ranked ranked, const ByRank by_rank, const PaddedOutput output) {
  const GreedyJob& job = ranked.job;
  const int64_t stride = int64_t{gridDim.x} * kThreads;
  for (int64_t at = grid_thread(); at < ranked.count; at += stride) {
    const uint32_t rank = at;
    if (!(by_rank.kept[rank / kWarp] >> rank % kWarp & 1)) continue;
    const int64_t slot = by_rank.kept_below(rank) - by_rank.kept_below(ranked.first_rank(rank));
    if (slot < job.max_output) {
      write_slot(job, output, ranked.image_of(rank), slot, ranked.entry(rank).index);
    }
  }
  for (int64_t at = grid_thread(); at < job.images * output.slots; at += stride) {
    const int64_t image = at / output.slots, slot = at % output.slots;
    const uint32_t first = image * ranked.entries;
    const int64_t count = lesser<int64_t>(
        by_rank.kept_below(first + ranked.entries) - by_rank.kept_below(first), job.max_output);
    if (slot == 0) output.counts[image] = count;
    if (slot >= count) write_slot(job, output, image, slot, -1);
  }
}

// A warp a slot.
template <class Kind>
__global__ void __launch_bounds__(kThreads, kMinBlocks)
    write_groups(const Ranked ranked, const State<Kind> state, int64_t* groups) {
  const int64_t slot = grid_thread() / kWarp;
  if (slot >= ranked.count) return;
  const Member<Kind> own = state.tree.members[slot];
  const Entry entry = ranked.entry(own.rank);
  int64_t group = -1;
  if (entry.is_candidate) group = ranked.order[state.find_better(state.kept, own, true)];
  if (lane() == 0) groups[entry.index] = group;
}

Ranked rank_all(const GreedyJob& job, Sorter& sorter, Context& context) {
  const uint32_t entries = entry_count(job), count = job.images * entries;
  Ranked ranked{job, entries, count, nullptr};
  // An anchor with no number among its scores has a key of all ones, which both widths put last.
  ranked.order = sorter.order_by(ScoreKey{ranked}, job.candidates.wide ? 64 : 32);
  if (job.images > 1) {
    uint32_t* by_image = sorter.order_by(ImageKey{ranked.order, entries}, 32);
    launch(compose, ceil_div<uint32_t>(count, kThreads), kThreads, context.stream(), ranked.order,
           by_image, count);
    ranked.order = by_image;
  }
  return ranked;
}

template <class Kind>
void run(const Ranked& ranked, Sorter& sorter, const Results& results, Context& context) {
  const Stream stream = context.stream();
  const Tree<Kind> tree = build_tree<Kind>(ranked, sorter, context);
  const uint32_t nodes = tree.levels.node_count(), words = ranked.count / kWarp + 1;
  unsigned* bitmaps = context.allocate<unsigned>(nodes + 2 * words);
  zero(bitmaps, (nodes + 2 * words) * sizeof(unsigned), stream);
  const State<Kind> state{
      tree,
      {ranked.job.geometry, ranked.job.iou_threshold},
      ranked.entries,
      {bitmaps},
      {words, bitmaps + nodes, bitmaps + nodes + words, context.allocate<uint32_t>(words)}};

  // Enough warps to fill a GPU, and few enough that a round with nothing to do is short.
  int span = 1;
  while (span < kWarp && ranked.count / span > kMaxLaunchBound) span *= 2;
  const int64_t blocks =
      ceil_div<int64_t>(int64_t{tree.levels.start[1]} * kWarp / span * kWarp, kThreads);
  for (int left = ranked.entries <= kMaxLaunchBound ? kFewRounds : kManyRounds; left > 0; --left) {
    launch(run_step<Kind>, blocks, kThreads, stream, state, Step::kKeep, span);
    launch(run_step<Kind>, blocks, kThreads, stream, state,
           left == 1 ? Step::kRemoveLast : Step::kRemove, span);
  }
  launch(finish<Kind>, 1, kWindowOf<Kind>, stream, state, context.allocate<uint32_t>(ranked.count));
  if (results.groups) {
    launch(write_groups<Kind>, ceil_div<uint32_t>(ranked.count, kThreads / kWarp), kThreads, stream,
           ranked, state, results.groups);
  } else {
    launch(write_kept, ceil_div<uint32_t>(ranked.count, kThreads), kThreads, stream, ranked,
           state.by_rank, results.kept);
  }
}

}  // namespace

void run_rounds(const GreedyJob& job, const Results& results, Context& context) {
  Sorter sorter(job.images * entry_count(job), context);
  const Ranked ranked = rank_all(job, sorter, context);
  visit_kind(job.geometry,
             [&](auto kind) { run<decltype(kind)>(ranked, sorter, results, context); });
}

}  // namespace boxnms::cuda
