#include "cuda/platform.h"

#include <stdexcept>
#include <string>

namespace boxnms::cuda {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  std::string message = std::string("CUDA error in torchnms: ") + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice) {
    message += ". Reinstall it from source with TORCH_CUDA_ARCH_LIST set to this GPU's capability.";
  }
  if (status == cudaErrorInsufficientDriver) {
    message += ". Update the driver, or reinstall it from source with the nvcc of torch's CUDA.";
  }
  throw std::runtime_error(message);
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
