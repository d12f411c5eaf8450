// Large scenes, cut into tiles that fit a core's cache and are solved independently. What depends
// on a neighbouring tile is left unsure; see the note in tree_suppression.h.
//
// Note: when tiles are given up
//
// Where most boxes end up unsure, tiles are wasted work. Four checks notice that. Each is listed
// with the scene that slows down most without it, at 200,000 to a million boxes.
//
// - is_crowded, in suppress.cpp: identical boxes, 2.5 times.
// - is_mostly_border, here: a few huge boxes under IoS, 1.8 times.
// - The count of failures, here: rotated boxes of a sliced image without labels, 6 times.
// - kVisitsPerBoxInTile, in tree_suppression.h: a crowd on a border, 8 times.
#pragma once

#include <atomic>

#include "cpu/tile_layout.h"
#include "cpu/tree_suppression.h"

namespace boxnms::cpu::BOXNMS_ISA {

template <class Criterion>
class Tiling {
 public:
  Tiling(const Scene<Criterion>& scene, Item* items, int64_t count, Threads threads)
      : scene_(scene),
        items_(items),
        threads_(threads),
        tiles_(cut({items, count})),
        bounds_(tiles_.size()),
        rows_(count) {}

  // Moves the kept items of all tiles to the front, followed by the unsure ones.
  Outcome solve() {
    threads_.for_each(tiles_.size(), [&](int64_t tile) { load(tile); });
    Buffer<Outcome> outcomes(tiles_.size());
    // A tile fails if it leaves most of its boxes unsure. Once failures clearly outnumber
    // successes, the remaining tiles are left unsure without a try.
    const int64_t most_excess_failures = tiles_.size() / kTilesPerSpareFailure;
    std::atomic<int64_t> excess_failures{0};
    threads_.for_each(tiles_.size(), [&](int64_t tile) {
      const int64_t count = tiles_[tile].count;
      outcomes[tile] = {0, count};
      if (excess_failures > most_excess_failures) return;
      outcomes[tile] = solve_tile(tile);
      const bool has_failed = outcomes[tile].unsure > count / 2;
      excess_failures += has_failed ? 1 : -1;
    });
    return gather(outcomes);
  }

 private:
  using Kind = typename Criterion::Kind;
  using Real = typename Kind::Real;
  using Hulls = typename Rows<Kind>::Hulls;
  using BandedBounds = TileBounds<Real, Kind::kDims>;

  // A large scene may begin with a crowded corner, which should not cost it all its tiles.
  static constexpr int64_t kTilesPerSpareFailure = 16;
  // A sample of this size gives the share of the border to within about 4%.
  static constexpr int64_t kBorderSample = 8 * kBlock;
  // Unsure boxes make their neighbours unsure too, so well before half, few are left to decide.
  static constexpr double kMostBorder = 1.0 / 3;

  std::vector<Stretch> cut(Stretch all) const {
    const auto read = [&](const Item* items, int64_t count, Hulls& hulls) {
      const auto read_boxes = [&](BoxBlock<Kind>& boxes) {
        read_block<Kind>(scene_.source, items, count, scene_.geometry, boxes);
      };
      Rows<Kind>::keep_hulls(read_boxes, hulls);
    };
    return cut_into_tiles<Real, Kind::kDims>({Axes::kCentres, threads_, read}, all);
  }

  Rows<Kind> rows_of(Stretch tile) const {
    return {rows_ + (tile.items - items_), scene_.geometry};
  }

  // Ranks a tile's boxes, copies them and finds their bounds.
  void load(int64_t number) const {
    const Stretch tile = tiles_[number];
    const Rows<Kind> rows = rows_of(tile);
    sort_items(tile.items, tile.count);
    rows.copy(scene_.source, tile.items, tile.count);
    bounds_[number] = BandedBounds::of(tile.count, [&](int64_t first, Hulls& hulls) {
      rows.keep_hulls([&](auto& boxes) { rows.decode(first, tile.count - first, boxes); }, hulls);
    });
  }

  // The other tiles' bands that are within reach of this tile.
  std::vector<BoundsOf<Kind>> neighbours_of(size_t number) const {
    const auto is_in_reach = [&](const BoundsOf<Kind>& other) {
      return scene_.criterion.may_exceed(bounds_[number].whole, other);
    };
    std::vector<BoundsOf<Kind>> neighbours;
    for (size_t other = 0; other < tiles_.size(); ++other) {
      if (other == number || !is_in_reach(bounds_[other].whole)) continue;
      for (const BoundsOf<Kind>& band : bounds_[other].bands) {
        if (is_in_reach(band)) neighbours.push_back(band);
      }
    }
    return neighbours;
  }

  // Such a tile would decide too little to repay its tree. Its best boxes stand for all.
  bool is_mostly_border(Stretch tile, const std::vector<BoundsOf<Kind>>& neighbours) const {
    const int64_t size = std::min(tile.count, kBorderSample);
    int64_t border = 0;
    for (int64_t first = 0; first < size; first += kBlock) {
      BoxBlock<Kind> block;
      rows_of(tile).decode(first, size - first, block);
      unsigned lanes = 0;
      for (const auto& bounds : neighbours)
        lanes |= lanes_in_reach(scene_.criterion, bounds, block);
      border += __builtin_popcount(lanes & first_lanes(size - first));
    }
    return border > kMostBorder * size;
  }

  Outcome solve_tile(int64_t number) const {
    const Stretch tile = tiles_[number];
    const std::vector<BoundsOf<Kind>> neighbours = neighbours_of(number);
    if (is_mostly_border(tile, neighbours)) return {0, tile.count};
    TreeSuppression<Criterion, true> suppression(scene_, tile.items, rows_of(tile), tile.count);
    for (const BoundsOf<Kind>& bounds : neighbours) suppression.mark_unsure_near(bounds);
    return suppression.solve();
  }

  Outcome gather(const Outcome* outcomes) const {
    int64_t unsure_count = 0;
    for (size_t tile = 0; tile < tiles_.size(); ++tile) unsure_count += outcomes[tile].unsure;
    Buffer<Item> unsure(unsure_count);
    Outcome total{0, 0};
    for (size_t tile = 0; tile < tiles_.size(); ++tile) {
      const Item* own = tiles_[tile].items;
      std::copy_n(own + outcomes[tile].kept, outcomes[tile].unsure, unsure + total.unsure);
      memmove(items_ + total.kept, own, outcomes[tile].kept * sizeof(Item));
      total.kept += outcomes[tile].kept;
      total.unsure += outcomes[tile].unsure;
    }
    std::copy_n(unsure.data(), total.unsure, items_ + total.kept);
    return total;
  }

  const Scene<Criterion>& scene_;
  Item* const items_;
  const Threads threads_;
  const std::vector<Stretch> tiles_;
  Buffer<BandedBounds> bounds_;
  Buffer<Row<Kind>> rows_;
};

}  // namespace boxnms::cpu::BOXNMS_ISA
