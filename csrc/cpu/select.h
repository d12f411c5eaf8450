// One image's result: candidates and caps around suppress().
#pragma once

#include "cpu/sort.h"

namespace boxnms::cpu::BOXNMS_ISA {

// Leaves the result at the front of `items`, best first, and returns its length. `items` has room
// for one a score.
int64_t select(const GreedyJob& job, int64_t image, Item* items, Threads threads);

}  // namespace boxnms::cpu::BOXNMS_ISA
