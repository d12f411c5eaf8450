// Rotated rectangles. They are computed in float64 whatever their dtype: in float32, the rounding
// of a thin box's sine alone moves its IoU by 1e-7 times its aspect ratio.
#pragma once

#include "core/options.h"
#include "geometry/elementary.h"
#include "geometry/shape.h"

namespace boxnms {

struct Rotated {
  using Real = double;
  static constexpr int kDims = 2;
  static constexpr FormatInfo kFormats[] = {{Format::kCxcywhr, "cxcywhr", 5}};
  static constexpr bool kIsCostly = true;
  static constexpr bool kHasEnclosingMetrics = false;

  enum Extra { kX, kY, kHalfWidth, kHalfHeight, kCos, kSin, kExtraFields };

  template <class V>
  using Box = Shape<V, 2, kExtraFields>;

  template <class V>
  static BOXNMS_INLINE Box<V> decode(const V* raw, const Geometry& geometry) {
    Box<V> box;
    sincos_degrees(raw[4], box.extra(kSin), box.extra(kCos));
    BOXNMS_UNROLL
    for (int d = 0; d < 2; ++d) {
      const V length = raw[2 + d];
      // Without this, a NaN or infinite length could be clamped to a valid one.
      const V nan_unless_finite = length - length;
      box.extra(kX + d) = raw[d];
      box.extra(kHalfWidth + d) = 0.5 * maximum(length, V{}) + nan_unless_finite;
    }
    BOXNMS_UNROLL
    for (int d = 0; d < 2; ++d) {
      V reach = box.extra(kHalfWidth + d) * magnitude(box.extra(kCos)) +
                box.extra(kHalfHeight - d) * magnitude(box.extra(kSin));
      reach += (reach + magnitude(raw[d])) * kHullMargin;
      box.lo(d) = raw[d] - reach;
      box.hi(d) = raw[d] + reach;
    }
    // As for aligned boxes, an area that the input's precision cannot hold is invalid.
    const V area = 4.0 * (box.extra(kHalfWidth) * box.extra(kHalfHeight));
    box.size() = area > (geometry.wide_boxes ? DBL_MAX : FLT_MAX) ? splat<V>(NAN) : area;
    invalidate_unless_finite(box);
    return box;
  }

  template <class V>
  static BOXNMS_INLINE V intersection(const Box<V>& a, const Box<V>& b, V offset) {
    const V common_hull = common_size(a, b, offset);
    if (!Lanes<V>::greater(common_hull, V{})) return V{};

    // The smaller box is the window. Ties go by the other fields, so argument order never matters.
    V order = a.size() - b.size();
    BOXNMS_UNROLL
    for (int k = 0; k < kExtraFields; ++k) order = order == 0 ? a.extra(k) - b.extra(k) : order;
    V window[kExtraFields];
    V other[kExtraFields];
    BOXNMS_UNROLL
    for (int k = 0; k < kExtraFields; ++k) {
      window[k] = order < 0 ? a.extra(k) : b.extra(k);
      other[k] = order < 0 ? b.extra(k) : a.extra(k);
    }
    const V area = clipped_area(window, other);
    const V window_area = 4.0 * (window[kHalfWidth] * window[kHalfHeight]);
    const V most = minimum(window_area, common_hull);
    return area > window_area * kNoiseShare ? minimum(area, most) : V{};
  }

 private:
  // The hull is widened by this share of its coordinates, which is more than its roundings.
  static constexpr double kHullMargin = 4 * DBL_EPSILON;
  // Disjoint boxes leave a few roundings of the window's area, which must not pass a threshold of
  // 0.
  static constexpr double kNoiseShare = 1e-13;

  template <class V>
  static BOXNMS_INLINE V clamp(V value, V limit) {
    return minimum(maximum(value, -limit), limit);
  }

  // Note: clipping without a vertex list
  //
  // Clamping the other box's outline to the window leaves a curve that encloses their intersection,
  // and Green's theorem gives its area edge by edge. That is continuous in every input, so shared
  // edges and corners are not special, and lanes never diverge.
  template <class V>
  static BOXNMS_INLINE V clipped_area(const V* window, const V* other) {
    // This is the other box's centre and angle in the window's frame.
    const V dx = other[kX] - window[kX];
    const V dy = other[kY] - window[kY];
    const V x = dx * window[kCos] - dy * window[kSin];
    const V y = dx * window[kSin] + dy * window[kCos];
    const V cos = other[kCos] * window[kCos] + other[kSin] * window[kSin];
    const V sin = other[kSin] * window[kCos] - other[kCos] * window[kSin];

    // Half of its width is the vector u, and half of its height is v.
    const V ux = other[kHalfWidth] * cos;
    const V uy = -other[kHalfWidth] * sin;
    const V vx = other[kHalfHeight] * sin;
    const V vy = other[kHalfHeight] * cos;
    const V xs[4] = {x - ux - vx, x + ux - vx, x + ux + vx, x - ux + vx};
    const V ys[4] = {y - uy - vy, y + uy - vy, y + uy + vy, y - uy + vy};
    V area{};
    BOXNMS_UNROLL
    for (int k = 0; k < 4; ++k) {
      const int next = (k + 1) % 4;
      area +=
          edge_integral(xs[k], ys[k], xs[next], ys[next], window[kHalfWidth], window[kHalfHeight]);
    }
    return area;
  }

  // The integral of clamp(x) d clamp(y) along one edge.
  template <class V>
  static BOXNMS_INLINE V edge_integral(V x0, V y0, V x1, V y1, V half_width, V half_height) {
    // Only the part of the edge within the window's height counts. There x runs from lo to hi.
    const V from = clamp(y0, half_height);
    const V to = clamp(y1, half_height);
    const V start = x0 + (x1 - x0) * ((from - y0) / (y1 - y0));
    const V end = x0 + (x1 - x0) * ((to - y0) / (y1 - y0));
    const V lo = minimum(start, end);
    const V hi = maximum(start, end);

    // The mean of clamp(x) has a part right of the window, a part left of it and a part inside.
    const V inner_lo = clamp(lo, half_width);
    const V inner_hi = clamp(hi, half_width);
    const V right = maximum(hi, half_width) - maximum(lo, half_width);
    const V left = minimum(hi, -half_width) - minimum(lo, -half_width);
    const V sum = half_width * (right - left) + 0.5 * (inner_lo + inner_hi) * (inner_hi - inner_lo);
    const V mean = inner_lo == inner_hi ? inner_lo : sum / (hi - lo);
    return from == to ? V{} : mean * (to - from);
  }
};

}  // namespace boxnms
