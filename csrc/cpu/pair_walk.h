// Where one argument of box_iou has its box for each pair, in the order of the result.
#pragma once

#include <algorithm>

#include "core/view.h"

namespace boxnms::cpu::BOXNMS_ISA {

class PairWalk {
 public:
  struct Dimension {
    int64_t size;
    int64_t stride;  // In elements. It is 0 where the box stays the same.
  };

  // Starts at pair number `first`.
  PairWalk(const BatchedView& boxes, Dimension rows, Dimension columns, int64_t first) {
    add_outer(columns);
    add_outer(rows);
    for (int d = 0; d < boxes.rank; ++d) {
      add_outer({boxes.sizes[d], boxes.byte_strides[d] / boxes.first.element_size()});
    }
    for (int d = 0; d < rank_; ++d) {
      places_[d] = first % dimensions_[d].size;
      first /= dimensions_[d].size;
      offset_ += places_[d] * dimensions_[d].stride;
    }
  }

  // Writes the offsets of the next `count` pairs' boxes.
  void next(int64_t count, int64_t* offsets) {
    const Dimension inner = dimensions_[0];
    while (count > 0) {
      const int64_t run = std::min(count, inner.size - places_[0]);
      BOXNMS_NO_UNROLL
      for (int64_t k = 0, offset = offset_; k < run; ++k, offset += inner.stride) {
        offsets[k] = offset;
      }
      offsets += run;
      count -= run;
      advance(run);
    }
  }

  // The offset of the next pair's box.
  int64_t offset() const { return offset_; }

  // Moves past the next `count` pairs if their boxes are `stride` apart. Returns whether it did.
  bool skip_run(int64_t count, int64_t stride) {
    const Dimension inner = dimensions_[0];
    if (inner.stride != stride || places_[0] + count > inner.size) return false;
    advance(count);
    return true;
  }

 private:
  // Dimensions merge where they can, so that runs are long.
  void add_outer(Dimension outer) {
    if (outer.size == 1) return;
    Dimension& last = dimensions_[rank_ - 1];
    if (last.size == 1) {
      last = outer;
    } else if (outer.stride == last.size * last.stride) {
      last.size *= outer.size;
    } else {
      dimensions_[rank_++] = outer;
    }
  }

  // Moves along the innermost dimension, and carries into the outer ones as a counter does.
  void advance(int64_t steps) {
    for (int d = 0; d < rank_; ++d, steps = 1) {
      places_[d] += steps;
      offset_ += steps * dimensions_[d].stride;
      if (places_[d] < dimensions_[d].size) return;
      offset_ -= places_[d] * dimensions_[d].stride;
      places_[d] = 0;
    }
  }

  static constexpr int kMaxRank = kMaxBatchRank + 2;

  Dimension dimensions_[kMaxRank] = {{1, 0}};  // Innermost first.
  int64_t places_[kMaxRank] = {};
  int rank_ = 1;
  int64_t offset_ = 0;
};

}  // namespace boxnms::cpu::BOXNMS_ISA
