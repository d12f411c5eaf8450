// Chooses a path from sizes that the host knows. docs/design.md describes the paths.
#include "cuda/limits.h"
#include "cuda/paths.h"
#include "cuda/platform.h"

namespace boxnms::cuda {
namespace {

template <class Queue>
int64_t wait_for_count(Context& context, Queue queue) {
  int64_t* count = context.mapped_count();
  queue(count);
  synchronize(context.stream());
  return *count;
}

PaddedOutput indices_only(int64_t slots, const AllocateKept& allocate, int64_t* count) {
  return {slots, allocate(slots).indices, count, nullptr, nullptr, nullptr};
}

}  // namespace

int64_t nms(const GreedyJob& job, const AllocateKept& allocate, Context& context) {
  return wait_for_count(context, [&](int64_t* count) {
    const PaddedOutput output = indices_only(job.max_output, allocate, count);
    if (job.anchors > kWindow / 2 && job.anchors <= kMaxMasked) {
      run_masked(job, {output, nullptr}, context);
    } else {
      padded(job, output, context);
    }
  });
}

void padded(const GreedyJob& job, const PaddedOutput& output, Context& context) {
  const int64_t candidates = job.anchors * job.classes;
  // The tree sorts every score, passing or not, so a dense head stays off it for longer.
  const bool few = job.max_output <= (job.classes > 1 ? kMaxMasked : kMaxBlockOutput);
  const bool limited = job.max_per_class < candidates || job.max_candidates < candidates;
  if (few || limited || candidates <= kMaxMasked || job.images > kMaxTreeBoxes / candidates) {
    run_per_image(job, output, context);
  } else {
    run_rounds(job, {output, nullptr}, context);
  }
}

void groups(const GreedyJob& job, int64_t* groups, Context& context) {
  if (job.anchors <= kMaxMasked) return run_masked(job, {{}, groups}, context);
  run_rounds(job, {{}, groups}, context);
}

int64_t soft(const SoftJob& job, const AllocateKept& allocate, Context& context) {
  return wait_for_count(
      context, [&](int64_t* count) { run_soft(job, allocate(job.max_output), count, context); });
}

int64_t from_overlaps(const OverlapsJob& job, const AllocateKept& allocate, Context& context) {
  return wait_for_count(context, [&](int64_t* count) {
    run_masked(job, {indices_only(job.max_output, allocate, count), nullptr}, context);
  });
}

}  // namespace boxnms::cuda
