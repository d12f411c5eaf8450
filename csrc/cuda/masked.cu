// A few thousand boxes, or a given matrix: sort, build the bitmask on the whole GPU, resolve it.
// Bit b of mask[word * count + i] says that rank 32 * word + b would suppress the later rank i.
#include "cuda/paths.h"
#include "cuda/resolve.cuh"
#include "cuda/sort.cuh"

namespace boxnms::cuda {
namespace {

constexpr int kMaskThreads = 128;

struct ScoreKey {
  View scores;

  BOXNMS_DEVICE uint64_t operator()(int i) const {
    return load_score_key(scores, scores.offset(i));
  }
};

struct Ranking {
  ScoreKey key_of;
  KeyRange candidates;
  int count;
  const uint32_t* order;
  unsigned* mask;
};

// Both mask kernels have a block for each run of ranks (x) and word (y, strided). Of those above
// the diagonal nothing is computed, written or read.
dim3 mask_grid(int count) {
  return dim3(ceil_div(count, kMaskThreads), lesser(ceil_div(count, kWarp), int{kMaxGridYZ}));
}

template <class Kind>
__global__ void __launch_bounds__(kMaskThreads)
    mask_boxes(const GreedyJob job, const Criterion<Kind> criterion, const Ranking ranking) {
  static_assert(kMaxMasked / kWarp <= kMaxGridYZ, "One word a block.");
  struct Word {
    Member<Kind> of[kWarp];
  };
  Word& word = shared<Word>();
  const int first = blockIdx.y * kWarp, i = grid_thread();
  if (first >= static_cast<int>(blockIdx.x + 1) * kMaskThreads) return;
  if (thread() < kWarp && first + thread() < ranking.count) {
    word.of[thread()] = read_member<Kind>(job, 0, ranking.order[first + thread()]);
  }
  const Member<Kind> own = read_member<Kind>(job, 0, ranking.order[lesser(i, ranking.count - 1)]);
  __syncthreads();
  if (i < first || i >= ranking.count) return;
  unsigned bits = 0;
  for (int bit = 0; bit < lesser(i - first, kWarp); ++bit) {
    bits |= unsigned{conflicts(criterion, word.of[bit], own)} << bit;
  }
  ranking.mask[int64_t{blockIdx.y} * ranking.count + i] = bits;
}

__global__ void __launch_bounds__(kMaskThreads)
    mask_overlaps(const View overlaps, const double threshold, const Ranking ranking) {
  const int i = grid_thread();
  if (i >= ranking.count) return;
  const uint32_t column = ranking.order[i];
  for (int word = blockIdx.y; word * kWarp <= i; word += gridDim.y) {
    unsigned bits = 0;
    overlaps.visit([&](auto* typed) {
      using Real =
          std::conditional_t<std::is_same_v<decltype(typed), const double*>, double, float>;
      for (int bit = 0; bit < lesser(i - word * kWarp, kWarp); ++bit) {
        const Real overlap = typed[overlaps.offset(ranking.order[word * kWarp + bit], column)];
        bits |= unsigned{overlap > static_cast<Real>(threshold)} << bit;
      }
    });
    ranking.mask[int64_t{word} * ranking.count + i] = bits;
  }
}

// One block walks the ranks a window at a time. `kept_words` has a bit for each rank behind it.
__global__ void __launch_bounds__(kWindow, 1)
    resolve_mask(const Ranking ranking, unsigned* kept_words, const Results results) {
  struct WindowWords {
    unsigned of[kWindow / kWarp][kWindow];
  };
  WindowWords& words = shared<WindowWords>();  // Each thread uses its own column only.
  const int64_t slots = results.groups ? ranking.count : results.kept.slots;
  int64_t kept = 0;
  for (int first = 0; first < ranking.count && kept < slots; first += kWindow) {
    const int i = first + thread(), first_word = first / kWarp;
    const uint32_t index = i < ranking.count ? ranking.order[i] : 0;
    const bool is_candidate =
        i < ranking.count && ranking.candidates.contains(ranking.key_of(index));
    int suppressor = -1;
    unsigned diagonal = 0;
    if (is_candidate) {
      // No load depends on another, so they are all in flight together.
      const auto mask_word = [&](int word) {
        return ranking.mask[int64_t{word} * ranking.count + i];
      };
      for (int word = 0; word < warp(); ++word)
        words.of[word][thread()] = mask_word(first_word + word);
      diagonal = mask_word(first_word + warp());
      for (int end = first_word; end > 0; end -= kWindow / kWarp) {
        BOXNMS_UNROLL
        for (int back = 1; back <= kWindow / kWarp; ++back) {
          const unsigned hits = mask_word(end - back) & kept_words[end - back];
          if (hits) suppressor = (end - back) * kWarp + lowest_bit(hits);
        }
      }
    }
    const Verdict verdict = resolve(
        lesser(ranking.count - first, kWindow), slots - kept, is_candidate && suppressor < 0,
        diagonal, [&](int word, unsigned among) { return words.of[word][thread()] & among; });
    const unsigned kept_word = ballot(verdict.kept);
    if (lane() == 0 && i < ranking.count) kept_words[i / kWarp] = kept_word;
    if (results.groups) {
      if (verdict.suppressor >= 0) suppressor = first + verdict.suppressor;
      if (verdict.kept) suppressor = i;
      if (i < ranking.count) {
        results.groups[index] = suppressor < 0 ? -1 : int64_t{ranking.order[suppressor]};
      }
    } else {
      const int64_t slot = kept + verdict.kept_count.before;
      if (verdict.kept && slot < slots) results.kept.indices[slot] = index;
      kept += verdict.kept_count.total;
    }
    __syncthreads();
  }
  if (!results.groups && thread() == 0) results.kept.counts[0] = lesser(kept, slots);
}

template <class BuildMask>
void run(const View& scores, KeyRange candidates, int count, const Results& results,
         Context& context, BuildMask build_mask) {
  const int64_t words = ceil_div(count, kWarp);
  unsigned* mask = context.allocate<unsigned>(words * count);
  unsigned* kept_words = context.allocate<unsigned>(words);
  const ScoreKey key_of{scores};
  const uint32_t* order = Sorter(count, context).order_by(key_of, candidates.wide ? 64 : 32);
  const Ranking ranking{key_of, candidates, count, order, mask};
  build_mask(ranking);
  launch(resolve_mask, 1, kWindow, context.stream(), ranking, kept_words, results);
}

}  // namespace

void run_masked(const GreedyJob& job, const Results& results, Context& context) {
  run(job.scores.first, job.candidates, job.anchors, results, context, [&](const Ranking& ranking) {
    visit_kind(job.geometry, [&](auto kind) {
      using Kind = decltype(kind);
      launch(mask_boxes<Kind>, mask_grid(ranking.count), kMaskThreads, context.stream(), job,
             Criterion<Kind>(job.geometry, job.iou_threshold), ranking);
    });
  });
}

void run_masked(const OverlapsJob& job, const Results& results, Context& context) {
  run(job.scores, job.candidates, job.count, results, context, [&](const Ranking& ranking) {
    launch(mask_overlaps, mask_grid(ranking.count), kMaskThreads, context.stream(), job.overlaps,
           job.threshold, ranking);
  });
}

}  // namespace boxnms::cuda
