// Puts boxes in spatial order. It needs only their hulls, so all kinds of one precision share it.
#pragma once

#include "cpu/grid.h"
#include "cpu/sort.h"

namespace boxnms::cpu::BOXNMS_ISA {

// The position of element k of a sample of `size` from `count`. Each lies somewhere in its own
// stretch of the input, so that no period in the input hides boxes.
BOXNMS_INLINE int64_t sampled(int64_t k, int64_t size, int64_t count) {
  constexpr uint32_t kGoldenRatio = 0x9e3779b9u;  // As a fraction of 2^32.
  const int64_t stretch = static_cast<uint32_t>(count) / static_cast<uint32_t>(size);
  const uint32_t fraction = k * kGoldenRatio;
  return k * stretch + (fraction * stretch >> 32);
}

// A grid is fitted to two blocks, a 32nd of up to 16,384 boxes, and a 512th of all. A poor fit only
// leaves a cell crowded.
inline int64_t grid_sample_size(int64_t count) {
  return std::min(count, 2 * kBlock + std::min<int64_t>(count / 32, 512) + count / 512);
}

// A stable sort of entries by their cells.
template <class Entry>
BOXNMS_NO_INLINE void sort_by_cell(Entry* entries, const uint16_t* cells, int64_t count,
                                   int64_t cell_count, uint32_t* starts, Threads threads) {
  Buffer<Entry> unsorted(count);
  threads.for_parts(count, [&](int64_t, int64_t begin, int64_t end) {
    std::copy(entries + begin, entries + end, unsorted + begin);
  });
  const auto cell_of = [cells](int64_t i) { return cells[i]; };
  const auto place = [entries, from = unsorted.data()](int64_t i, uint32_t position) {
    entries[position] = from[i];
  };
  distribute(count, cell_count, starts, cell_of, place, threads);
}

// An Entry stands for a box.
template <class Real, int kDims, class Entry>
struct SpatialSort {
  using Hulls = HullBlock<Real, kDims>;

  Axes axes;
  Threads threads;
  // Decodes the boxes of the first 16 entries, or of all if `count` is less.
  FunctionRef<void(const Entry* entries, int64_t count, Hulls& hulls)> read;

  // Orders entries by the cells of a grid that is fitted to them, and returns the number of cells,
  // at most 2^max_bits. Cell c then has the entries from starts[c] to before starts[c + 1].
  BOXNMS_NO_INLINE int64_t operator()(Entry* entries, int64_t count, int max_bits,
                                      uint32_t* starts) const {
    Grid<Real, kDims> grid;
    observe_sample(entries, count, grid);
    grid.fit(max_bits, axes);
    if (grid.cell_count() == 1) {
      starts[0] = 0;
      starts[1] = count;
      return 1;
    }
    Buffer<uint16_t> cells(count + kBlock);
    const Threads workers = threads.worth(count, kPassGrain);
    workers.for_parts(block_count(count), [&](int64_t, int64_t first_block, int64_t end_block) {
      for (int64_t i = first_block * kBlock; i < end_block * kBlock; i += kBlock) {
        Hulls hulls;
        read(entries + i, count - i, hulls);
        grid.locate(hulls, cells + i);
      }
    });
    sort_by_cell(entries, cells, count, grid.cell_count(), starts, workers);
    return grid.cell_count();
  }

 private:
  void observe_sample(const Entry* entries, int64_t count, Grid<Real, kDims>& grid) const {
    const int64_t sample_size = grid_sample_size(count);
    for (int64_t first = 0; first < sample_size; first += kBlock) {
      Entry sample[kBlock];
      const int64_t size = std::min<int64_t>(sample_size - first, kBlock);
      for (int k = 0; k < size; ++k) sample[k] = entries[sampled(first + k, sample_size, count)];
      Hulls hulls;
      read(sample, size, hulls);
      grid.observe(hulls);
    }
  }
};

// Orders row numbers so that any 16 in a row are near each other and alike in size.
template <class Real, int kDims>
BOXNMS_NO_INLINE void arrange_rows(const SpatialSort<Real, kDims, uint32_t>& sort, uint32_t* rows,
                                   int64_t count) {
  if (count <= kMaxCellSize) return;
  // A grid has a cell for every two to four boxes, until its counters would leave the cache.
  const auto bits_for = [](int64_t size) { return std::min(bit_width(size) - 2, 14); };
  Buffer<uint32_t> starts((1 << bits_for(count)) + 1);

  // Crowded cells wait in a list, since recursion could go as deep as the scene has scales. Those
  // that wait have no box in common, which bounds their number.
  struct Cell {
    uint32_t* rows;
    int64_t count;
  };
  Buffer<Cell> crowded(count / kMaxCellSize);
  int64_t waiting = 0;
  crowded[waiting++] = {rows, count};
  while (waiting > 0) {
    const Cell parent = crowded[--waiting];
    const int64_t cells = sort(parent.rows, parent.count, bits_for(parent.count), starts);
    for (int64_t cell = 0; cell < cells; ++cell) {
      const int64_t size = starts[cell + 1] - starts[cell];
      const bool can_be_cut = size < parent.count;
      if (size > kMaxCellSize && can_be_cut)
        crowded[waiting++] = {parent.rows + starts[cell], size};
    }
  }
}

}  // namespace boxnms::cpu::BOXNMS_ISA
