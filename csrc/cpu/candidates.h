// From scores to items.
#pragma once

#include "cpu/sort.h"

namespace boxnms::cpu::BOXNMS_ISA {

// One image's scores, and the rules that make some of them candidates.
struct Scores {
  View view;  // [anchor, class]
  int64_t anchors;
  int64_t classes;
  KeyRange range;
  const KeyRange* class_ranges = nullptr;  // If not null, a further range for each class.
  bool best_class_only = false;            // This choice comes before the classes' ranges.
};

struct Found {
  int64_t count;
  bool is_complete;  // No candidate was left out.
};

// Writes an item for each of the best candidates, in no particular order. Where there are many more
// than `wanted`, it may stop at about so many. All that it leaves out are worse. `items`
// has room for one a score.
Found find_candidates(const Scores& scores, int64_t wanted, Item* items, Threads threads);

// Moves about `wanted` of the best items to the front, and returns how many: at least one.
int64_t take_best(Item* items, int64_t count, int64_t wanted);

}  // namespace boxnms::cpu::BOXNMS_ISA
