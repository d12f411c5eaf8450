// The edge of the engine. The caller's tensors, of any dtype, strides and format, are read here and
// become keys and Members.
#pragma once

#include "cuda/collectives.cuh"
#include "geometry/criterion.h"
#include "geometry/kinds.h"

namespace boxnms::cuda {

// Entries are the places of an image where a candidate may be, in the order of their indices: one
// for each score, or one for each anchor if only its best class counts.
BOXNMS_INLINE uint32_t entry_count(const GreedyJob& job) {
  return job.best_class_only ? job.anchors : job.anchors * job.classes;
}

struct Entry {
  uint64_t key;
  uint32_t index;  // anchor * classes + class
  bool is_candidate;
};

// A decoded box with its label.
template <class Kind>
struct alignas(16) Member {
  BoxOf<Kind> box;
  uint32_t tag;  // A number that belongs to the member's user, such as its rank.
  int64_t label;
};

template <class Kind>
BOXNMS_DEVICE bool conflicts(const Criterion<Kind>& criterion, const Member<Kind>& a,
                             const Member<Kind>& b) {
  note_pair_test();
  return a.label == b.label && criterion.may_suppress(a.box, b.box) &&
         criterion.suppresses(a.box, b.box);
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

// Reads the boxes and labels of one image, and gives each Member a tag of 0.
template <class Kind>
BOXNMS_DEVICE Member<Kind> read_member(const View& boxes, const View& labels, uint32_t anchor,
                                       uint32_t own_class, const Geometry& geometry) {
  const int64_t label = labels ? labels.load<int64_t>(labels.offset(anchor)) : 0;
  return {read_box<Kind>(boxes, boxes.offset(anchor, own_class), geometry), 0, label};
}

// One image of a job.
struct Image {
  const GreedyJob& job;
  const uint32_t classes;
  const View boxes;
  const View scores;
  const View labels;  // Absent labels have no leading dimensions, so they stay absent.

  BOXNMS_DEVICE Image(const GreedyJob& job, int64_t image)
      : job(job),
        classes(job.classes),
        boxes(job.boxes.at(image)),
        scores(job.scores.at(image)),
        labels(job.labels.at(image)) {}

  BOXNMS_DEVICE uint32_t class_of(uint32_t index) const { return index % classes; }

  BOXNMS_DEVICE bool is_allowed(uint32_t own_class) const {
    const View& mask = job.class_mask;
    return !mask || static_cast<const uint8_t*>(mask.data)[mask.offset(own_class)];
  }

  BOXNMS_DEVICE uint64_t key(uint32_t index) const {
    return load_score_key(scores, scores.offset(index / classes, class_of(index)));
  }

  BOXNMS_DEVICE Entry entry(uint32_t number) const {
    Entry found = job.best_class_only ? best_class(number) : Entry{key(number), number, false};
    found.is_candidate = job.candidates.contains(found.key) && is_allowed(class_of(found.index));
    return found;
  }

  template <class Kind>
  BOXNMS_DEVICE Member<Kind> member(uint32_t index) const {
    Member<Kind> found =
        read_member<Kind>(boxes, labels, index / classes, class_of(index), job.geometry);
    if (job.label_by_class) found.label = class_of(index);
    return found;
  }

 private:
  // NaN has keys on both sides of the numbers. Those before them are skipped here, and those after
  // them win only where the anchor has no number, which makes it no candidate.
  BOXNMS_DEVICE Entry best_class(uint32_t anchor) const {
    Entry best{~uint64_t{0}, anchor * classes, false};
    scores.visit([&](auto* typed) {
      for (uint32_t c = 0; c < classes; ++c) {
        const uint64_t key = score_key(typed[scores.offset(anchor, c)]);
        if (key < job.candidates.best || key >= best.key) continue;
        best.key = key;
        best.index = anchor * classes + c;
      }
    });
    return best;
  }
};

}  // namespace boxnms::cuda
