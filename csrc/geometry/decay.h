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

  // An overlap as box_iou would return it.
  BOXNMS_INLINE Score rounded(Real overlap) const {
    return wide_overlaps ? static_cast<Score>(overlap) : static_cast<float>(overlap);
  }

  // The new score of a box whose rounded IoU with the pick is above reach.threshold. V is a Score
  // or a vector of them.
  template <class V>
  BOXNMS_INLINE V lowered(V score, V iou) const {
    return score * (method == Method::kLinear ? 1 - iou : exponential(-(iou * iou) / sigma));
  }

  BOXNMS_INLINE bool is_candidate(Score score) const { return score > score_threshold; }
};

}  // namespace boxnms
