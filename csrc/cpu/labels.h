// Splits a problem by label.
#pragma once

#include "cpu/sort.h"

namespace boxnms::cpu::BOXNMS_ISA {

// A candidate's label is its entry in `values`, or else its index modulo `classes`.
struct Labels {
  View values;
  uint32_t classes = 1;
};

// Moves the items that it keeps to the front and returns their number. It keeps a lone item.
using SolveLabel = FunctionRef<int64_t(Item* items, int64_t count, Threads threads)>;

// Calls `solve` on the items of each label that has several. Moves all kept items to the front and
// returns their number. Labels run side by side, except those of more than `shared_above` items,
// which get all the threads in turn.
int64_t solve_each_label(const Labels& labels, Item* items, int64_t count, int64_t shared_above,
                         Threads threads, SolveLabel solve);

}  // namespace boxnms::cpu::BOXNMS_ISA
