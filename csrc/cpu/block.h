// Sixteen shapes, field by field: the unit of all vector work.
#pragma once

#include <algorithm>

#include "cpu/simd.h"
#include "geometry/criterion.h"
#include "geometry/kinds.h"

namespace boxnms::cpu::BOXNMS_ISA {

inline constexpr int kBlock = 16;

// One bit for each of the first `count` lanes of a block.
BOXNMS_INLINE unsigned first_lanes(int64_t count) {
  return (1u << std::min<int64_t>(count, kBlock)) - 1;
}

BOXNMS_INLINE int64_t block_count(int64_t count) { return (count + kBlock - 1) / kBlock; }

template <class T, int D, int kExtra, bool kOfSet>
BOXNMS_INLINE auto broadcast(const Shape<T, D, kExtra, kOfSet>& shape) {
  Shape<Vector<T>, D, kExtra, kOfSet> wide;
  BOXNMS_UNROLL
  for (int f = 0; f < shape.kFields; ++f) wide.field[f] = splat<Vector<T>>(shape.field[f]);
  return wide;
}

template <class S>
struct Block {
  using Real = typename S::Value;
  using Wide = decltype(broadcast(S{}));
  static constexpr int kWidth = kLanes<Real>;

  alignas(64) Real field[S::kFields][kBlock];

  BOXNMS_INLINE S get(int lane) const {
    S shape;
    BOXNMS_UNROLL
    for (int f = 0; f < S::kFields; ++f) shape.field[f] = field[f][lane];
    return shape;
  }

  BOXNMS_INLINE void set(int lane, const S& shape) {
    BOXNMS_UNROLL
    for (int f = 0; f < S::kFields; ++f) field[f][lane] = shape.field[f];
  }

  // The vector of shapes that starts at `lane`.
  BOXNMS_INLINE Wide from(int lane) const {
    Wide shapes;
    BOXNMS_UNROLL
    for (int f = 0; f < S::kFields; ++f) shapes.field[f] = load(field[f] + lane);
    return shapes;
  }

  // Joins the bits that test(shapes, lane) gives for each vector.
  template <class Test>
  BOXNMS_INLINE unsigned mask(Test test) const {
    unsigned bits = 0;
    for (int lane = 0; lane < kBlock; lane += kWidth) bits |= test(from(lane), lane) << lane;
    return bits;
  }

  // A vector of bounds that together cover the block.
  BOXNMS_INLINE auto lane_bounds() const {
    auto wide = bounds_of(from(0));
    for (int lane = kWidth; lane < kBlock; lane += kWidth)
      wide = merged(wide, bounds_of(from(lane)));
    return wide;
  }
};

// The bounds that cover all lanes.
template <class V, int D>
BOXNMS_INLINE auto joined(const Bounds<V, D>& wide) {
  Bounds<ScalarOf<V>, D> bounds;
  BOXNMS_UNROLL
  for (int f = 0; f < bounds.kFields; ++f) {
    bounds.field[f] = is_greatest<D>(f) ? greatest_lane(wide.field[f]) : least_lane(wide.field[f]);
  }
  return bounds;
}

template <class Kind>
using BoxBlock = Block<BoxOf<Kind>>;

// The lanes among `live` that `box` suppresses.
template <class Kind>
BOXNMS_INLINE unsigned suppressed_lanes(const Criterion<Kind>& criterion, const BoxOf<Kind>& box,
                                        const BoxBlock<Kind>& block, unsigned live) {
  const auto wide = broadcast(box);
  return live & block.mask([&](const auto& others, int lane) __attribute__((always_inline)) {
    if constexpr (kIsCostly<Kind>) {
      if (!(criterion.may_suppress(wide, others) & live >> lane)) return 0u;
    }
    return criterion.suppresses(wide, others);
  });
}

// The lanes that may suppress or be suppressed by anything within `shape`.
template <class Kind, class S, class Other>
BOXNMS_INLINE unsigned reachable_lanes(const Criterion<Kind>& criterion, const S& shape,
                                       const Block<Other>& block) {
  const auto wide = broadcast(shape);
  return block.mask([&](const auto& others, int) __attribute__((always_inline)) {
    return criterion.may_suppress(wide, others);
  });
}

}  // namespace boxnms::cpu::BOXNMS_ISA
