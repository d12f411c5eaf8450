// How Soft-NMS lowers a score.
#pragma once

#include <limits>

#include "core/jobs.h"
#include "geometry/criterion.h"

namespace boxnms {

template <class Kind, class Score>
struct Decay {
  using Real = typename Kind::Real;

  Method method;
  bool wide_overlaps;
  Score sigma;
  Score score_threshold;
  Criterion<Kind> reach;  // A pick changes a score only where this "suppresses".

  explicit Decay(const SoftJob& job)
      : method(job.method),
        wide_overlaps(job.geometry.wide_overlaps),
        sigma(maximum(static_cast<Score>(job.sigma), std::numeric_limits<Score>::denorm_min())),
        score_threshold(static_cast<Score>(job.score_threshold)),
        reach(job.geometry, method == Method::kLinear ? job.iou_threshold : 0.0) {}

  // The new score of a box whose IoU with the pick is above reach.threshold.
  BOXNMS_INLINE Score lowered(Score score, Real overlap) const {
    const Score iou = wide_overlaps ? static_cast<Score>(overlap) : static_cast<float>(overlap);
    return score * (method == Method::kLinear ? 1 - iou : std::exp(-(iou * iou) / sigma));
  }

  BOXNMS_INLINE bool is_candidate(Score score) const { return score > score_threshold; }
};

}  // namespace boxnms
