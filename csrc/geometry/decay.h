// How Soft-NMS lowers a score.
#pragma once

#include <limits>

#include "core/jobs.h"
#include "geometry/criterion.h"

namespace boxnms {

// A pick changes a score only where their IoU is above this threshold.
template <class Real>
Reach<Real> decay_reach(const SoftJob& job) {
  return {job.geometry, job.method == Method::kLinear ? job.iou_threshold : 0.0};
}

template <class Score>
struct Decay {
  Method method;
  Score sigma;  // It is kept normal, since a tiny one could round or be flushed to 0.
  Score score_threshold;

  explicit Decay(const SoftJob& job)
      : method(job.method),
        sigma(maximum(static_cast<Score>(job.sigma), std::numeric_limits<Score>::min())),
        score_threshold(static_cast<Score>(job.score_threshold)) {}

  // The new score of a box within a pick's reach. `iou` is as box_iou would return it. V is a Score
  // or a vector of them.
  template <class V>
  BOXNMS_INLINE V lowered(V score, V iou) const {
    return score * (method == Method::kLinear ? 1 - iou : exponential(-(iou * iou) / sigma));
  }

  BOXNMS_INLINE bool is_candidate(Score score) const { return score > score_threshold; }
};

}  // namespace boxnms
