// When one box suppresses another, and when no box of a set can.
#pragma once

#include <type_traits>

#include "geometry/metrics.h"

namespace boxnms {

// A threshold for overlaps of type Real that decides as the rounded threshold does for the
// overlaps that box_iou returns. The two differ where float32 boxes are computed in float64.
template <class Real>
Real comparable_threshold(double threshold, bool wide) {
  if (wide) return static_cast<Real>(threshold);
  const float rounded = static_cast<float>(threshold);
  if (std::is_same_v<Real, float>) return rounded;
  const double midpoint = 0.5 * (double{rounded} + double{std::nextafter(rounded, 2.0f)});
  return static_cast<Real>(static_cast<float>(midpoint) > rounded ? std::nextafter(midpoint, 0.0)
                                                                  : midpoint);
}

// Both tests are symmetric in their arguments, bit for bit, and give one bit a lane.
template <class Kind>
struct Criterion {
  using Real = typename Kind::Real;

  Metric metric;
  Real offset;
  Real threshold;
  Real relaxed;

  Criterion(const Geometry& geometry, double iou_threshold)
      : metric(geometry.metric),
        offset(geometry.offset),
        threshold(comparable_threshold<Real>(iou_threshold, geometry.wide)),
        relaxed(maximum(threshold - Real(0x1p-20), Real(0))) {}

  template <class Box>
  BOXNMS_INLINE unsigned suppresses(const Box& a, const Box& b) const {
    using V = typename Box::Value;
    const V shift = splat<V>(offset), limit = splat<V>(threshold);
    if (metric == Metric::kIou) {
      return Lanes<V>::greater(overlap<Kind, Metric::kIou>(a, b, shift), limit);
    }
    if constexpr (Kind::kHasEnclosingMetrics) {
      if (metric == Metric::kDiou) {
        return Lanes<V>::greater(overlap<Kind, Metric::kDiou>(a, b, shift), limit);
      }
    }
    return Lanes<V>::greater(overlap<Kind, Metric::kIos>(a, b, shift), limit);
  }

  // Clear only if no box within `a` suppresses one within `b`; each is a Bounds or a box.
  //
  // Rounding is monotonic, so the computed intersection of two members is at most that of their
  // bounds. The divisor of IoS is the smaller size. That of IoU is at least the larger size less
  // three roundings, which `relaxed` covers, and DIoU never exceeds IoU.
  template <class A, class B>
  BOXNMS_INLINE unsigned may_suppress(const A& a, const B& b) const {
    using V = typename A::Value;
    const V most = common_size(a, b, splat<V>(offset));
    const V divisor =
        metric == Metric::kIos ? minimum(a.size(), b.size()) : maximum(a.size(), b.size());
    return Lanes<V>::at_least(most, relaxed * divisor) & Lanes<V>::greater(most, V{});
  }
};

}  // namespace boxnms
