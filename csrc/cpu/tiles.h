// Large scenes, cut into tiles that fit a core's cache and are solved independently. What depends
// on a neighbouring tile is left undecided (see IndexedSuppression) and solved afterwards.
#pragma once

#include <vector>

#include "cpu/suppress.h"

namespace boxnms::cpu::BOXNMS_ISA {

inline constexpr int64_t kTileSize = 32768;
inline constexpr int64_t kMaxWhole = 2 * kTileSize;

template <class Kind>
class Tiling {
 public:
  Tiling(const Scene<Kind>& scene, Item* items, int64_t count, Threads threads)
      : scene_(scene), threads_(threads), rows_(count) {
    cut(items, count);
    threads.for_each(tiles_.size(), [&](int64_t t) { load(tiles_[t]); });
  }

  // Leaves the kept items at the front of all, followed by the undecided ones, and returns the
  // number of each.
  std::pair<int64_t, int64_t> solve() {
    // In a dense scene doubt spreads through whole tiles. Once most have failed, skip the rest.
    std::atomic<int64_t> credit(tiles_.size() / 16);
    threads_.for_each(tiles_.size(), [&](int64_t t) {
      if (credit < 0) return;
      solve(tiles_[t]);
      credit += 2 * tiles_[t].undecided > tiles_[t].count ? -1 : 1;
    });
    int64_t undecided = 0;
    for (const Tile& tile : tiles_) undecided += tile.undecided;
    Buffer<Item> aside(undecided);
    Item *const items = tiles_[0].items, *end = items, *aside_end = aside;
    for (const Tile& tile : tiles_) {
      aside_end = std::copy_n(tile.items + tile.kept, tile.undecided, aside_end);
      memmove(end, tile.items, tile.kept * sizeof(Item));
      end += tile.kept;
    }
    std::copy(aside.data(), aside_end, end);
    return {end - items, undecided};
  }

 private:
  using Real = typename Kind::Real;

  // A tile has bounds for each band of sizes, or one huge box would make all its neighbours unsure.
  static constexpr int kBands = 4;
  static constexpr Real kBandRatio = 8 * Kind::kDims;

  struct Tile {
    Item* items;
    int64_t count;
    BoundsOf<Kind> bands[kBands] = {};
    BoundsOf<Kind> bounds = {};
    int64_t kept = 0;
    int64_t undecided = count;
  };

  struct Region {
    Item* items;
    int64_t count;
  };

  // Crowded regions wait in a list. Recursion could go as deep as the scene has scales.
  void cut(Item* items, int64_t count) {
    const auto read = [&](const Item* some, int64_t size, BoxBlock<Kind>& block) {
      Row<Kind> rows[kBlock];
      copy_rows<Kind>(scene_.source, some, size, rows);
      Rows<Kind>{rows, scene_.geometry}.decode(int64_t{0}, size, block);
    };
    std::vector<Region> crowded = {{items, count}};
    while (!crowded.empty()) {
      const Region region = crowded.back();
      crowded.pop_back();
      const int bits = std::min(bit_width(region.count / kTileSize) + 2, 11);
      sort_by_cell<Kind>(
          region.items, region.count, bits, Axes::kCentres, threads_, read,
          [&](const uint32_t* starts, int64_t cells) { join(region, starts, cells, crowded); });
    }
    const auto is_earlier = [](const Tile& a, const Tile& b) { return a.items < b.items; };
    std::sort(tiles_.begin(), tiles_.end(), is_earlier);
  }

  // Makes tiles of the largest runs of cells that are small enough.
  void join(Region region, const uint32_t* starts, int64_t cells, std::vector<Region>& crowded) {
    const int64_t size = starts[cells] - starts[0];
    if (size > kTileSize && cells > 1) {
      join(region, starts, cells / 2, crowded);
      join(region, starts + cells / 2, cells / 2, crowded);
    } else if (size > kTileSize && size < region.count) {
      crowded.push_back({region.items + starts[0], size});
    } else if (size > 0) {
      tiles_.push_back({region.items + starts[0], size});
    }
  }

  Rows<Kind> rows_of(const Tile& tile) const {
    return {rows_ + (tile.items - tiles_[0].items), scene_.geometry};
  }

  // Ranks a tile's boxes, copies them and finds their bounds.
  void load(Tile& tile) const {
    const Rows<Kind> rows = rows_of(tile);
    sort_items(tile.items, tile.count);
    copy_rows<Kind>(scene_.source, tile.items, tile.count, rows.data);
    std::array<BoundsOf<Kind, Vector<Real>>, kBands> bands;
    bands.fill(empty_bounds<Vector<Real>, Kind::kDims>());
    Real typical = 0;
    for (int64_t i = 0; i < tile.count; i += kBlock) {
      BoxBlock<Kind> block;
      rows.decode(i, tile.count - i, block);
      if (i == 0) typical = median_size(block);
      for (int lane = 0; lane < kBlock; lane += kLanes<Real>) {
        auto bounds = bounds_of(block.from(lane));
        Real limit = typical;
        for (int band = 0; band < kBands; ++band) {
          limit = band + 1 == kBands ? INFINITY : limit * kBandRatio;
          const auto inside = bounds.size() < limit;
          const auto wider = merged(bands[band], bounds);
          for (int f = 0; f < wider.kFields; ++f) {
            bands[band].field[f] = inside ? wider.field[f] : bands[band].field[f];
          }
          if (!Lanes<Vector<Real>>::at_least(bounds.size(), splat<Vector<Real>>(limit))) break;
          bounds.size() =
              inside ? splat<Vector<Real>>(INFINITY) : bounds.size();  // In no later band.
        }
      }
    }
    tile.bounds = empty_bounds<Real, Kind::kDims>();
    for (int band = 0; band < kBands; ++band) {
      tile.bands[band] = joined(bands[band]);
      tile.bounds = merged(tile.bounds, tile.bands[band]);
    }
  }

  static Real median_size(const BoxBlock<Kind>& block) {
    Real sizes[kBlock];
    for (int lane = 0; lane < kBlock; ++lane) sizes[lane] = bounds_of(block.get(lane)).size();
    std::nth_element(sizes, sizes + kBlock / 2, sizes + kBlock);
    return sizes[kBlock / 2];
  }

  void solve(Tile& tile) const {
    std::vector<BoundsOf<Kind>> neighbours;
    const auto meets = [&](const BoundsOf<Kind>& bounds) {
      return scene_.criterion.may_suppress(tile.bounds, bounds);
    };
    for (const Tile& other : tiles_) {
      if (&other == &tile || !meets(other.bounds)) continue;
      std::copy_if(other.bands, other.bands + kBands, std::back_inserter(neighbours), meets);
    }
    if (tile.count > kTileSize || is_mostly_border(tile, neighbours)) return;
    IndexedSuppression<Kind, true> suppression(scene_, tile.items, rows_of(tile), tile.count);
    for (const auto& bounds : neighbours) suppression.doubt(bounds);
    std::tie(tile.kept, tile.undecided) = suppression.run();
  }

  // Such a tile would decide too little to repay its tree. Its best boxes stand for all.
  bool is_mostly_border(const Tile& tile, const std::vector<BoundsOf<Kind>>& neighbours) const {
    const int64_t size = std::min<int64_t>(tile.count, 8 * kBlock);
    int64_t border = 0;
    for (int64_t i = 0; i < size; i += kBlock) {
      BoxBlock<Kind> block;
      rows_of(tile).decode(i, size - i, block);
      unsigned lanes = 0;
      for (const auto& bounds : neighbours)
        lanes |= reachable_lanes(scene_.criterion, bounds, block);
      border += __builtin_popcount(lanes & first_lanes(size - i));
    }
    return 3 * border > size;
  }

  const Scene<Kind>& scene_;
  Threads threads_;
  Buffer<Row<Kind>> rows_;
  std::vector<Tile> tiles_;
};

// Whether even a small sample suppresses much of itself. Then few boxes are kept, and most of
// them near a tile's border.
template <class Kind>
bool is_dense(Scene<Kind> scene, const Item* items, int64_t count) {
  constexpr int64_t kSize = 512;
  Buffer<Item> sample(kSize);
  for (int64_t k = 0; k < kSize; ++k) sample[k] = items[sampled(k, kSize, count)];
  scene.groups = nullptr;
  return suppress_whole(scene, sample, kSize, {}) < kSize * 3 / 4;
}

// Moves the kept items of one label to the front, in any order, and returns their number.
template <class Kind>
int64_t suppress(const Scene<Kind>& scene, Item* items, int64_t count, Threads threads) {
  int64_t kept = 0;
  for (bool shrinks = true;
       shrinks && count > kMaxWhole && !is_dense(scene, items + kept, count);) {
    const auto [decided, undecided] = Tiling<Kind>(scene, items + kept, count, threads).solve();
    shrinks = undecided < count / 4;
    kept += decided;
    count = undecided;
  }
  return kept + suppress_whole(scene, items + kept, count, threads);
}

}  // namespace boxnms::cpu::BOXNMS_ISA
