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
    threads_.for_each(tiles_.size(), [&](int64_t t) { solve(tiles_[t]); });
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

  struct Tile {
    Item* items;
    int64_t count;
    BoundsOf<Kind> bounds = {};
    int64_t kept = 0;
    int64_t undecided = count;
  };

  void cut(Item* items, int64_t count) {
    sort_by_cell<Kind>(
        items, count, std::min(bit_width(count / kTileSize) + 2, 11), Axes::kCentres, threads_,
        [&](const Item* some, int64_t size, BoxBlock<Kind>& block) {
          Row<Kind> rows[kBlock];
          copy_rows<Kind>(scene_.source, some, size, rows);
          Rows<Kind>{rows, scene_.geometry}.decode(int64_t{0}, size, block);
        },
        [&](const uint32_t* starts, int64_t cells) { join(items, count, starts, cells); });
  }

  // Makes tiles of the largest regions that are small enough.
  void join(Item* items, int64_t count, const uint32_t* starts, int64_t cells) {
    const int64_t size = starts[cells] - starts[0];
    if (size > kTileSize && cells > 1) {
      join(items, count, starts, cells / 2);
      join(items, count, starts + cells / 2, cells / 2);
    } else if (size > kTileSize && size < count) {
      cut(items + starts[0], size);
    } else if (size > 0) {
      tiles_.push_back({items + starts[0], size});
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
    auto bounds = empty_bounds<Vector<Real>, Kind::kDims>();
    for (int64_t i = 0; i < tile.count; i += kBlock) {
      BoxBlock<Kind> block;
      rows.decode(i, tile.count - i, block);
      bounds = merged(bounds, block.lane_bounds());
    }
    tile.bounds = joined(bounds);
  }

  void solve(Tile& tile) const {
    std::vector<const Tile*> neighbours;
    for (const Tile& other : tiles_) {
      if (&other != &tile && scene_.criterion.may_suppress(tile.bounds, other.bounds)) {
        neighbours.push_back(&other);
      }
    }
    if (tile.count > kTileSize || is_mostly_border(tile, neighbours)) return;
    IndexedSuppression<Kind, true> suppression(scene_, tile.items, rows_of(tile), tile.count);
    for (const Tile* other : neighbours) suppression.doubt(other->bounds);
    std::tie(tile.kept, tile.undecided) = suppression.run();
  }

  // Such a tile would decide too little to repay its tree. Its best boxes stand for all.
  bool is_mostly_border(const Tile& tile, const std::vector<const Tile*>& neighbours) const {
    const int64_t size = std::min<int64_t>(tile.count, 8 * kBlock);
    int64_t border = 0;
    for (int64_t i = 0; i < size; i += kBlock) {
      BoxBlock<Kind> block;
      rows_of(tile).decode(i, size - i, block);
      unsigned lanes = 0;
      for (const Tile* other : neighbours) {
        lanes |= reachable_lanes(scene_.criterion, other->bounds, block);
      }
      border += __builtin_popcount(lanes & first_lanes(size - i));
    }
    return 3 * border > size;
  }

  const Scene<Kind>& scene_;
  Threads threads_;
  Buffer<Row<Kind>> rows_;
  std::vector<Tile> tiles_;
};

// Moves the kept items of one label to the front, in any order, and returns their number.
template <class Kind>
int64_t suppress(const Scene<Kind>& scene, Item* items, int64_t count, Threads threads) {
  int64_t kept = 0;
  for (bool shrinks = true; shrinks && count > kMaxWhole;) {
    const auto [decided, undecided] = Tiling<Kind>(scene, items + kept, count, threads).solve();
    shrinks = undecided < count / 4;
    kept += decided;
    count = undecided;
  }
  return kept + suppress_whole(scene, items + kept, count, threads);
}

}  // namespace boxnms::cpu::BOXNMS_ISA
