// A stand-in for the kernels, so that the code around them can run on the mock's GPUs.
#include "cuda/engine.h"

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace boxnms::cuda {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// It asks for two small arrays of scratch, and gives an answer that no real engine would: [-1].
int64_t nms(const GreedyJob&, const AllocateKept& allocate, Context& context) {
  context.mapped_count();
  context.allocate_bytes(10);
  context.allocate_bytes(300);
  allocate(1).indices[0] = -1;
  return 1;
}

void padded(const GreedyJob&, const PaddedOutput&, Context&) {}
void groups(const GreedyJob&, int64_t*, Context&) {}
void matrix(const MatrixJob&, Context&) {}
int64_t soft(const SoftJob&, const AllocateKept&, Context&) { throw std::logic_error("unused"); }
int64_t from_overlaps(const OverlapsJob&, const AllocateKept&, Context&) {
  throw std::logic_error("unused");
}

}  // namespace boxnms::cuda
