#include "cuda/platform.h"

#include <cub/device/device_radix_sort.cuh>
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
