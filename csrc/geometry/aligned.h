// Axis-aligned boxes in two and three dimensions.
#pragma once

#include "geometry/elementary.h"
#include "geometry/options.h"
#include "geometry/shape.h"

namespace boxnms {

template <class T, int D>
struct Aligned {
  using Real = T;
  static constexpr int kDims = D;
  static constexpr int kCoordinates = 2 * D;
  static constexpr bool kHasEnclosingMetrics = D == 2;

  template <class V>
  using Box = Shape<V, D>;

  template <class V>
  static BOXNMS_INLINE Box<V> decode(const V* raw, const Geometry& geometry) {
    Box<V> box;
    box.size() = splat<V>(1);
    BOXNMS_UNROLL
    for (int d = 0; d < D; ++d) {
      const V first = raw[d], second = raw[D + d];
      if (geometry.format == Format::kCxcywh) {
        box.lo(d) = first - T(0.5) * second;
        box.hi(d) = first + T(0.5) * second;
      } else {
        box.lo(d) = first;
        box.hi(d) = geometry.format == Format::kXywh ? first + second : second;
      }
      box.size() *= side(box.lo(d), box.hi(d), splat<V>(geometry.offset));
    }
    invalidate_unless_finite(box);
    return box;
  }

  template <class S, class V>
  static BOXNMS_INLINE V intersection(const S& a, const S& b, V offset) {
    return common_size(a, b, offset);
  }
};

// Float32 boxes under plain IoU with no offset. Nearly all calls have these, and an engine may
// compile them apart, without the run-time options.
template <int D>
struct Plain : Aligned<float, D> {
  static bool fits(const Geometry& geometry) {
    return coordinate_count(geometry.format) == 2 * D && !geometry.wide_boxes &&
           geometry.metric == Metric::kIou && geometry.offset == 0;
  }
};

template <class Kind>
inline constexpr bool kIsPlain = std::is_same_v<Kind, Plain<Kind::kDims>>;

// A 2D box that also carries atan2(w, h), so that CIoU takes it once a box and not once a pair.
template <class T>
struct AlignedWithAspect : Aligned<T, 2> {
  template <class V>
  using Box = Shape<V, 2, 1>;

  template <class V>
  static BOXNMS_INLINE Box<V> decode(const V* raw, const Geometry& geometry) {
    const auto box = Aligned<T, 2>::decode(raw, geometry);
    const V offset = splat<V>(geometry.offset);
    const V width = side(box.lo(0), box.hi(0), offset);
    const V height = side(box.lo(1), box.hi(1), offset);
    const V aspect = first_quadrant_angle(width, height);
    return {{box.lo(0), box.lo(1), box.hi(0), box.hi(1), box.size(), aspect}};
  }
};

}  // namespace boxnms
