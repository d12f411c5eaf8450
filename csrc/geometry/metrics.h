// The overlap of two boxes. The order of operations is part of the documented results.
#pragma once

#include "geometry/options.h"
#include "geometry/shape.h"

namespace boxnms {

template <class Box, class V>
BOXNMS_INLINE V enclosing_side(const Box& a, const Box& b, int d, V offset) {
  return side(minimum(a.lo(d), b.lo(d)), maximum(a.hi(d), b.hi(d)), offset);
}

template <class Box, class V>
BOXNMS_INLINE V distance_penalty(const Box& a, const Box& b, V offset) {
  const V half = splat<V>(0.5);
  const V dx = half * ((a.lo(0) + a.hi(0)) - (b.lo(0) + b.hi(0)));
  const V dy = half * ((a.lo(1) + a.hi(1)) - (b.lo(1) + b.hi(1)));
  const V ew = enclosing_side(a, b, 0, offset), eh = enclosing_side(a, b, 1, offset);
  return ratio(dx * dx + dy * dy, ew * ew + eh * eh);
}

template <class Kind, Metric kMetric, class Box, class V>
BOXNMS_INLINE V overlap(const Box& a, const Box& b, V offset) {
  const V inter = Kind::intersection(a, b, offset);
  const V sum = a.size() + b.size();  // NaN if either box is invalid.
  if constexpr (kMetric == Metric::kIos || kMetric == Metric::kIof) {
    const V divisor = kMetric == Metric::kIos ? minimum(a.size(), b.size()) : a.size();
    return ratio(inter, sum >= 0 ? divisor : sum);
  } else {
    const V united = sum - inter;
    const V iou = ratio(inter, united);
    if constexpr (kMetric == Metric::kIou) {
      return iou;
    } else if constexpr (kMetric == Metric::kDiou) {
      return iou - distance_penalty(a, b, offset);
    } else if constexpr (kMetric == Metric::kGiou) {
      const V enclosing = enclosing_side(a, b, 0, offset) * enclosing_side(a, b, 1, offset);
      return iou - ratio(enclosing - united, enclosing);
    } else {
      const V turn = a.extra(0) - b.extra(0);
      const V v = splat<V>(4 / (M_PI * M_PI)) * (turn * turn);
      return (iou - distance_penalty(a, b, offset)) - ratio(v * v, (splat<V>(1) - iou) + v);
    }
  }
}

}  // namespace boxnms
