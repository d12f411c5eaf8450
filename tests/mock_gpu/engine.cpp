// A stand-in for the kernels, so that the code around them can run on the mock's GPUs.
#include "cuda/engine.h"

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace boxnms::cuda {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// For nms it asks for two small arrays of scratch, and gives an answer that no real engine would:
// [-1].
int64_t run(const Call& call, Context& context) {
  const NmsCall* nms = std::get_if<NmsCall>(&call);
  if (!nms) return 0;
  context.mapped_count();
  context.allocate_bytes(10);
  context.allocate_bytes(300);
  nms->allocate(1).indices[0] = -1;
  return 1;
}

}  // namespace boxnms::cuda
