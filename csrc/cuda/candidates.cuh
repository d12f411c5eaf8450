// Reading a job's scores, boxes and labels on the device.
#pragma once

#include "cuda/collectives.cuh"
#include "geometry/criterion.h"
#include "geometry/kinds.h"

namespace boxnms::cuda {

// An image's entries are the places where a candidate may be, in the order of their indices: one
// for each score, or one for each anchor if only its best class counts.
BOXNMS_INLINE uint32_t entry_count(const GreedyJob& job) {
  return job.best_class_only ? job.anchors : job.anchors * job.classes;
}

struct Entry {
  uint64_t key;
  uint32_t index;
  bool is_candidate;
};

BOXNMS_DEVICE bool is_allowed(const GreedyJob& job, uint32_t label) {
  return !job.class_mask ||
         static_cast<const uint8_t*>(job.class_mask.data)[job.class_mask.offset(label)];
}

BOXNMS_DEVICE uint64_t key_at(const GreedyJob& job, const View& scores, uint32_t index) {
  const uint32_t classes = job.classes;
  return load_score_key(scores, scores.offset(index / classes, index % classes));
}

BOXNMS_DEVICE Entry read_entry(const GreedyJob& job, const View& scores, uint32_t entry) {
  const uint32_t classes = job.classes;
  if (!job.best_class_only) {
    const uint64_t key = key_at(job, scores, entry);
    return {key, entry, job.candidates.contains(key) && is_allowed(job, entry % classes)};
  }
  uint64_t best = ~uint64_t{0};
  uint32_t label = 0;
  scores.visit([&](auto* typed) {
    for (uint32_t c = 0; c < classes; ++c) {
      const uint64_t key = score_key(typed[scores.offset(entry, c)]);
      if (key >= job.candidates.best && key < best) best = key, label = c;
    }
  });
  return {best, entry * classes + label, job.candidates.contains(best) && is_allowed(job, label)};
}

template <class Kind>
BOXNMS_DEVICE BoxOf<Kind> read_box(const View& boxes, int64_t offset, const Geometry& geometry) {
  using Real = typename Kind::Real;
  Real raw[Kind::kCoordinates];
  boxes.visit([&](auto* typed) {
    BOXNMS_UNROLL
    for (int k = 0; k < Kind::kCoordinates; ++k) {
      raw[k] = static_cast<Real>(typed[offset + k * boxes.strides[2]]);
    }
  });
  return Kind::decode(raw, geometry);
}

// A candidate as suppression needs it.
template <class Kind>
struct alignas(16) Member {
  BoxOf<Kind> box;
  uint32_t rank;  // In a tree only.
  int64_t label;
};

template <class Kind>
BOXNMS_DEVICE Member<Kind> read_member(const GreedyJob& job, int64_t image, uint32_t index) {
  const uint32_t classes = job.classes, anchor = index / classes, own_class = index % classes;
  const View boxes = job.boxes.at(image);
  int64_t label = job.label_by_class ? own_class : 0;
  if (job.labels.first) {
    const View labels = job.labels.at(image);
    label = labels.load<int64_t>(labels.offset(anchor));
  }
  return {read_box<Kind>(boxes, boxes.offset(anchor, own_class), job.geometry), 0, label};
}

template <class Kind>
BOXNMS_DEVICE bool conflicts(const Criterion<Kind>& criterion, const Member<Kind>& a,
                             const Member<Kind>& b) {
  if (a.label != b.label) return false;
  note_pair_test();
  return criterion.may_suppress(a.box, b.box) && criterion.suppresses(a.box, b.box);
}

}  // namespace boxnms::cuda
