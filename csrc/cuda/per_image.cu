// Capped and batched jobs, in at most three launches and with no word to the host: the whole GPU
// filters the scores, then one block an image draws, sorts and resolves windows until its cap.
#include "core/detections.h"
#include "cuda/paths.h"
#include "cuda/queue.cuh"
#include "cuda/resolve.cuh"

namespace boxnms::cuda {
namespace {

constexpr int kFilterThreads = 256;
constexpr int kScoresPerThread = 8;

// Each array has one stretch an image.
struct Scratch {
  Item* items;       // [entries]
  uint32_t* counts;  // [1]; null if the block filters by itself
  Item* pool;        // [pool_size]
  uint32_t* kept;    // [kept_size]
  uint32_t* seen;    // [classes]; null without max_per_class
  uint32_t pool_size;
  uint32_t kept_size;
};

// Reads a thread's scores, all at once and in the order in which they lie in memory. Returns a bit
// for each that is a candidate.
BOXNMS_DEVICE unsigned read_scores(const GreedyJob& job, const View& scores, Item* items) {
  const uint32_t classes = job.classes, total = job.anchors * classes;
  const bool transposed = scores.strides[0] < scores.strides[1];
  const uint32_t length = transposed ? job.anchors : classes;
  const uint32_t first = blockIdx.x * (kFilterThreads * kScoresPerThread) + thread();
  uint32_t indices[kScoresPerThread];
  int64_t offsets[kScoresPerThread];
  BOXNMS_UNROLL
  for (int k = 0; k < kScoresPerThread; ++k) {
    const uint32_t at = lesser(first + k * kFilterThreads, total - 1);
    const uint32_t anchor = transposed ? at % length : at / length;
    const uint32_t label = transposed ? at / length : at % length;
    indices[k] = anchor * classes + label;
    offsets[k] = scores.offset(anchor, label);
  }
  uint64_t keys[kScoresPerThread];
  scores.visit([&](auto* typed) {
    BOXNMS_UNROLL
    for (int k = 0; k < kScoresPerThread; ++k) keys[k] = score_key(typed[offsets[k]]);
  });
  unsigned passing = 0;
  BOXNMS_UNROLL
  for (int k = 0; k < kScoresPerThread; ++k) {
    items[k] = make_item(keys[k], indices[k]);
    const bool passes = first + k * kFilterThreads < total && job.candidates.contains(keys[k]) &&
                        is_allowed(job, indices[k] % classes);
    passing |= unsigned{passes} << k;
  }
  return passing;
}

// Blocks cover an image's entries along x, and stride over images along y. A block claims room for
// all its candidates with one atomic, since every block of the image wants the same counter.
__global__ void __launch_bounds__(kFilterThreads, kMinBlocks)
    filter(const GreedyJob job, const Scratch scratch) {
  struct Claim {
    uint32_t first;
  };
  Claim& claim = shared<Claim>();
  for (int64_t image = blockIdx.y; image < job.images; image += gridDim.y) {
    const View scores = job.scores.at(image);
    Item items[kScoresPerThread] = {};
    unsigned passing = 0;
    if (!job.best_class_only) {
      passing = read_scores(job, scores, items);
    } else if (grid_thread() < job.anchors) {
      const Entry entry = read_entry(job, scores, grid_thread());
      items[0] = make_item(entry.key, entry.index);
      passing = entry.is_candidate;
    }
    const Sums sums = block_sums(__popc(passing));
    if (sums.total == 0) continue;
    if (thread() == 0) claim.first = atomicAdd(scratch.counts + image, sums.total);
    __syncthreads();
    Item* to = scratch.items + image * entry_count(job) + claim.first + sums.before;
    BOXNMS_UNROLL
    for (int k = 0; k < kScoresPerThread; ++k) {
      if (passing >> k & 1) *to++ = items[k];
    }
  }
}

// One image's selection. Every thread of the block holds the same counts and makes the same calls.
template <class Kind>
class Selection {
 public:
  static constexpr int kThreads = kWindowOf<Kind>;

  BOXNMS_DEVICE Selection(const GreedyJob& job, const Criterion<Kind>& criterion,
                          const Scratch& scratch, const PaddedOutput& output, int64_t image)
      : job_(job),
        criterion_(criterion),
        output_(output),
        image_(image),
        kept_(scratch.kept + image * scratch.kept_size),
        seen_(scratch.seen ? scratch.seen + image * job.classes : nullptr) {}

  // Windows come from a pool of the best candidates, so that drawing one does not read them all.
  BOXNMS_DEVICE void run(const Item* items, uint32_t count, Item* pool, uint32_t pool_size) {
    const View scores = job_.scores.at(image_);
    for (int c = thread(); seen_ && c < job_.classes; c += kThreads) seen_[c] = 0;
    Queue<kThreads> all(items, count);
    for (uint32_t allowed = lesser<int64_t>(count, job_.max_candidates); allowed && !is_full();) {
      const uint32_t most = lesser(allowed, pool_size);
      uint32_t size = all.take(job_, scores, most == allowed ? most : most / 2, most, pool);
      allowed -= size;
      if (kept_count_ > 0) size = thin(pool, size);
      const uint32_t thinned = kept_count_;
      for (Queue<kThreads> near(pool, size); !near.empty() && !is_full();) {
        const int window =
            near.take(job_, scores, kThreads * 3 / 4, kThreads, shared<Window>().items);
        solve_window(scores, window, thinned);
      }
    }
    const int64_t filled = lesser<int64_t>(output_count_, job_.max_output);
    if (thread() == 0) output_.counts[image_] = filled;
    for (int64_t slot = filled + thread(); slot < output_.slots; slot += kThreads) {
      write_slot(job_, output_, image_, slot, -1);
    }
  }

 private:
  struct Window {
    Item items[kThreads];
    uint32_t kept_classes[kThreads];
  };

  BOXNMS_DEVICE bool is_full() const { return output_count_ >= job_.max_output; }
  BOXNMS_DEVICE uint32_t class_of(uint32_t index) const {
    return index % static_cast<uint32_t>(job_.classes);
  }

  // Whether a candidate still matters after the kept boxes from number `first` on.
  BOXNMS_DEVICE bool survives(bool alive, uint32_t index, const Member<Kind>& own, uint32_t first) {
    // A full class can neither add to the result nor suppress another class.
    if (alive && seen_ && job_.label_by_class) alive = seen_[class_of(index)] < job_.max_per_class;
    Member<Kind>* members = shared<StagedMembers<Kind>>().of;
    for (; first < kept_count_; first += kThreads) {
      const int count = lesser<uint32_t>(kept_count_ - first, kThreads);
      if (thread() < count)
        members[thread()] = read_member<Kind>(job_, image_, kept_[first + thread()]);
      __syncthreads();
      for (int k = 0; k < count && alive; ++k) alive = !conflicts(criterion_, members[k], own);
      __syncthreads();
    }
    return alive;
  }

  // Drops from the pool what the kept boxes suppress. It is compacted in place: a survivor lands
  // among items that were read before the barriers in survives().
  BOXNMS_DEVICE uint32_t thin(Item* pool, uint32_t size) {
    return build_list(pool, [&](auto append) {
      for (uint32_t first = 0; first < size; first += kThreads) {
        const bool present = first + thread() < size;
        const Item item = present ? pool[first + thread()] : 0;
        const uint32_t index = index_of(item);
        if (survives(present, index, read_member<Kind>(job_, image_, index), 0)) append(item);
      }
    });
  }

  BOXNMS_DEVICE void solve_window(const View& scores, int count, uint32_t thinned) {
    Window& window = shared<Window>();
    const bool present = thread() < count;
    uint64_t key = present ? key_of(job_, scores, window.items[thread()]) : ~uint64_t{0};
    uint32_t index = present ? index_of(window.items[thread()]) : ~0u;
    block_sort<kThreads>(key, index, count);
    const Member<Kind> own = read_member<Kind>(job_, image_, present ? index : 0);
    const uint32_t enough = seen_ ? count : job_.max_output - output_count_;
    const Verdict verdict =
        resolve_members(criterion_, count, enough, survives(present, index, own, thinned), own);
    if (verdict.kept) kept_[kept_count_ + verdict.kept_count.before] = index;
    kept_count_ += verdict.kept_count.total;

    bool is_output = verdict.kept;
    Sums place = verdict.kept_count;
    if (seen_) {
      const uint32_t own_class = class_of(index);
      if (verdict.kept) window.kept_classes[place.before] = own_class;
      __syncthreads();
      if (verdict.kept) {
        uint32_t earlier = seen_[own_class];
        for (uint32_t k = 0; k < place.before; ++k) earlier += window.kept_classes[k] == own_class;
        is_output = earlier < job_.max_per_class;
      }
      place = block_sums(is_output);
      if (verdict.kept) atomicAdd(seen_ + own_class, 1u);
    }
    const uint32_t slot = output_count_ + place.before;
    if (is_output && slot < job_.max_output) write_slot(job_, output_, image_, slot, index);
    output_count_ += place.total;
  }

  const GreedyJob& job_;
  const Criterion<Kind>& criterion_;
  const PaddedOutput& output_;
  const int64_t image_;
  uint32_t* const kept_;  // Indices, with those that max_per_class hides.
  uint32_t* const seen_;  // Kept boxes of each class.
  uint32_t kept_count_ = 0;
  uint32_t output_count_ = 0;
};

template <class Kind>
__global__ void __launch_bounds__(kWindowOf<Kind>, 1)
    select_images(const GreedyJob job, const Criterion<Kind> criterion, const Scratch scratch,
                  const PaddedOutput output) {
  const uint32_t entries = entry_count(job);
  for (int64_t image = blockIdx.x; image < job.images; image += gridDim.x) {
    Item* items = scratch.items + image * entries;
    const uint32_t count =
        scratch.counts ? scratch.counts[image] : build_list(items, [&](auto append) {
          const View scores = job.scores.at(image);
          for (uint32_t e = thread(); e < entries; e += kWindowOf<Kind>) {
            const Entry entry = read_entry(job, scores, e);
            if (entry.is_candidate) append(make_item(entry.key, entry.index));
          }
        });
    Selection<Kind>(job, criterion, scratch, output, image)
        .run(items, count, scratch.pool + image * scratch.pool_size, scratch.pool_size);
  }
}

}  // namespace

void run_per_image(const GreedyJob& job, const PaddedOutput& output, Context& context) {
  const int64_t entries = entry_count(job), images = job.images;
  const bool caps_classes = job.max_per_class < job.anchors * job.classes;
  Scratch scratch{};
  scratch.pool_size = lesser(entries, greater<int64_t>(kMinPool, entries / 64));
  scratch.kept_size = caps_classes ? entries : lesser(entries, job.max_output + kWindow);
  scratch.items = context.allocate<Item>(images * entries);
  scratch.pool = context.allocate<Item>(images * scratch.pool_size);
  scratch.kept = context.allocate<uint32_t>(images * scratch.kept_size);
  if (caps_classes) scratch.seen = context.allocate<uint32_t>(images * job.classes);
  // A dense head always has its own filter, so that its launches do not depend on its classes.
  if (job.anchors > kMaxSelfFiltered || output.labels) {
    scratch.counts = context.allocate<uint32_t>(images);
    zero(scratch.counts, images * sizeof(uint32_t), context.stream());
    const int64_t per_block = kFilterThreads * (job.best_class_only ? 1 : kScoresPerThread);
    launch(filter, dim3(ceil_div(entries, per_block), lesser(images, kMaxGridYZ)), kFilterThreads,
           context.stream(), job, scratch);
  }
  visit_kind(job.geometry, [&](auto kind) {
    using Kind = decltype(kind);
    launch(select_images<Kind>, lesser<int64_t>(images, 1 << 20), kWindowOf<Kind>, context.stream(),
           job, Criterion<Kind>(job.geometry, job.iou_threshold), scratch, output);
  });
}

}  // namespace boxnms::cuda
