// Cuts a large scene into tiles, and tells which of them may affect each other. It needs only the
// boxes' hulls, so all kinds of one precision share it.
#pragma once

#include <vector>

#include "cpu/spatial_order.h"

namespace boxnms::cpu::BOXNMS_ISA {

// Consecutive items.
struct Stretch {
  Item* items;
  int64_t count;
};

// Reorders items into compact tiles of at most kTileSize, and returns those in the items' order. A
// tile is larger only where its boxes have one centre.
template <class Real, int kDims>
BOXNMS_NO_INLINE std::vector<Stretch> cut_into_tiles(const SpatialSort<Real, kDims, Item>& sort,
                                                     Stretch all) {
  // A grid has four to eight cells for each tile, so that tiles can follow the density. With more
  // cells than the limit, the sort's writes would leave the cache.
  static constexpr int kMaxBits = 11;
  const auto bits_for = [](int64_t size) {
    return std::min(bit_width(size / kTileSize) + 2, kMaxBits);
  };
  Buffer<uint32_t> starts((1 << kMaxBits) + 1);

  std::vector<Stretch> tiles;
  // Crowded cells wait in a list, since recursion could go as deep as the scene has scales.
  std::vector<Stretch> crowded = {all};
  while (!crowded.empty()) {
    const Stretch parent = crowded.back();
    crowded.pop_back();
    const int64_t cells = sort(parent.items, parent.count, bits_for(parent.count), starts);
    for (int64_t first = 0, span; first < cells; first += span) {
      // Cells whose numbers share a prefix are a compact region. Take the largest that fits a tile.
      span = first == 0 ? cells : int64_t{1} << lowest_bit(first);
      while (span > 1 && starts[first + span] - starts[first] > kTileSize) span /= 2;
      const Stretch region{parent.items + starts[first], starts[first + span] - starts[first]};
      if (region.count > kTileSize && region.count < parent.count) {
        crowded.push_back(region);
      } else if (region.count > 0) {
        tiles.push_back(region);
      }
    }
  }
  std::sort(tiles.begin(), tiles.end(), [](Stretch a, Stretch b) { return a.items < b.items; });
  return tiles;
}

// The bounds of a tile's boxes. They are kept apart for each band of sizes, since one huge box
// would otherwise put all boxes of the neighbouring tiles within reach.
template <class Real, int kDims>
struct TileBounds {
  using Hulls = HullBlock<Real, kDims>;
  static constexpr int kBands = 4;

  Bounds<Real, kDims> bands[kBands];
  Bounds<Real, kDims> whole;

  // read(first, hulls) decodes the 16 boxes from `first` on.
  static BOXNMS_NO_INLINE TileBounds of(int64_t count, FunctionRef<void(int64_t, Hulls&)> read) {
    std::array<Lanewise, kBands> lanewise;
    lanewise.fill(empty_bounds<V, kDims>());
    Real typical_size = 0;
    for (int64_t first = 0; first < count; first += kBlock) {
      Hulls hulls;
      read(first, hulls);
      if (first == 0) typical_size = median_size(hulls);
      for (int lane = 0; lane < kBlock; lane += kLanes<Real>) {
        add_to_bands(bounds_of(hulls.from(lane)), typical_size, lanewise);
      }
    }
    TileBounds bounds;
    bounds.whole = empty_bounds<Real, kDims>();
    for (int band = 0; band < kBands; ++band) {
      bounds.bands[band] = joined(lanewise[band]);
      bounds.whole = merged(bounds.whole, bounds.bands[band]);
    }
    return bounds;
  }

 private:
  using V = Vector<Real>;
  using Lanewise = Bounds<V, kDims>;

  // From one band to the next, a side grows about fourfold in 2D and threefold in 3D.
  static constexpr Real kBandRatio = 8 * kDims;

  static Real median_size(const Hulls& hulls) {
    Real sizes[kBlock];
    for (int lane = 0; lane < kBlock; ++lane) sizes[lane] = bounds_of(hulls.get(lane)).size();
    std::sort(sizes, sizes + kBlock);
    return sizes[kBlock / 2];
  }

  // Each box joins the first band whose limit is above its size.
  static BOXNMS_INLINE void add_to_bands(const Lanewise& boxes, Real typical_size,
                                         std::array<Lanewise, kBands>& bands) {
    Real lower_limit = 0;
    Real limit = typical_size;
    for (int band = 0; band < kBands; ++band) {
      limit = band + 1 == kBands ? INFINITY : limit * kBandRatio;
      const auto belongs = (boxes.size() >= lower_limit) & (boxes.size() < limit);
      const Lanewise wider = merged(bands[band], boxes);
      BOXNMS_UNROLL
      for (int f = 0; f < Lanewise::kFields; ++f) {
        bands[band].field[f] = belongs ? wider.field[f] : bands[band].field[f];
      }
      const bool has_larger = Lanes<V>::at_least(boxes.size(), splat<V>(limit));
      if (!has_larger) return;
      lower_limit = limit;
    }
  }
};

}  // namespace boxnms::cpu::BOXNMS_ISA
