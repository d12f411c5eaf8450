#include "cuda/platform.h"

#include <cub/device/device_radix_sort.cuh>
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

void zero(void* memory, size_t bytes, Stream stream) {
  check(cudaMemsetAsync(memory, 0, bytes, stream));
}

void synchronize(Stream stream) { check(cudaStreamSynchronize(stream)); }

void radix_sort(void* scratch, size_t& scratch_bytes, const uint64_t* keys, uint64_t* sorted_keys,
                const uint32_t* values, uint32_t* sorted_values, int count, int bits,
                Stream stream) {
  check(cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, keys, sorted_keys, values,
                                        sorted_values, count, 0, bits, stream));
}

}  // namespace boxnms::cuda
