// One image of a greedy call.
#pragma once

#include "cpu/rows.h"

namespace boxnms::cpu::BOXNMS_ISA {

// A kept box suppresses those for which `criterion.exceeds` holds.
template <class Criterion>
struct Scene {
  using Kind = typename Criterion::Kind;

  Source source;
  Geometry geometry;
  Criterion criterion;
  int64_t* groups;  // If not null, it gets each suppressed candidate's suppressor.

  // A plain scene has none, and is compiled without them.
  BOXNMS_INLINE bool has_groups() const { return !Criterion::kIsPlain && groups; }

  BOXNMS_INLINE void record_group(Item suppressed, Item suppressor) const {
    groups[index_of(suppressed)] = index_of(suppressor);
  }
};

}  // namespace boxnms::cpu::BOXNMS_ISA
