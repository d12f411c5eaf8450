// From run-time options to box kinds. A kind provides:
//   Real, kDims, kCoordinates, kHasEnclosingMetrics
//   Box<V>          a Shape
//   decode()        input coordinates to a Box
//   intersection()  symmetric bit for bit, and at most both sizes and common_size()
#pragma once

#include <type_traits>

#include "core/jobs.h"
#include "geometry/aligned.h"
#include "geometry/rotated.h"

namespace boxnms {

template <class Kind, class V = typename Kind::Real>
using BoxOf = typename Kind::template Box<V>;

template <class Kind, class V = typename Kind::Real>
using BoundsOf = Bounds<V, Kind::kDims>;

// Whether an overlap costs so much more than a test of bounds that the latter should come first.
template <class Kind>
inline constexpr bool kIsCostly = std::is_same_v<Kind, Rotated>;

// Calls use(Kind{}).
template <class Use>
auto visit_kind(const Geometry& geometry, Use use) {
  if (geometry.format == Format::kCxcywhr) return use(Rotated{});
  if (geometry.format == Format::kXyzxyz) {
    return geometry.wide_boxes ? use(Aligned<double, 3>{}) : use(Aligned<float, 3>{});
  }
  return geometry.wide_boxes ? use(Aligned<double, 2>{}) : use(Aligned<float, 2>{});
}

// Calls use(Kind{}, Result{}), where Result is double if `wide` and float otherwise.
template <class Kind, class Use>
auto visit_result(Kind kind, bool wide, Use use) {
  return wide ? use(kind, double{}) : use(kind, float{});
}

template <Metric kMetric>
using MetricConstant = std::integral_constant<Metric, kMetric>;

// Calls use(Kind{}, MetricConstant<metric>{}, Output{}) for a matrix.
template <class Use>
void visit_matrix(const Geometry& geometry, Use use) {
  const auto with_output = [&](auto kind, auto metric) {
    if constexpr (std::is_same_v<typename decltype(kind)::Real, float>) {
      use(kind, metric, float{});
    } else {
      visit_result(kind, geometry.wide_overlaps,
                   [&](auto same, auto output) { use(same, metric, output); });
    }
  };
  visit_kind(geometry, [&](auto kind) {
    using Kind = decltype(kind);
    const Metric metric = geometry.metric;
    if constexpr (Kind::kHasEnclosingMetrics) {
      if (metric == Metric::kDiou) return with_output(kind, MetricConstant<Metric::kDiou>{});
      if (metric == Metric::kGiou) return with_output(kind, MetricConstant<Metric::kGiou>{});
      if (metric == Metric::kCiou) {
        return with_output(AlignedWithAspect<typename Kind::Real>{},
                           MetricConstant<Metric::kCiou>{});
      }
    }
    if (metric == Metric::kIos) return with_output(kind, MetricConstant<Metric::kIos>{});
    if (metric == Metric::kIof) return with_output(kind, MetricConstant<Metric::kIof>{});
    return with_output(kind, MetricConstant<Metric::kIou>{});
  });
}

}  // namespace boxnms
