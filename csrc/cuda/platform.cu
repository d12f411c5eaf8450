#include "cuda/platform.h"

#include <stdexcept>
#include <string>

namespace boxnms::cuda {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  // It starts as torch's own message does, which is what handlers look for.
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status) +
                           " (seen in torchnms)");
}

void synchronize(Stream stream) { check(cudaStreamSynchronize(stream)); }

int multiprocessor_count() {
  int device = 0;
  check(cudaGetDevice(&device));
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
  return count;
}

}  // namespace boxnms::cuda
