// Sixteen shapes, field by field: the unit of all vector work.
#pragma once

#include "cpu/simd.h"
#include "cpu/sort.h"
#include "geometry/criterion.h"
#include "geometry/kinds.h"

namespace boxnms::cpu::BOXNMS_ISA {

inline constexpr int kBlock = 16;

// One bit for each of the first `count` lanes of a block.
BOXNMS_INLINE unsigned first_lanes(int64_t count) {
  return (1u << std::min<int64_t>(count, kBlock)) - 1;
}

BOXNMS_INLINE int64_t block_count(int64_t count) { return (count + kBlock - 1) / kBlock; }

template <class T, int D, int kExtra>
BOXNMS_INLINE Shape<Vector<T>, D, kExtra> broadcast(const Shape<T, D, kExtra>& shape) {
  Shape<Vector<T>, D, kExtra> wide;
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

  BOXNMS_INLINE Bounds<Real, S::kDims> bounds() const {
    auto wide = bounds_of(from(0));
    for (int lane = kWidth; lane < kBlock; lane += kWidth)
      wide = merged(wide, bounds_of(from(lane)));
    Bounds<Real, S::kDims> result;
    BOXNMS_UNROLL
    for (int d = 0; d < S::kDims; ++d) {
      result.lo(d) = reduce(wide.lo(d), minimum<Vector<Real>>);
      result.hi(d) = reduce(wide.hi(d), maximum<Vector<Real>>);
    }
    result.size() = reduce(wide.size(), minimum<Vector<Real>>);
    return result;
  }
};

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

// Reads and decodes the caller's boxes.
template <class Kind>
struct BoxReader {
  using Real = typename Kind::Real;

  View boxes;  // [anchor, class, coordinate]
  Geometry geometry;
  uint32_t classes = 1;

  // Lane k gets candidate index_at(k). Lanes from `count` on repeat the last one.
  template <class IndexAt>
  BOXNMS_INLINE void read(int64_t count, IndexAt index_at, BoxBlock<Kind>& block) const {
    int64_t offsets[kBlock];
    if (count >= kBlock) {
      for (int k = 0; k < kBlock; ++k) offsets[k] = index_at(k);
    } else {
      for (int k = 0; k < kBlock; ++k) offsets[k] = index_at(std::min<int64_t>(k, count - 1));
    }
    decode(offsets, block);
  }

  BOXNMS_INLINE void read(const Item* items, int64_t count, BoxBlock<Kind>& block) const {
    read(count, [items](int k) { return index_of(items[k]); }, block);
  }

 private:
  __attribute__((noinline)) void decode(int64_t* offsets, BoxBlock<Kind>& block) const {
    if (classes == 1) {
      for (int k = 0; k < kBlock; ++k) offsets[k] *= boxes.strides[0];
    } else {
      for (int k = 0; k < kBlock; ++k) {
        const uint32_t index = offsets[k];
        offsets[k] = boxes.offset(index / classes, index % classes);
      }
    }
    alignas(64) Real raw[Kind::kCoordinates][kBlock];
    boxes.visit([&](auto* typed) {
      for (int k = 0; k < kBlock; ++k) {
        BOXNMS_UNROLL
        for (int c = 0; c < Kind::kCoordinates; ++c) {
          raw[c][k] = static_cast<Real>(typed[offsets[k] + c * boxes.strides[2]]);
        }
      }
    });
    for (int lane = 0; lane < kBlock; lane += kLanes<Real>) {
      Vector<Real> coordinates[Kind::kCoordinates];
      for (int c = 0; c < Kind::kCoordinates; ++c) coordinates[c] = load(raw[c] + lane);
      const auto box = Kind::decode(coordinates, geometry);
      for (int f = 0; f < box.kFields; ++f) store(block.field[f] + lane, box.field[f]);
    }
  }
};

}  // namespace boxnms::cpu::BOXNMS_ISA
