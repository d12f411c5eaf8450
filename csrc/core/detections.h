// The layout of fixed-shape results.
#pragma once

#include "core/jobs.h"

namespace boxnms {

// Copies one element bit for bit, or writes zero if `from` is negative.
BOXNMS_INLINE void copy_element(const View& source, int64_t from, void* target, int64_t to) {
  const auto copy = [&](auto zero) {
    using Bits = decltype(zero);
    static_cast<Bits*>(target)[to] = from < 0 ? zero : static_cast<const Bits*>(source.data)[from];
  };
  switch (source.element_size()) {
    case 1:
      return copy(uint8_t{});
    case 2:
      return copy(uint16_t{});
    case 4:
      return copy(uint32_t{});
    default:
      return copy(uint64_t{});
  }
}

// Fills one slot of an image with a kept candidate, or with padding if `candidate` is -1.
BOXNMS_INLINE void write_slot(const GreedyJob& job, const PaddedOutput& output, int64_t image,
                              int64_t slot, int32_t candidate) {
  const bool padding = candidate < 0;
  const int32_t anchor = padding ? -1 : candidate / static_cast<int32_t>(job.classes);
  const int32_t label = padding ? -1 : candidate % static_cast<int32_t>(job.classes);
  const int64_t at = image * output.slots + slot;
  output.indices[at] = anchor;
  if (!output.labels) return;
  output.labels[at] = label;
  const View scores = job.scores.at(image);
  copy_element(scores, padding ? -1 : scores.offset(anchor, label), output.scores, at);
  const View boxes = job.boxes.at(image);
  const int width = coordinate_count(job.geometry.format);
  for (int k = 0; k < width; ++k) {
    copy_element(boxes, padding ? -1 : boxes.offset(anchor, label, k), output.boxes,
                 at * width + k);
  }
}

}  // namespace boxnms
