// A grid over boxes, whose cells are numbered in spatial order. It affects speed only: any order
// gives the same results.
#pragma once

#include "cpu/block.h"
#include "geometry/hilbert.h"

namespace boxnms::cpu::BOXNMS_ISA {

enum class Axes { kCentres, kCentresAndSides };

// Cuts the space of box centres and sides into cells, fitted to a sample of the boxes. Each bit of
// a cell's number halves the axis that is then longest, measured in typical box sides. So a run of
// numbers with a common prefix is a compact region. Where no side is typical, the grid only cuts
// the sides into classes.
//
// Callers fit a new grid to a crowded cell. That is what copes with outliers, clusters, and small
// or thin boxes among large ones.
template <class Real, int kDims>
class Grid {
 public:
  using Hulls = HullBlock<Real, kDims>;
  static constexpr int kMaxBits = 16;

  Grid() {
    std::fill_n(least_, kAxes, largest<V>());
    std::fill_n(greatest_, kAxes, -largest<V>());
  }

  // Adds boxes to the sample. Those that overlap nothing do not count.
  BOXNMS_NO_INLINE void observe(const Hulls& block) {
    for (int lane = 0; lane < kBlock; lane += kLanes<Real>) {
      const auto boxes = block.from(lane);
      const auto counts = boxes.size() > 0;
      observed_ += counts ? splat<V>(1) : V{};
      BOXNMS_UNROLL
      for (int axis = 0; axis < kAxes; ++axis) {
        const V value = position(boxes, axis);
        least_[axis] = counts ? minimum(least_[axis], value) : least_[axis];
        greatest_[axis] = counts ? maximum(greatest_[axis], value) : greatest_[axis];
        if (axis < kDims) continue;
        octave_sums_[axis - kDims] += counts ? value : V{};
        side_sums_[axis - kDims] += counts ? half_side(boxes, axis - kDims) : V{};
      }
    }
  }

  // Chooses at most 2^max_bits cells for the sample.
  BOXNMS_NO_INLINE void fit(int max_bits, Axes axes) {
    Real lengths[kAxes];  // In typical sides.
    bool has_mixed_sides = false;
    for (int axis = 0; axis < kAxes; ++axis) {
      origin_[axis] = least_lane(least_[axis]);
      const Real extent = greatest_lane(greatest_[axis]) - origin_[axis];
      scale_[axis] = kLastStep / extent;
      const Real side = mean(side_sums_[axis % kDims]);
      if (axis < kDims) {
        lengths[axis] = extent > 0 ? std::clamp(extent / side, 1 / kLongest, kLongest) : 0;
      } else if (axes == Axes::kCentres) {
        lengths[axis] = 0;
      } else {
        lengths[axis] = extent * kSidesPerOctave;
        const Real spread = octaves(splat<V>(side))[0] - mean(octave_sums_[axis - kDims]);
        has_mixed_sides |= spread > kMixedOctaves;
      }
    }
    longer_axis_ = lengths[1] > lengths[0] ? 1 : 0;
    if (has_mixed_sides) std::fill_n(lengths, kDims, 0);

    const Real shortest_to_cut = has_mixed_sides ? kClassOctaves * kSidesPerOctave : 0;
    while (bits_ < max_bits) {
      const int axis = std::max_element(lengths, lengths + kAxes) - lengths;
      if (!(lengths[axis] > shortest_to_cut)) break;
      lengths[axis] /= 2;
      axis_of_bit_[bits_++] = axis;
    }
  }

  int64_t cell_count() const { return int64_t{1} << bits_; }

  // Writes the cells of 16 boxes. Those that overlap nothing go to the first, out of the way.
  BOXNMS_NO_INLINE void locate(const Hulls& block, uint16_t* cells) const {
    // Each cut takes the leading bit of one axis's place.
    Places places[kAxes];
    BOXNMS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) places[axis] = places_along(axis, block);
    Places cell = {};
    for (int bit = 0; bit < bits_; ++bit) {
      const int axis = axis_of_bit_[bit];
      // Two cuts that make quadrants are taken together, as a step of the Hilbert curve.
      const bool makes_quadrants =
          axis == longer_axis_ && bit + 1 < bits_ && axis_of_bit_[bit + 1] == 1 - axis;
      BOXNMS_UNROLL
      for (int k = 0; k < kBitVectors; ++k) {
        if (makes_quadrants) {
          cell[k] = cell[k] << 2 | hilbert_step(places[axis][k], places[1 - axis][k]);
        } else {
          cell[k] = cell[k] << 1 | places[axis][k] >> 31;
          places[axis][k] <<= 1;
        }
      }
      if (makes_quadrants) ++bit;
    }
    using Cells = Vector<uint16_t, kLanes<uint32_t>>;
    for (int k = 0; k < kBitVectors; ++k) {
      store(cells + k * kLanes<uint32_t>, __builtin_convertvector(cell[k], Cells));
    }
  }

 private:
  using V = Vector<Real>;
  static constexpr int kBitVectors = kBlock / kLanes<uint32_t>;
  using Places = std::array<Vector<uint32_t>, kBitVectors>;  // One for each box of a block.

  // The axes are the centres' coordinates, and then the logarithms of the sides.
  static constexpr int kAxes = 2 * kDims;
  // An axis has this many steps after the first, so that all bits of a cell could cut it.
  static constexpr Real kLastStep = (1 << kMaxBits) - 1;
  // This bounds an axis's length in sides, which would otherwise be infinite for points.
  static constexpr Real kLongest = 1e9;
  // Doubling a side lowers an IoU about as much as moving the box by half a side.
  static constexpr Real kSidesPerOctave = 0.5;
  // Sides are mixed if their mean is this far above their geometric mean. A detector's lie
  // within 1.
  static constexpr Real kMixedOctaves = 1.5;
  // Mixed sides are cut into classes of at most this span, within which the mean is typical again.
  static constexpr Real kClassOctaves = 4;

  Real mean(V sums) const { return sum_of_lanes(sums) / sum_of_lanes(observed_); }

  // Roughly log2, plus a constant: a float's bits, read as an integer, rise evenly with it.
  static BOXNMS_INLINE V octaves(V value) {
    using Bits = decltype(value < value);
    return __builtin_convertvector(bit_cast<Bits>(value), V) * std::numeric_limits<Real>::epsilon();
  }

  // All lengths are halved, so that no difference overflows.
  template <class Boxes>
  static BOXNMS_INLINE V half_side(const Boxes& boxes, int d) {
    return magnitude(Real(0.5) * boxes.hi(d) - Real(0.5) * boxes.lo(d));
  }

  template <class Boxes>
  static BOXNMS_INLINE V position(const Boxes& boxes, int axis) {
    if (axis >= kDims) return octaves(half_side(boxes, axis - kDims));
    return Real(0.25) * boxes.lo(axis) + Real(0.25) * boxes.hi(axis);
  }

  // The boxes' steps along one axis, in the leading bits.
  BOXNMS_INLINE Places places_along(int axis, const Hulls& block) const {
    int32_t steps[kBlock];
    BOXNMS_UNROLL_TWICE
    for (int lane = 0; lane < kBlock; lane += kLanes<Real>) {
      const auto boxes = block.from(lane);
      const V scaled = (position(boxes, axis) - origin_[axis]) * scale_[axis];
      const auto is_inside = (boxes.size() > 0) & (scaled > 0);  // This is false for NaN.
      const V step = is_inside ? minimum(scaled, splat<V>(kLastStep)) : V{};
      store(steps + lane, __builtin_convertvector(step, Vector<int32_t, kLanes<Real>>));
    }
    Places places = bit_cast<Places>(steps);
    BOXNMS_UNROLL
    for (auto& place : places) place <<= 32 - kMaxBits;
    return places;
  }

  // These describe the sample, with a partial result in each lane.
  V observed_{};
  V least_[kAxes];
  V greatest_[kAxes];
  V side_sums_[kDims] = {};
  V octave_sums_[kDims] = {};

  Real origin_[kAxes];
  Real scale_[kAxes];
  int bits_ = 0;
  int longer_axis_ = 0;  // Of the first two.
  uint8_t axis_of_bit_[kMaxBits];
};

}  // namespace boxnms::cpu::BOXNMS_ISA
