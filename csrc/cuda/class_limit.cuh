// max_per_class, applied by one block to kept boxes in rank order.
#pragma once

#include "core/jobs.h"
#include "cuda/collectives.cuh"

namespace boxnms::cuda {

inline bool limits_classes(const GreedyJob& job) {
  return job.max_per_class < job.anchors * job.classes;
}

struct ClassLimit {
  uint32_t* seen;  // The kept boxes of each class so far. Null if there is no limit.
  uint32_t most;

  // The caller needs a barrier before the counts are used.
  BOXNMS_DEVICE void reset(uint32_t classes) const {
    if (!seen) return;
    for (uint32_t c = thread(); c < classes; c += blockDim.x) seen[c] = 0;
  }

  BOXNMS_DEVICE bool is_full(uint32_t own_class) const { return seen && seen[own_class] >= most; }

  // Counts a window, with at most one kept box a thread. Returns whether this thread's box is kept
  // and within the limit. The caller needs a barrier before the counts are used again.
  template <int kThreads>
  BOXNMS_DEVICE bool admit(bool is_kept, uint32_t own_class) const {
    if (!seen) return is_kept;
    struct Classes {
      uint32_t of[kThreads];
    };
    Classes& classes = shared<Classes>();
    const uint32_t place = block_votes(is_kept).before;
    if (is_kept) classes.of[place] = own_class;
    __syncthreads();
    uint32_t earlier = is_kept ? seen[own_class] : most;
    for (uint32_t k = 0; k < place && earlier < most; ++k) earlier += classes.of[k] == own_class;
    __syncthreads();
    if (is_kept) atomicAdd(seen + own_class, 1u);
    return earlier < most;
  }
};

}  // namespace boxnms::cuda
