// The CUDA engine's entry points. Those that return a count wait for the stream once; the others
// only queue work.
#pragma once

#include "core/jobs.h"

struct CUstream_st;

namespace boxnms::cuda {

// What one call needs from its caller.
class Context {
 public:
  virtual CUstream_st* stream() = 0;

  // Device memory, aligned to 256 bytes, that stays valid for the work this call queues.
  virtual void* allocate_bytes(size_t bytes) = 0;

  // A word that kernels can write and the host can read after waiting for the stream.
  virtual int64_t* mapped_count() = 0;

  template <class T>
  T* allocate(int64_t count) {
    return static_cast<T*>(allocate_bytes(count * sizeof(T)));
  }

 protected:
  ~Context() = default;
};

int64_t nms(const GreedyJob& job, const AllocateKept& allocate, Context& context);
void padded(const GreedyJob& job, const PaddedOutput& output, Context& context);
void groups(const GreedyJob& job, int64_t* groups, Context& context);
int64_t soft(const SoftJob& job, const AllocateKept& allocate, Context& context);
int64_t from_overlaps(const OverlapsJob& job, const AllocateKept& allocate, Context& context);
void matrix(const MatrixJob& job, Context& context);

}  // namespace boxnms::cuda
