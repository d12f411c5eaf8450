// All that the kernels and their launch sequences use of CUDA's runtime and of CUB. The test
// emulator replaces this header, and platform.cu with it.
#pragma once

#include <cuda_runtime.h>

#include "core/portable.h"

namespace boxnms::cuda {

using Stream = cudaStream_t;

// Throws unless `status` is success.
void check(cudaError_t status);

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 blocks, int threads, Stream stream,
            const Arguments&... arguments) {
  kernel<<<blocks, threads, 0, stream>>>(arguments...);
  check(cudaGetLastError());
}

// The block's one, uninitialised, instance of T in shared memory.
template <class T>
__device__ __forceinline__ T& shared() {
  __shared__ T instance;
  return instance;
}

// One 16-byte store, which nvcc does not make of a plain assignment.
template <class T>
__device__ __forceinline__ void store_16_bytes(T* to, const T& value) {
  __stwb(reinterpret_cast<uint4*>(to), bit_cast<uint4>(value));
}

// Marks a comparison of two boxes, for the emulator to count.
__device__ __forceinline__ void note_pair_test() {}

void zero(void* memory, size_t bytes, Stream stream);

void synchronize(Stream stream);

// A stable sort by the low `bits` of the keys. With null `scratch`, only sets `scratch_bytes`.
void radix_sort(void* scratch, size_t& scratch_bytes, const uint64_t* keys, uint64_t* sorted_keys,
                const uint32_t* values, uint32_t* sorted_values, int count, int bits,
                Stream stream);

}  // namespace boxnms::cuda
