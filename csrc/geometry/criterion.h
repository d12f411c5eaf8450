// When one box suppresses another, and when no box of a set can.
#pragma once

#include <type_traits>

#include "geometry/aligned.h"
#include "geometry/metrics.h"

namespace boxnms {

// A threshold for overlaps of type Real that decides as the rounded threshold does for the
// overlaps that box_iou returns. The two differ where a float64 overlap is returned as float32.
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
  Real share;          // In exact arithmetic, IoU > threshold is inter > share * (size1 + size2).
  Real low_threshold;  // These two, less more than any rounding. No overlap exceeds 1.
  Real low_share;

  Criterion(const Geometry& geometry, double iou_threshold)
      : metric(geometry.metric),
        offset(geometry.offset),
        threshold(comparable_threshold<Real>(iou_threshold, geometry.wide_overlaps)),
        share(threshold / (1 + threshold)),
        low_threshold(threshold < 1 ? maximum(threshold - Real(0x1p-20), Real(0)) : INFINITY),
        low_share(maximum(share - Real(0x1p-20), Real(0))) {}

  template <class Box>
  BOXNMS_INLINE unsigned suppresses(const Box& a, const Box& b) const {
    using V = typename Box::Value;
    const V shift = this->shift<V>(), limit = splat<V>(threshold);
    if (kIsPlain<Kind> || metric == Metric::kIou) {
      return Lanes<V>::greater(overlap<Kind, Metric::kIou>(a, b, shift), limit);
    }
    if constexpr (Kind::kHasEnclosingMetrics) {
      if (metric == Metric::kDiou) {
        return Lanes<V>::greater(overlap<Kind, Metric::kDiou>(a, b, shift), limit);
      }
    }
    return Lanes<V>::greater(overlap<Kind, Metric::kIos>(a, b, shift), limit);
  }

  // Whether any of `count` boxes suppresses `b`; for Plain on the CPU only.
  //
  // The greatest inter - share * size(a) decides for all, with no division. Near the threshold both
  // terms are at most about size(b), so the roundings of this form and of the exact one come to
  // under 2^-20 of size(b). Closer calls, and sizes that may overflow or underflow, take the exact
  // test.
  template <class BoxAt, class Box>
  BOXNMS_INLINE unsigned any_suppresses(int64_t count, BoxAt box_at, const Box& b) const {
    using V = typename Box::Value;
    V best = -largest<V>();
    const bool may_underflow = threshold < 0x1p-100f;  // The quotient, that is.
    for (int64_t k = may_underflow ? count : 0; k < count; ++k) {
      const Box a = box_at(k);
      best = maximum(common_size<true>(a, b, shift<V>()) - share * a.size(), best);  // Skips NaN.
    }
    const V excess = best - share * b.size();
    const V doubt = b.size() * 0x1p28f * 0x1p-46f + FLT_MIN;  // Infinite for a huge box.
    if (!may_underflow && !Lanes<V>::at_least(doubt, magnitude(excess))) {
      return Lanes<V>::greater(excess, V{});
    }
    unsigned lanes = 0;
    for (int64_t k = 0; k < count; ++k) lanes |= suppresses(box_at(k), b);
    return lanes;
  }

  // Clear only if no box within `a` suppresses one within `b`; each is a Bounds or a box.
  //
  // Rounding is monotonic, so the computed intersection of two members is at most that of their
  // bounds, and what they need at least what the bounds do. A union is at least the larger size,
  // and DIoU never exceeds IoU.
  template <class A, class B>
  BOXNMS_INLINE unsigned may_suppress(const A& a, const B& b) const {
    using V = typename A::Value;
    const V most = common_size<true>(a, b, shift<V>());
    const V needed = !kIsPlain<Kind> && metric == Metric::kIos
                         ? low_threshold * minimum(a.size(), b.size())
                         : maximum(low_threshold * maximum(a.size(), b.size()),
                                   low_share * (a.size() + b.size()));
    return Lanes<V>::at_least(most, needed) & Lanes<V>::greater(most, V{});
  }

 private:
  // Unlike 0.0, adding -0.0 changes no number, so the compiler drops it.
  template <class V>
  BOXNMS_INLINE V shift() const {
    return splat<V>(kIsPlain<Kind> ? Real(-0.0) : offset);
  }
};

}  // namespace boxnms
