// Rotated rectangles. They are computed in float64 whatever their dtype: in float32, the rounding
// of a thin box's sine alone moves its IoU by 1e-7 times its aspect ratio.
#pragma once

#include "geometry/elementary.h"
#include "geometry/options.h"
#include "geometry/shape.h"

namespace boxnms {

// Sine and cosine of an angle in degrees; exact on multiples of 90.
template <class V>
BOXNMS_INLINE void sincos_degrees(V degrees, V& sine, V& cosine) {
  if (Lanes<V>::greater(magnitude(degrees), splat<V>(1e9))) {
    degrees = Lanes<V>::map(degrees, splat<V>(360), [](double a, double b) { return fmod(a, b); });
  }
  degrees -= 360.0 * nearest_whole(degrees / 360.0);
  const V quarters = nearest_whole(degrees / 90.0);  // -2 to 2
  const V x = (degrees - 90.0 * quarters) * (M_PI / 180);
  V s = splat<V>(1), c = s;  // Taylor series; the first term left out is below 1e-17.
  BOXNMS_UNROLL
  for (int k = 16; k > 0; k -= 2) {
    s = 1.0 - s * (x * x) * (1.0 / (k * (k + 1)));
    c = 1.0 - c * (x * x) * (1.0 / (k * (k - 1)));
  }
  s *= x;
  const V turn_cos = 1.0 - magnitude(quarters);
  const V turn_sin = turn_cos == 0 ? quarters : V{};
  sine = s * turn_cos + c * turn_sin;
  cosine = c * turn_cos - s * turn_sin;
}

struct Rotated {
  using Real = double;
  static constexpr int kDims = 2;
  static constexpr int kCoordinates = 5;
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
      box.extra(kX + d) = raw[d];
      // The second term keeps a NaN or infinite side from being clamped to a valid one.
      box.extra(kHalfWidth + d) = 0.5 * maximum(raw[2 + d], V{}) + (raw[2 + d] - raw[2 + d]);
    }
    BOXNMS_UNROLL
    for (int d = 0; d < 2; ++d) {
      V reach = box.extra(kHalfWidth + d) * magnitude(box.extra(kCos)) +
                box.extra(kHalfHeight - d) * magnitude(box.extra(kSin));
      reach += (reach + magnitude(raw[d])) * (4 * DBL_EPSILON);  // Bounds are rounded outwards.
      box.lo(d) = raw[d] - reach;
      box.hi(d) = raw[d] + reach;
    }
    const V area = 4.0 * (box.extra(kHalfWidth) * box.extra(kHalfHeight));
    box.size() = area > (geometry.wide_boxes ? DBL_MAX : FLT_MAX) ? splat<V>(NAN) : area;
    invalidate_unless_finite(box);
    return box;
  }

  template <class V>
  static BOXNMS_INLINE V intersection(const Box<V>& a, const Box<V>& b, V offset) {
    const V bound = common_size(a, b, offset);
    if (!Lanes<V>::greater(bound, V{})) return V{};

    // The smaller box is the window. Ties go by the other fields, so argument order never matters.
    V order = a.size() - b.size();
    BOXNMS_UNROLL
    for (int k = 0; k < kExtraFields; ++k) order = order == 0 ? a.extra(k) - b.extra(k) : order;
    V window[kExtraFields], other[kExtraFields];
    BOXNMS_UNROLL
    for (int k = 0; k < kExtraFields; ++k) {
      window[k] = order < 0 ? a.extra(k) : b.extra(k);
      other[k] = order < 0 ? b.extra(k) : a.extra(k);
    }
    const V area = clipped_area(window, other);
    // Disjoint boxes leave rounding noise, which must not pass a threshold of 0.
    const V most = 4.0 * (window[kHalfWidth] * window[kHalfHeight]);
    return area > most * 1e-13 ? minimum(area, minimum(most, bound)) : V{};
  }

 private:
  template <class V>
  static BOXNMS_INLINE V clamp(V value, V limit) {
    return minimum(maximum(value, -limit), limit);
  }

  // Clamping the other box's outline to the window leaves a curve that encloses their intersection,
  // and Green's theorem gives its area edge by edge. That is continuous in every input and needs no
  // vertex list, so shared edges and corners are not special and lanes never diverge.
  template <class V>
  static BOXNMS_INLINE V clipped_area(const V* window, const V* other) {
    const V dx = other[kX] - window[kX], dy = other[kY] - window[kY];
    const V x = dx * window[kCos] - dy * window[kSin], y = dx * window[kSin] + dy * window[kCos];
    const V cos = other[kCos] * window[kCos] + other[kSin] * window[kSin];
    const V sin = other[kSin] * window[kCos] - other[kCos] * window[kSin];
    const V ux = other[kHalfWidth] * cos, uy = -other[kHalfWidth] * sin;
    const V vx = other[kHalfHeight] * sin, vy = other[kHalfHeight] * cos;
    const V xs[4] = {x - ux - vx, x + ux - vx, x + ux + vx, x - ux + vx};
    const V ys[4] = {y - uy - vy, y + uy - vy, y + uy + vy, y - uy + vy};
    V area{};
    BOXNMS_UNROLL
    for (int k = 0; k < 4; ++k) {
      area += edge_integral(xs[k], ys[k], xs[(k + 1) % 4], ys[(k + 1) % 4], window[kHalfWidth],
                            window[kHalfHeight]);
    }
    return area;
  }

  // The integral of clamp(x) d clamp(y) along one edge.
  template <class V>
  static BOXNMS_INLINE V edge_integral(V x0, V y0, V x1, V y1, V half_width, V half_height) {
    const V from = clamp(y0, half_height), to = clamp(y1, half_height);
    const V start = x0 + (x1 - x0) * ((from - y0) / (y1 - y0));
    const V end = x0 + (x1 - x0) * ((to - y0) / (y1 - y0));
    const V lo = minimum(start, end), hi = maximum(start, end);
    const V inner_lo = clamp(lo, half_width), inner_hi = clamp(hi, half_width);
    const V right = maximum(hi, half_width) - maximum(lo, half_width);
    const V left = minimum(hi, -half_width) - minimum(lo, -half_width);
    const V sum = half_width * (right - left) + 0.5 * (inner_lo + inner_hi) * (inner_hi - inner_lo);
    const V mean = inner_lo == inner_hi ? inner_lo : sum / (hi - lo);
    return from == to ? V{} : mean * (to - from);
  }
};

}  // namespace boxnms
