// Chooses a path from sizes that the host knows. docs/design.md describes the paths.
#include "cuda/class_limit.cuh"
#include "cuda/inputs.cuh"
#include "cuda/limits.h"
#include "cuda/paths.h"

namespace boxnms::cuda {
namespace {

template <class Queue>
int64_t wait_for_count(Context& context, Queue queue) {
  int64_t* count = context.mapped_count();
  queue(count);
  synchronize(context.stream());
  return *count;
}

// The caller cuts this result to its count, so no slots are declared, and none is padded.
Results indices_only(int64_t capacity, const AllocateKept& allocate, int64_t* count) {
  return {{/*slots=*/0, allocate(capacity).indices, count, nullptr, nullptr, nullptr}, nullptr};
}

// The cap has no part in this choice, so a capped call never costs more than an uncapped one.
void run_boxes(const GreedyJob& job, const Results& results, Context& context) {
  // A batch may have as many pairs as the largest single image.
  constexpr int64_t kMaxPairs = int64_t{kMaxAllPairs} * kMaxAllPairs;
  const bool has_few_pairs =
      job.anchors <= kMaxAllPairs && job.images <= kMaxPairs / (job.anchors * job.anchors);
  if (has_few_pairs || job.anchors <= kMaxAllPairsInAnyBatch) {
    run_all_pairs(job, results, context);
  } else {
    run_tree(job, results, context);
  }
}

void run_classes(const GreedyJob& job, const PaddedOutput& output, Context& context) {
  // The tree's scratch and grids must allow for every score passing, so a head with many scores
  // stays off it up to a larger cap.
  const bool has_many_scores = entry_count(job) > kMaxLaunchBound;
  const bool has_small_cap = job.max_output <= (has_many_scores ? kMaxHeadCap : kMaxSmallHeadCap);
  // Boxes that max_per_class hides still suppress other classes, so then no cap bounds the work.
  const bool needs_hidden_boxes = limits_classes(job) && !job.label_by_class;
  if (!needs_hidden_boxes && (has_small_cap || entry_count(job) <= kMaxBatch)) {
    run_head(job, output, context);
  } else {
    run_tree(job, {output, nullptr}, context);
  }
}

}  // namespace

int64_t nms(const GreedyJob& job, const AllocateKept& allocate, Context& context) {
  return wait_for_count(context, [&](int64_t* count) {
    run_boxes(job, indices_only(job.max_output, allocate, count), context);
  });
}

void padded(const GreedyJob& job, const PaddedOutput& output, Context& context) {
  const bool is_multiclass = output.labels != nullptr;
  if (is_multiclass) {
    run_classes(job, output, context);
  } else {
    run_boxes(job, {output, nullptr}, context);
  }
}

void groups(const GreedyJob& job, int64_t* groups, Context& context) {
  run_boxes(job, {{}, groups}, context);
}

int64_t soft(const SoftJob& job, const AllocateKept& allocate, Context& context) {
  return wait_for_count(
      context, [&](int64_t* count) { run_soft(job, allocate(job.max_output), count, context); });
}

int64_t from_overlaps(const OverlapsJob& job, const AllocateKept& allocate, Context& context) {
  return wait_for_count(context, [&](int64_t* count) {
    run_all_pairs(job, indices_only(job.max_output, allocate, count), context);
  });
}

}  // namespace boxnms::cuda
