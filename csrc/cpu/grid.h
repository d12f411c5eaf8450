// Spatial order. It affects speed only: any order gives the same results.
#pragma once

#include "cpu/block.h"

namespace boxnms::cpu::BOXNMS_ISA {

// Element k of a sample of `size` from `count`, jittered so that no period in the input hides
// boxes.
BOXNMS_INLINE int64_t sampled(int64_t k, int64_t size, int64_t count) {
  const int64_t stride = count / size;
  return k * stride + (static_cast<uint32_t>(k * 0x9e3779b9u) * stride >> 32);
}

// Cuts the space of box centres and sides into 2^bits cells, fitted to a sample of the boxes. Each
// bit of a cell's number halves the axis that is then longest, measured in typical box sides, so a
// run of numbers with a common prefix is a compact region. Callers fit a new grid to a crowded
// cell, which is what copes with outliers, clusters and mixed sizes.
template <class Kind>
class Grid {
 public:
  template <class IndexAt>
  Grid(const BoxReader<Kind>& reader, int64_t count, IndexAt index_at, int max_bits) {
    V least[kAxes], greatest[kAxes], sides[kDims] = {}, sizes{}, weight{};
    std::fill_n(least, kAxes, largest<V>());
    std::fill_n(greatest, kAxes, -largest<V>());
    const int64_t size = std::min(count, 64 + count / 32);
    for (int64_t begin = 0; begin < size; begin += kBlock) {
      BoxBlock<Kind> block;
      reader.read(
          size - begin, [&](int k) { return index_at(sampled(begin + k, size, count)); }, block);
      for (int lane = 0; lane < kBlock; lane += kLanes<Real>) {
        const auto boxes = block.from(lane);
        const auto valid = boxes.size() > 0;
        V product = splat<V>(1);
        for (int a = 0; a < kAxes; ++a) {
          const V value = position(boxes, a);
          least[a] = valid ? minimum(least[a], value) : least[a];
          greatest[a] = valid ? maximum(greatest[a], value) : greatest[a];
          if (a < kDims) continue;
          sides[a - kDims] += valid ? value : V{};
          product *= value;
        }
        sizes += valid ? product : V{};
        weight += valid ? splat<V>(1) : V{};
      }
    }
    const auto sum = [](V vector) { return reduce(vector, std::plus<V>()); };
    Real length[kAxes], mean_size = sum(sizes) / sum(weight), size_of_means = 1;
    for (int a = 0; a < kAxes; ++a) {
      origin_[a] = reduce(least[a], minimum<V>);
      extent_[a] = reduce(greatest[a], maximum<V>) - origin_[a];
      const Real mean_side = sum(sides[a % kDims]) / sum(weight);
      const Real relative = extent_[a] / maximum(mean_side, extent_[a] * Real(1e-9));
      length[a] = extent_[a] > 0 ? maximum(relative, Real(1e-9)) : 0;
      if (a >= kDims) size_of_means *= mean_side, length[a] *= kSideWeight;
    }
    // Where wide and tall boxes mix, mean sides describe neither: stop once they are apart.
    const bool mixed = size_of_means > 2 * mean_size;
    while (bits_ < max_bits) {
      const int axis = std::max_element(length, length + kAxes) - length;
      if (!(length[axis] > 0)) break;
      length[axis] /= 2;
      axis_of_bit_[bits_++] = axis;
      if (mixed && axis >= kDims) max_bits = std::min(max_bits, bits_ + kDims - 1);
    }
  }

  int64_t cell_count() const { return int64_t{1} << bits_; }

  // Writes the cells of 16 boxes.
  BOXNMS_INLINE void locate(const BoxBlock<Kind>& block, uint16_t* cells) const {
    using Integers = Vector<int32_t, kLanes<Real>>;
    for (int lane = 0; lane < kBlock; lane += kLanes<Real>) {
      const auto boxes = block.from(lane);
      Integers digits[kAxes], cell{};
      BOXNMS_UNROLL
      for (int a = 0; a < kAxes; ++a) {
        const V fraction = (position(boxes, a) - origin_[a]) / extent_[a];
        const V clamped = fraction > 0 ? minimum(fraction, splat<V>(0.99999)) : V{};
        digits[a] = __builtin_convertvector(clamped * 65536, Integers);
      }
      for (int bit = 0; bit < bits_; ++bit) {
        Integers& own = digits[axis_of_bit_[bit]];
        cell += cell + (own >> 15);
        own = (own + own) & 0xffff;
      }
      store(cells + lane, __builtin_convertvector(cell, Vector<uint16_t, kLanes<Real>>));
    }
  }

 private:
  using Real = typename Kind::Real;
  using V = Vector<Real>;
  static constexpr int kDims = Kind::kDims;
  static constexpr int kAxes = 2 * kDims;
  static constexpr Real kSideWeight = 0.5;

  // Centres, then sides; both halved, so that no difference of two overflows.
  template <class Boxes>
  static BOXNMS_INLINE V position(const Boxes& boxes, int axis) {
    const V lo = boxes.lo(axis % kDims), hi = boxes.hi(axis % kDims);
    return axis < kDims ? Real(0.25) * lo + Real(0.25) * hi : Real(0.5) * hi - Real(0.5) * lo;
  }

  Real origin_[kAxes];
  Real extent_[kAxes];
  int bits_ = 0;
  uint8_t axis_of_bit_[16];
};

// Orders `entries` by the cells of a grid fitted to them; `index_of` gives an entry's candidate.
// Then calls use(starts, cells), where cell c holds the entries from starts[c] to starts[c + 1].
template <class Kind, class Entry, class IndexOf, class Use>
void sort_by_cell(const BoxReader<Kind>& reader, Entry* entries, int64_t count, IndexOf index_of,
                  int max_bits, Threads threads, Use use) {
  const Grid<Kind> grid(reader, count, [&](int64_t i) { return index_of(entries[i]); }, max_bits);
  Buffer<uint32_t> starts(grid.cell_count() + 1);
  {
    Buffer<uint16_t> cells(count + kBlock);
    Buffer<Entry> unsorted(count);
    threads = threads.worth(count, kPassGrain);
    threads.for_parts(block_count(count), [&](int64_t, int64_t first, int64_t last) {
      for (int64_t i = first * kBlock; i < last * kBlock; i += kBlock) {
        BoxBlock<Kind> block;
        reader.read(count - i, [&](int k) { return index_of(entries[i + k]); }, block);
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
