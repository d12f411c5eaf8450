// The ways to run a job. Each only queues work; engine.cu chooses among them.
#pragma once

#include "cuda/engine.h"

namespace boxnms::cuda {

// Where a greedy path writes: the kept boxes, or else each box's group.
struct Results {
  PaddedOutput kept;
  int64_t* groups;
};

// One block an image, best candidates first, until the cap. Takes every option.
void run_per_image(const GreedyJob& job, const PaddedOutput& output, Context& context);

// The bitmask of all pairs, for one image of one class. Writes no padding.
void run_masked(const GreedyJob& job, const Results& results, Context& context);
void run_masked(const OverlapsJob& job, const Results& results, Context& context);

// Parallel rounds over a spatial tree. Takes neither max_per_class nor max_candidates.
void run_rounds(const GreedyJob& job, const Results& results, Context& context);
inline constexpr int64_t kMaxTreeBoxes = int64_t{1} << 30;

void run_soft(const SoftJob& job, const KeptOutput& output, int64_t* count, Context& context);

}  // namespace boxnms::cuda
