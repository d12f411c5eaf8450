// The layout of fixed-shape results.
#pragma once

#include "core/jobs.h"

namespace boxnms {

// What padding holds in place of an index or a label, and of a score or a coordinate. Each is the
// same in every byte, so that memset can write it.
inline constexpr int kPaddingIndex = -1;
inline constexpr int kPaddingValue = 0;

// Copies one element bit for bit, or writes padding if `from` is negative.
BOXNMS_INLINE void copy_element(const View& source, int64_t from, void* target, int64_t to) {
  const auto copy_as = [&](auto example) {
    using Bits = decltype(example);
    const Bits* elements = static_cast<const Bits*>(source.data);
    static_cast<Bits*>(target)[to] = from < 0 ? Bits{kPaddingValue} : elements[from];
  };
  switch (source.element_size()) {
    case 1:
      return copy_as(uint8_t{});
    case 2:
      return copy_as(uint16_t{});
    case 4:
      return copy_as(uint32_t{});
    default:
      return copy_as(uint64_t{});
  }
}

// Fills one slot of an image with a kept candidate, or with padding if `candidate` is -1.
BOXNMS_INLINE void write_slot(const GreedyJob& job, const PaddedOutput& output, int64_t image,
                              int64_t slot, int32_t candidate) {
  const bool is_padding = candidate < 0;
  const int32_t classes = job.classes;
  const int32_t anchor = is_padding ? kPaddingIndex : candidate / classes;
  const int32_t label = is_padding ? kPaddingIndex : candidate % classes;
  const int64_t at = image * output.slots + slot;
  output.indices[at] = anchor;
  if (!output.labels) return;
  output.labels[at] = label;
  const View scores = job.scores.at(image);
  copy_element(scores, is_padding ? -1 : scores.offset(anchor, label), output.scores, at);
  const View boxes = job.boxes.at(image);
  const int width = job.geometry.coordinates;
  BOXNMS_NO_UNROLL
  for (int k = 0; k < width; ++k) {
    const int64_t from = is_padding ? -1 : boxes.offset(anchor, label, k);
    copy_element(boxes, from, output.boxes, at * width + k);
  }
}

// Pads all of an image's slots from `first` on, on the host. Most of a detector's are padding.
inline void pad_slots(const GreedyJob& job, const PaddedOutput& output, int64_t image,
                      int64_t first) {
  const auto pad = [&](void* array, int64_t slot_bytes, int padding) {
    char* start = static_cast<char*>(array) + (image * output.slots + first) * slot_bytes;
    memset(start, padding, (output.slots - first) * slot_bytes);
  };
  pad(output.indices, sizeof(int64_t), kPaddingIndex);
  if (!output.labels) return;
  pad(output.labels, sizeof(int64_t), kPaddingIndex);
  pad(output.scores, job.scores.first.element_size(), kPaddingValue);
  pad(output.boxes, job.boxes.first.element_size() * job.geometry.coordinates, kPaddingValue);
}

}  // namespace boxnms
