// Spatial order. It affects speed only: any order gives the same results.
#pragma once

#include "cpu/block.h"
#include "cpu/sort.h"

namespace boxnms::cpu::BOXNMS_ISA {

// Element k of a sample of `size` from `count`, jittered so that no period in the input hides
// boxes.
BOXNMS_INLINE int64_t sampled(int64_t k, int64_t size, int64_t count) {
  const int64_t stride = static_cast<uint32_t>(count) / static_cast<uint32_t>(size);
  return k * stride + (static_cast<uint32_t>(k * 0x9e3779b9u) * stride >> 32);
}

enum class Axes { kCentres, kCentresAndSides };

// Cuts the space of box centres and sides into 2^bits cells, fitted to a sample of the boxes. Each
// bit of a cell's number halves the axis that is then longest, measured in typical box sides, so a
// run of numbers with a common prefix is a compact region. Where no side is typical, it only cuts
// the sides into classes. Callers fit a new grid to a crowded cell, which is what copes with
// outliers, clusters, and small or thin boxes among large ones.
template <class Kind>
class Grid {
 public:
  Grid() {
    std::fill_n(least_, kAxes, largest<V>());
    std::fill_n(greatest_, kAxes, -largest<V>());
  }

  void observe(const BoxBlock<Kind>& block) {
    for (int lane = 0; lane < kBlock; lane += kLanes<Real>) {
      const auto boxes = block.from(lane);
      const auto valid = boxes.size() > 0;
      weight_ += valid ? splat<V>(1) : V{};
      BOXNMS_UNROLL
      for (int a = 0; a < kAxes; ++a) {
        const V value = position(boxes, a);
        least_[a] = valid ? minimum(least_[a], value) : least_[a];
        greatest_[a] = valid ? maximum(greatest_[a], value) : greatest_[a];
        if (a >= kDims) octave_sums_[a - kDims] += valid ? value : V{};
        if (a >= kDims) side_sums_[a - kDims] += valid ? half_side(boxes, a - kDims) : V{};
      }
    }
  }

  void fit(int max_bits, Axes axes) {
    const auto mean = [&](V sums) {
      return reduce(sums, std::plus<V>()) / reduce(weight_, std::plus<V>());
    };
    Real length[kAxes];
    bool mixed = false;
    for (int a = 0; a < kAxes; ++a) {
      origin_[a] = least_lane(least_[a]);
      const Real extent = greatest_lane(greatest_[a]) - origin_[a];
      scale_[a] = 65535 / extent;
      const Real side = mean(side_sums_[a % kDims]);
      if (a < kDims) {
        length[a] = extent > 0 ? std::clamp(extent / side, Real(1e-9), Real(1e9)) : 0;
      } else if (axes == Axes::kCentres) {
        length[a] = 0;
      } else {
        length[a] = extent * kSidesPerOctave;
        mixed |= octaves(splat<V>(side))[0] - mean(octave_sums_[a - kDims]) > kMixedOctaves;
      }
    }
    longer_ = length[1] > length[0];
    if (mixed) std::fill_n(length, kDims, 0);
    for (const Real shortest = mixed ? kClassOctaves * kSidesPerOctave : 0; bits_ < max_bits;) {
      int axis = 0;
      for (int a = 1; a < kAxes; ++a) axis = length[a] > length[axis] ? a : axis;
      if (!(length[axis] > shortest)) break;
      length[axis] /= 2;
      axis_of_bit_[bits_++] = axis;
    }
  }

  int64_t cell_count() const { return int64_t{1} << bits_; }

  // Writes the cells of 16 boxes. Those that overlap nothing go to the first, out of the way.
  BOXNMS_INLINE void locate(const BoxBlock<Kind>& block, uint16_t* cells) const {
    for (int lane = 0; lane < kBlock; lane += kLanes<Real>) {
      const auto boxes = block.from(lane);
      Integers digits[kAxes], cell{};  // An axis's next digit is in the sign bit.
      BOXNMS_UNROLL
      for (int a = 0; a < kAxes; ++a) {
        const V scaled = boxes.size() > 0 ? (position(boxes, a) - origin_[a]) * scale_[a] : V{};
        digits[a] = doubled(
            __builtin_convertvector(scaled > 0 ? minimum(scaled, splat<V>(65535)) : V{}, Integers),
            16);
      }
      for (int bit = 0; bit < bits_; ++bit) {
        const int axis = axis_of_bit_[bit];
        if (axis != longer_ || bit + 1 == bits_ || axis_of_bit_[bit + 1] != 1 - axis) {
          cell += cell - (digits[axis] >> 31);
          digits[axis] = doubled(digits[axis]);
          continue;
        }
        // Two cuts that make quadrants take a step of the Hilbert curve, which never jumps.
        const Integers along = digits[axis] >> 31, across = digits[1 - axis] >> 31;
        cell = 4 * cell + ((along & 3) ^ (across & 1));
        const Integers mirror = along & ~across;
        const Integers u = doubled(digits[axis]) ^ mirror, v = doubled(digits[1 - axis]) ^ mirror;
        digits[axis] = across ? u : v;
        digits[1 - axis] = across ? v : u;
        ++bit;
      }
      store(cells + lane, __builtin_convertvector(cell, Vector<uint16_t, kLanes<Real>>));
    }
  }

 private:
  using Real = typename Kind::Real;
  using V = Vector<Real>;
  using Integers = Vector<int32_t, kLanes<Real>>;
  static constexpr int kDims = Kind::kDims;
  static constexpr int kAxes = 2 * kDims;
  static constexpr Real kSidesPerOctave = 0.5;
  // Sides are mixed if their mean is this far above their geometric mean.
  static constexpr Real kMixedOctaves = 1.5;
  static constexpr Real kClassOctaves = 4;

  static BOXNMS_INLINE Integers doubled(Integers digits, int times = 1) {
    return bit_cast<Integers>(bit_cast<Vector<uint32_t, kLanes<Real>>>(digits) << times);
  }

  // Roughly log2, plus a constant.
  static BOXNMS_INLINE V octaves(V value) {
    using Bits = Vector<std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>>;
    return __builtin_convertvector(bit_cast<Bits>(value), V) * std::numeric_limits<Real>::epsilon();
  }

  // Lengths are halved, so that no difference overflows.
  template <class Boxes>
  static BOXNMS_INLINE V half_side(const Boxes& boxes, int d) {
    return magnitude(Real(0.5) * boxes.hi(d) - Real(0.5) * boxes.lo(d));
  }

  // Centres, then the logarithms of sides.
  template <class Boxes>
  static BOXNMS_INLINE V position(const Boxes& boxes, int axis) {
    if (axis >= kDims) return octaves(half_side(boxes, axis - kDims));
    return Real(0.25) * boxes.lo(axis) + Real(0.25) * boxes.hi(axis);
  }

  V least_[kAxes], greatest_[kAxes], side_sums_[kDims] = {}, octave_sums_[kDims] = {}, weight_{};
  Real origin_[kAxes];
  Real scale_[kAxes];
  int bits_ = 0;
  int longer_ = 0;  // Of the first two axes.
  uint8_t axis_of_bit_[16];
};

// Orders `entries` by the cells of a grid fitted to them. read(entries, count, block) decodes the
// boxes of up to 16. Then calls use(starts, cells), where cell c holds the entries from starts[c]
// to starts[c + 1].
template <class Kind, class Entry, class Read, class Use>
void sort_by_cell(Entry* entries, int64_t count, int max_bits, Axes axes, Threads threads,
                  Read read, Use use) {
  Grid<Kind> grid;
  const int64_t sample_size =
      std::min(count, 32 + std::min<int64_t>(count / 32, 512) + count / 512);
  for (int64_t begin = 0; begin < sample_size; begin += kBlock) {
    Entry sample[kBlock];
    const int64_t size = std::min<int64_t>(sample_size - begin, kBlock);
    for (int k = 0; k < size; ++k) sample[k] = entries[sampled(begin + k, sample_size, count)];
    BoxBlock<Kind> block;
    read(sample, size, block);
    grid.observe(block);
  }
  grid.fit(max_bits, axes);
  if (grid.cell_count() == 1) {
    const uint32_t all[] = {0, static_cast<uint32_t>(count)};
    return use(all, 1);
  }
  Buffer<uint32_t> starts(grid.cell_count() + 1);
  {
    Buffer<uint16_t> cells(count + kBlock);
    Buffer<Entry> unsorted(count);
    threads = threads.worth(count, kPassGrain);
    threads.for_parts(block_count(count), [&](int64_t, int64_t first, int64_t last) {
      for (int64_t i = first * kBlock; i < last * kBlock; i += kBlock) {
        BoxBlock<Kind> block;
        read(entries + i, std::min<int64_t>(count - i, kBlock), block);
        grid.locate(block, cells + i);
      }
      std::copy(entries + first * kBlock, entries + std::min(last * kBlock, count),
                unsorted + first * kBlock);
    });
    distribute(
        count, grid.cell_count(), starts, [cell = cells.data()](int64_t i) { return cell[i]; },
        [entries, from = unsorted.data()](int64_t i, uint32_t at) { entries[at] = from[i]; },
        threads);
  }
  use(starts.data(), grid.cell_count());
}

}  // namespace boxnms::cpu::BOXNMS_ISA
