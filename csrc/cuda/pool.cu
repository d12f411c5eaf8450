// Fills a Pool: the one launch that reads all of a head's scores.
#include "cuda/pool.cuh"

namespace boxnms::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kScoresInFlight = 8;

// Walks over an image's scores in the order in which they lie in memory, in equal steps, with no
// division on the way. A line is an anchor's scores, or a class's if the head is transposed.
class ScoreWalk {
 public:
  BOXNMS_DEVICE ScoreWalk(const Image& image, uint32_t start, uint32_t step)
      : classes_(image.classes),
        is_transposed_(image.scores.strides[0] < image.scores.strides[1]),
        line_length_(is_transposed_ ? image.job.anchors : classes_) {
    const int64_t line_stride = greater(image.scores.strides[0], image.scores.strides[1]);
    const int64_t place_stride = lesser(image.scores.strides[0], image.scores.strides[1]);
    place_ = start % line_length_;
    offset_ = start / line_length_ * line_stride + place_ * place_stride;
    place_step_ = step % line_length_;
    offset_step_ = step / line_length_ * line_stride + place_step_ * place_stride;
    offset_wrap_ = line_stride - line_length_ * place_stride;
  }

  // Returns the offset of a score, and moves on.
  BOXNMS_DEVICE int64_t next() {
    const int64_t offset = offset_;
    place_ += place_step_;
    offset_ += offset_step_;
    if (place_ >= line_length_) {
      place_ -= line_length_;
      offset_ += offset_wrap_;
    }
    return offset;
  }

  // The candidate index of the score that is so many from the first.
  BOXNMS_DEVICE uint32_t index_at(uint32_t position) const {
    if (!is_transposed_) return position;
    return position % line_length_ * classes_ + position / line_length_;
  }

 private:
  const uint32_t classes_;
  const bool is_transposed_;
  const uint32_t line_length_;
  uint32_t place_;
  uint32_t place_step_;
  int64_t offset_;
  int64_t offset_step_;
  int64_t offset_wrap_;
};

// Both functions return the segment's length.
BOXNMS_DEVICE uint32_t add_passing_scores(const Image& image, const Pool& pool, uint32_t segment) {
  const uint32_t total = entry_count(image.job);
  const uint32_t step = pool.segments * kWarp;
  ScoreWalk walk(image, segment * kWarp + lane(), step);
  uint32_t length = 0;
  for (uint32_t first = segment * kWarp; first < total; first += kScoresInFlight * step) {
    const auto position = [&](int k) { return first + k * step + lane(); };
    int64_t offsets[kScoresInFlight];
    BOXNMS_UNROLL
    for (int k = 0; k < kScoresInFlight; ++k) {
      const int64_t offset = walk.next();
      offsets[k] = position(k) < total ? offset : 0;
    }
    uint64_t keys[kScoresInFlight];
    image.scores.visit([&](auto* typed) {
      BOXNMS_UNROLL
      for (int k = 0; k < kScoresInFlight; ++k) keys[k] = score_key(typed[offsets[k]]);
    });
    BOXNMS_UNROLL
    for (int k = 0; k < kScoresInFlight; ++k) {
      const bool passes = position(k) < total && image.job.candidates.contains(keys[k]);
      if (!ballot(passes)) continue;
      const uint32_t index = walk.index_at(position(k));
      const bool is_candidate = passes && image.is_allowed(image.class_of(index));
      length = pool.append(segment, length, is_candidate, make_item(keys[k], index));
    }
  }
  return length;
}

BOXNMS_DEVICE uint32_t add_best_classes(const Image& image, const Pool& pool, uint32_t segment) {
  const uint32_t anchors = image.job.anchors;
  uint32_t length = 0;
  for (uint32_t first = segment * kWarp; first < anchors; first += pool.segments * kWarp) {
    const Entry entry = first + lane() < anchors ? image.entry(first + lane()) : Entry{};
    length = pool.append(segment, length, entry.is_candidate, make_item(entry.key, entry.index));
  }
  return length;
}

// A warp a segment. The warps of an image take turns at 32 entries each, so the candidates of one
// object, or of one class, are spread over the segments.
__global__ void __launch_bounds__(kThreads, kMinBlocks)
    filter(const GreedyJob job, const Pool pools, const uint32_t blocks_per_image) {
  const BlockPlace place = block_place(blocks_per_image);
  const uint32_t segment = place.block * warp_count() + warp();
  if (segment >= pools.segments) return;
  const Image image(job, place.image);
  const Pool pool = pools.of_image(place.image);
  const uint32_t length = job.best_class_only ? add_best_classes(image, pool, segment)
                                              : add_passing_scores(image, pool, segment);
  if (lane() == 0) pool.lengths[segment] = length;
}

}  // namespace

Pool fill_pool(const GreedyJob& job, Context& context) {
  const uint32_t entries = entry_count(job);
  const uint32_t segments = lesser<uint32_t>(words_for(entries), kPoolThreads);
  const uint32_t capacity = lesser(ceil_div(words_for(entries), segments) * kWarp, entries);
  const Pool pool{segments, capacity, context.allocate<uint32_t>(job.images * segments),
                  context.allocate<Item>(job.images * segments * capacity)};
  const uint32_t blocks_per_image = ceil_div<uint32_t>(segments, kThreads / kWarp);
  launch(filter, job.images * blocks_per_image, kThreads, context.stream(), job, pool,
         blocks_per_image);
  return pool;
}

}  // namespace boxnms::cuda
