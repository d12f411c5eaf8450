// Finds which of 32 boxes another box may overlap, with a few table look-ups and no loop over them.
// Each dimension of the boxes' hull is cut into 32 strips. For each strip, one table has the boxes
// that start in it or before it, and another those that end before it. Labels have a table too.
//
// Note: the filter misses no overlap. Boxes overlap only if lo < hi + offset in exact arithmetic,
// in each dimension, for the `lo` of either and the `hi` of the other. Every step from a coordinate
// to its strip is monotonic, rounding included, so the two strips may be equal but never in the
// other order. That is also why float32 is enough for every kind of box.
#pragma once

#include "cuda/inputs.cuh"

namespace boxnms::cuda {

template <class Kind>
class GroupFilter {
 public:
  using Real = typename Kind::Real;

  // One warp, with a box in each lane, fills a filter in shared memory.
  BOXNMS_DEVICE void fill(const Member<Kind>& own, Real offset) {
    Strips strips[kDims];
    BOXNMS_UNROLL
    for (int d = 0; d < kDims; ++d) {
      strips[d] = Strips::over_warp(own.box.lo(d), own.box.hi(d) + offset);
      started_by_[d][lane()] = 0;
      ended_before_[d][lane()] = 0;
      if (lane() == 0) strips_[d] = strips[d];
    }
    BOXNMS_UNROLL
    for (uint32_t first = 0; first < kLabelHashes; first += kWarp) with_label_[first + lane()] = 0;
    __syncwarp();

    const unsigned own_bit = 1u << lane();
    atomicOr(with_label_ + hash_of(own.label), own_bit);
    BOXNMS_UNROLL
    for (int d = 0; d < kDims; ++d) {
      atomicOr(started_by_[d] + strips[d].of(own.box.lo(d)), own_bit);
      const uint32_t after_end = strips[d].of(own.box.hi(d) + offset) + 1;
      if (after_end < kWarp) atomicOr(ended_before_[d] + after_end, own_bit);
    }
    __syncwarp();

    // A box has one bit in a table so far, so a running sum carries it on to all later strips.
    BOXNMS_UNROLL
    for (int d = 0; d < kDims; ++d) {
      started_by_[d][lane()] = warp_running_sum(started_by_[d][lane()]);
      ended_before_[d][lane()] = warp_running_sum(ended_before_[d][lane()]);
    }
  }

  // A bit for each box of the group that may have this one's label and overlap it.
  BOXNMS_DEVICE unsigned near(const Member<Kind>& other, Real offset) const {
    note_pair_test();
    unsigned boxes = with_label_[hash_of(other.label)];
    BOXNMS_UNROLL
    for (int d = 0; d < kDims; ++d) {
      const Strips strips = strips_[d];
      boxes &= started_by_[d][strips.of(other.box.hi(d) + offset)];
      boxes &= ~ended_before_[d][strips.of(other.box.lo(d))];
    }
    return boxes;
  }

 private:
  static constexpr int kDims = Kind::kDims;
  static constexpr uint32_t kLabelHashes = 128;

  struct alignas(8) Strips {
    float origin;
    float per_unit;

    // Both numbers are made finite, and the second positive, so that `of` never meets NaN.
    static BOXNMS_DEVICE Strips over_warp(float lo, float hi) {
      const auto least = [](float a, float b) { return minimum(a, b); };
      const float origin = clamped(warp_reduce(lo, least), -FLT_MAX, FLT_MAX);
      const float end = -warp_reduce(-hi, least);
      return {origin, clamped(kWarp / (end - origin), FLT_MIN, FLT_MAX)};
    }

    BOXNMS_DEVICE uint32_t of(float coordinate) const {
      return clamped((coordinate - origin) * per_unit, 0, kWarp - 1);
    }
  };

  static BOXNMS_DEVICE float clamped(float value, float least, float most) {
    return minimum(maximum(value, least), most);
  }

  static BOXNMS_DEVICE uint32_t hash_of(int64_t label) {
    return static_cast<uint64_t>(label ^ label >> 32) % kLabelHashes;
  }

  Strips strips_[kDims];
  unsigned started_by_[kDims][kWarp];
  unsigned ended_before_[kDims][kWarp];
  unsigned with_label_[kLabelHashes];
};

}  // namespace boxnms::cuda
