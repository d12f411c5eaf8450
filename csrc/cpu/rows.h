// From the caller's boxes to blocks, in two steps. Coordinates are first copied, in the order that
// is wanted, into compact rows; all later reads then stay in cache and see one dtype and stride.
#pragma once

#include "cpu/block.h"
#include "cpu/sort.h"

namespace boxnms::cpu::BOXNMS_ISA {

template <class Real, int kCount>
struct Coordinates {
  Real of[kCount];
};

template <class Kind>
using Row = Coordinates<typename Kind::Real, Kind::kCoordinates>;

template <class Kind, class OffsetAt>
void copy_rows_at(const View& boxes, int64_t count, OffsetAt offset_at, Row<Kind>* rows) {
  using Real = typename Kind::Real;
  constexpr int kAhead = 96;
  boxes.visit([=, step = boxes.strides[2]](auto* typed) {
    if (std::is_same_v<decltype(typed), const Real*> && step == 1) {
      for (int64_t i = 0; i < count; ++i) {
        if (i + kAhead < count) __builtin_prefetch(typed + offset_at(i + kAhead));
        memcpy(rows + i, typed + offset_at(i), sizeof(*rows));
      }
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      const auto* box = typed + offset_at(i);
      BOXNMS_UNROLL
      for (int c = 0; c < Kind::kCoordinates; ++c) rows[i].of[c] = converted<Real>(box[c * step]);
    }
  });
}

template <class Kind>
void copy_rows_from(const View& boxes, const int64_t* offsets, int64_t count, Row<Kind>* rows) {
  copy_rows_at<Kind>(boxes, count, [offsets](int64_t i) { return offsets[i]; }, rows);
}

struct Source {
  View boxes;  // [anchor, class, coordinate]
  uint32_t classes = 1;
};

template <class Kind>
void copy_rows(const Source& source, const Item* items, int64_t count, Row<Kind>* rows) {
  const int64_t by_anchor = source.boxes.strides[0], by_class = source.boxes.strides[1];
  const uint32_t classes = source.classes;
  const auto offset_at = [=](int64_t i) {
    const uint32_t index = index_of(items[i]);
    return classes == 1 ? index * by_anchor
                        : index / classes * by_anchor + index % classes * by_class;
  };
  copy_rows_at<Kind>(source.boxes, count, offset_at, rows);
}

// Each decode() fills a block with up to 16 rows. Lanes from `count` on repeat the last one.
template <class Kind>
struct Rows {
  using Real = typename Kind::Real;

  Row<Kind>* data;
  Geometry geometry;

  void decode(int64_t first, int64_t count, BoxBlock<Kind>& block) const {
    decode_at(count, [from = data + first](int k) { return from[k].of; }, block);
  }

  void decode(const uint32_t* positions, int64_t count, BoxBlock<Kind>& block) const {
    decode_at(count, [from = data, positions](int k) { return from[positions[k]].of; }, block);
  }

 private:
  template <class RowAt>
  static BOXNMS_INLINE void transpose(RowAt row_at, Vector<Real>* columns) {
    if constexpr (std::is_same_v<Real, float>) {  // Six columns are two overlapping fours.
      constexpr int kRest = Kind::kCoordinates - 4;
      if (kRest) load_columns([&](int k) { return row_at(k) + kRest; }, columns + kRest);
      load_columns(row_at, columns);
    } else {
      BOXNMS_UNROLL
      for (int c = 0; c < Kind::kCoordinates; ++c) {
        Real column[kLanes<Real>];
        BOXNMS_UNROLL
        for (int k = 0; k < kLanes<Real>; ++k) column[k] = row_at(k)[c];
        columns[c] = load(column);
      }
    }
  }

  template <class RowAt>
  BOXNMS_INLINE void decode_at(int64_t count, RowAt row_at, BoxBlock<Kind>& block) const {
    const int last = std::min<int64_t>(count, kBlock) - 1;
    for (int lane = 0; lane < kBlock; lane += kLanes<Real>) {
      Vector<Real> columns[Kind::kCoordinates];
      if (count >= kBlock) {
        transpose([&](int k) { return row_at(lane + k); }, columns);
      } else {
        transpose([&](int k) { return row_at(std::min(lane + k, last)); }, columns);
      }
      const auto box = Kind::decode(columns, geometry);
      BOXNMS_UNROLL
      for (int f = 0; f < box.kFields; ++f) store(block.field[f] + lane, box.field[f]);
    }
  }
};

}  // namespace boxnms::cpu::BOXNMS_ISA
