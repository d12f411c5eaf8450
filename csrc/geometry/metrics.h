// The overlap of two boxes. The order of operations is part of the documented results.
#pragma once

#include "geometry/elementary.h"
#include "geometry/kinds.h"

namespace boxnms {

// The metric and the offset of a call. They are constants in a plain call; see kinds.h.
template <class Real, bool kIsPlain = false>
class MetricOptions {
 public:
  explicit BOXNMS_INLINE MetricOptions(const Geometry& geometry)
      : metric_(geometry.metric), offset_(geometry.offset) {}

  BOXNMS_INLINE Metric metric() const { return kIsPlain ? Metric::kIou : metric_; }

  // Unlike 0.0, adding -0.0 changes no number, so the compiler drops that addition.
  template <class V = Real>
  BOXNMS_INLINE V offset() const {
    return splat<V>(kIsPlain ? Real(-0.0) : offset_);
  }

 private:
  Metric metric_;
  Real offset_;
};

template <class Box, class V>
BOXNMS_INLINE V enclosing_side(const Box& a, const Box& b, int d, V offset) {
  return side(minimum(a.lo(d), b.lo(d)), maximum(a.hi(d), b.hi(d)), offset);
}

// What DIoU takes from IoU: the centres' squared distance over the enclosing box's squared
// diagonal.
template <class Box, class V>
BOXNMS_INLINE V distance_penalty(const Box& a, const Box& b, V offset) {
  const V half = splat<V>(0.5);
  const V dx = half * ((a.lo(0) + a.hi(0)) - (b.lo(0) + b.hi(0)));
  const V dy = half * ((a.lo(1) + a.hi(1)) - (b.lo(1) + b.hi(1)));
  const V width = enclosing_side(a, b, 0, offset);
  const V height = enclosing_side(a, b, 1, offset);
  return ratio(dx * dx + dy * dy, width * width + height * height);
}

// IoU, IoS, IoF or DIoU.
template <class Kind, class Box, class V>
BOXNMS_INLINE V overlap(const Box& a, const Box& b, Metric metric, V offset) {
  const V common = Kind::intersection(a, b, offset);
  const V sum = a.size() + b.size();  // This is NaN if either box is invalid.
  V divisor = sum - common;
  if (metric == Metric::kIos || metric == Metric::kIof) {
    const V own_size = metric == Metric::kIos ? minimum(a.size(), b.size()) : a.size();
    divisor = sum >= 0 ? own_size : sum;
  }
  const V quotient = ratio(common, divisor);
  if constexpr (Kind::kHasEnclosingMetrics) {
    if (metric == Metric::kDiou) return quotient - distance_penalty(a, b, offset);
  }
  return quotient;
}

// A matrix is computed by a Measure, which is a way to decode boxes and a function of two of them.
// This one has every metric but CIoU.
template <class Kind, bool kIsPlain = false>
struct Measure : Kind {
  using Options = MetricOptions<typename Kind::Real, kIsPlain>;

  template <class Box>
  static BOXNMS_INLINE auto of(const Box& a, const Box& b, const Options& options) {
    using V = typename Box::Value;
    const V offset = options.template offset<V>();
    if constexpr (Kind::kHasEnclosingMetrics) {
      if (options.metric() == Metric::kGiou) {
        const V common = Kind::intersection(a, b, offset);
        const V united = (a.size() + b.size()) - common;
        const V enclosing = enclosing_side(a, b, 0, offset) * enclosing_side(a, b, 1, offset);
        return ratio(common, united) - ratio(enclosing - united, enclosing);
      }
    }
    return overlap<Kind>(a, b, options.metric(), offset);
  }
};

// Its boxes also carry atan2(width, height), so that this is taken once a box and not once a pair.
template <class Kind>
struct CiouMeasure : Kind {
  using Options = MetricOptions<typename Kind::Real>;

  template <class V>
  using Box = Shape<V, 2, 1>;

  template <class V>
  static BOXNMS_INLINE Box<V> decode(const V* raw, const Geometry& geometry) {
    const Shape<V, 2> box = Kind::decode(raw, geometry);
    const V offset = splat<V>(geometry.offset);
    const V width = side(box.lo(0), box.hi(0), offset);
    const V height = side(box.lo(1), box.hi(1), offset);
    const V aspect = first_quadrant_angle(width, height);
    return {{box.lo(0), box.lo(1), box.hi(0), box.hi(1), box.size(), aspect}};
  }

  template <class V>
  static BOXNMS_INLINE V of(const Box<V>& a, const Box<V>& b, const Options& options) {
    const V offset = options.template offset<V>();
    const V iou = overlap<Kind>(a, b, Metric::kIou, offset);
    const V turn = a.extra(0) - b.extra(0);
    const V mismatch = splat<V>(4 / (M_PI * M_PI)) * (turn * turn);
    const V aspect_penalty = ratio(mismatch * mismatch, (splat<V>(1) - iou) + mismatch);
    return (iou - distance_penalty(a, b, offset)) - aspect_penalty;
  }
};

// Calls use(the Measure for a matrix).
template <class Use>
void visit_measure(const Geometry& geometry, Use use) {
  if (is_plain(geometry)) return use(Measure<PlainKind, true>{});
  visit_kind(geometry, [&](auto kind) {
    using Kind = decltype(kind);
    if constexpr (Kind::kHasEnclosingMetrics) {
      if (geometry.metric == Metric::kCiou) return use(CiouMeasure<Kind>{});
    }
    use(Measure<Kind>{});
  });
}

}  // namespace boxnms
