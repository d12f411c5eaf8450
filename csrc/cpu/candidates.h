// From scores to items.
#pragma once

#include "cpu/sort.h"

namespace boxnms::cpu::BOXNMS_ISA {

// Writes an item for each score of [anchors, classes] whose key is in `range`, in no particular
// order, and returns their number. `items` has room for all.
int64_t find_candidates(const View& scores, int64_t anchors, int64_t classes, KeyRange range,
                        Item* items, Threads threads);

// The same for one image of a job, with the job's rules for classes applied.
int64_t find_candidates(const GreedyJob& job, int64_t image, Item* items, Threads threads);

// Moves about `wanted` of the best items to the front, and returns how many: at least one.
int64_t take_best(Item* items, int64_t count, int64_t wanted);

}  // namespace boxnms::cpu::BOXNMS_ISA
