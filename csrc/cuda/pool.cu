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

// A bit for each of the scores that may pass the threshold.
BOXNMS_DEVICE unsigned screen(const Image& image, const int64_t (&offsets)[kScoresInFlight]) {
  const uint64_t worst_key = image.job.candidates.worst;
  return image.scores.visit([&](auto* typed) -> unsigned {
    using Score = std::decay_t<decltype(*typed)>;
    Score scores[kScoresInFlight];
    BOXNMS_UNROLL
    for (int k = 0; k < kScoresInFlight; ++k) scores[k] = typed[offsets[k]];
    unsigned passing = 0;
    BOXNMS_UNROLL
    for (int k = 0; k < kScoresInFlight; ++k) {
      const bool passes = kHasWideKey<Score>
                              ? score_key(scores[k]) <= worst_key
                              : static_cast<float>(scores[k]) >= key_to_float(worst_key);
      if (passes) passing |= 1u << k;
    }
    return passing;
  });
}

// Both functions return the segment's length.
BOXNMS_DEVICE uint32_t add_passing_scores(const Image& image, const Pool& pool, uint32_t segment) {
  const uint32_t total = entry_count(image.job);
  const uint32_t step = pool.segments * kWarp;
  ScoreWalk walk(image, segment * kWarp + lane(), step);
  uint32_t length = 0;
  for (uint32_t first = segment * kWarp; first < total; first += kScoresInFlight * step) {
    const auto position = [&](uint32_t k) { return first + lane() + k * step; };
    int64_t offsets[kScoresInFlight];
    BOXNMS_UNROLL
    for (int k = 0; k < kScoresInFlight; ++k) offsets[k] = walk.next();
    unsigned present = (1u << kScoresInFlight) - 1;
    if (position(kScoresInFlight - 1) >= total) {
      BOXNMS_UNROLL
      for (int k = 0; k < kScoresInFlight; ++k) {
        if (position(k) < total) continue;
        offsets[k] = 0;
        present &= ~(1u << k);
      }
    }
    // Few scores pass, and those are read again from the cache.
    for (unsigned left = screen(image, offsets) & present; ballot(left != 0);
         left = without_lowest_bit(left)) {
      const Entry entry =
          left ? image.scored_entry(walk.index_at(position(lowest_bit(left)))) : Entry{};
      length = pool.append(segment, length, entry.is_candidate, make_item(entry.key, entry.index));
    }
  }
  return length;
}

BOXNMS_DEVICE uint32_t add_best_classes(const Image& image, const Pool& pool, uint32_t segment) {
  const uint32_t anchors = image.job.anchors;
  uint32_t length = 0;
  for (uint32_t first = segment * kWarp; first < anchors; first += pool.segments * kWarp) {
    const Entry entry = first + lane() < anchors ? image.best_entry(first + lane()) : Entry{};
    length = pool.append(segment, length, entry.is_candidate, make_item(entry.key, entry.index));
  }
  return length;
}

// A warp a segment. The warps of an image take turns at 32 entries each, so the candidates of one
// object, or of one class, are spread over the segments.
__global__ void __launch_bounds__(kThreads, kMinBlocks)
    filter(const __grid_constant__ GreedyJob job, const Pool pools,
           const uint32_t blocks_per_image) {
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

Pool fill_pool(const GreedyJob& job, uint32_t max_segments, Context& context) {
  const uint32_t entries = entry_count(job);
  const uint32_t segments = lesser(words_for(entries), max_segments);
  const uint32_t capacity = lesser(ceil_div(words_for(entries), segments) * kWarp, entries);
  const Pool pool{segments, capacity, context.allocate<uint32_t>(job.images * segments),
                  context.allocate<Item>(job.images * segments * capacity)};
  const uint32_t blocks_per_image = ceil_div<uint32_t>(segments, kThreads / kWarp);
  launch(filter, job.images * blocks_per_image, kThreads, context.stream(), job, pool,
         blocks_per_image);
  return pool;
}

}  // namespace boxnms::cuda
