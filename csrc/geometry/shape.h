// What every kind of box has in common: axis-aligned bounds and a size (area or volume).
#pragma once

#include "geometry/lanes.h"

namespace boxnms {

// A decoded box. Its fields are finite, except that an invalid box has a NaN size. That NaN reaches
// every metric, so such a box neither suppresses nor is suppressed.
template <class V, int D, int kExtraFields = 0>
struct Shape {
  using Value = V;
  static constexpr int kDims = D;
  static constexpr int kFields = 2 * D + 1 + kExtraFields;

  V field[kFields];

  BOXNMS_INLINE V& lo(int d) { return field[d]; }
  BOXNMS_INLINE V& hi(int d) { return field[D + d]; }
  BOXNMS_INLINE V& size() { return field[2 * D]; }
  BOXNMS_INLINE V& extra(int k) { return field[2 * D + 1 + k]; }
  BOXNMS_INLINE V lo(int d) const { return field[d]; }
  BOXNMS_INLINE V hi(int d) const { return field[D + d]; }
  BOXNMS_INLINE V size() const { return field[2 * D]; }
  BOXNMS_INLINE V extra(int k) const { return field[2 * D + 1 + k]; }
};

template <class V>
BOXNMS_INLINE V side(V lo, V hi, V offset) {
  return maximum(hi - lo + offset, V{});
}

// The size of the intersection of two shapes' bounds.
template <class A, class B, class V>
BOXNMS_INLINE V common_size(const A& a, const B& b, V offset) {
  V size = splat<V>(1);
  BOXNMS_UNROLL
  for (int d = 0; d < A::kDims; ++d) {
    size *= side(maximum(a.lo(d), b.lo(d)), minimum(a.hi(d), b.hi(d)), offset);
  }
  return size;
}

// Makes `shape` invalid wherever one of its fields is not finite.
template <class S>
BOXNMS_INLINE void invalidate_unless_finite(S& shape) {
  using V = typename S::Value;
  V probe{};  // Stays 0, or becomes NaN.
  BOXNMS_UNROLL
  for (int f = 0; f < S::kFields; ++f) probe += shape.field[f] - shape.field[f];
  BOXNMS_UNROLL
  for (int f = 0; f < S::kFields; ++f) shape.field[f] = probe == 0 ? shape.field[f] : V{};
  shape.size() = probe == 0 ? shape.size() : splat<V>(NAN);
}

// The hull of a set of boxes and the smallest size among them.
template <class V, int D>
using Bounds = Shape<V, D>;

template <class V, int D>
BOXNMS_INLINE Bounds<V, D> empty_bounds() {
  Bounds<V, D> bounds;
  BOXNMS_UNROLL
  for (int d = 0; d < D; ++d) {
    bounds.lo(d) = largest<V>();
    bounds.hi(d) = -largest<V>();
  }
  bounds.size() = largest<V>();
  return bounds;
}

// Invalid boxes and those of size 0 overlap nothing, so their bounds are empty.
template <class V, int D, int kExtraFields>
BOXNMS_INLINE Bounds<V, D> bounds_of(const Shape<V, D, kExtraFields>& shape) {
  Bounds<V, D> bounds = empty_bounds<V, D>();
  BOXNMS_UNROLL
  for (int f = 0; f < Bounds<V, D>::kFields; ++f) {
    bounds.field[f] = shape.size() > 0 ? shape.field[f] : bounds.field[f];
  }
  return bounds;
}

template <class V, int D>
BOXNMS_INLINE Bounds<V, D> merged(Bounds<V, D> a, const Bounds<V, D>& b) {
  BOXNMS_UNROLL
  for (int d = 0; d < D; ++d) {
    a.lo(d) = minimum(a.lo(d), b.lo(d));
    a.hi(d) = maximum(a.hi(d), b.hi(d));
  }
  a.size() = minimum(a.size(), b.size());
  return a;
}

}  // namespace boxnms
