// Greedy suppression of one image's candidates.
#pragma once

#include "cpu/sort.h"

namespace boxnms::cpu::BOXNMS_ISA {

// Moves the kept items to the front, in any order, and returns their number. If `groups` is not
// null, it gets each suppressed candidate's suppressor.
int64_t suppress(const GreedyJob& job, int64_t image, Item* items, int64_t count, int64_t* groups,
                 Threads threads);

}  // namespace boxnms::cpu::BOXNMS_ISA
