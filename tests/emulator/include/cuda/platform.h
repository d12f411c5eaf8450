// Replaces csrc/cuda/platform.h and the parts of the CUDA language that the kernels use.
#pragma once

#include <tuple>

#include "machine.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __syncthreads() emulator::block_barrier(__FILE__, __LINE__)

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

unsigned __ballot_sync(unsigned mask, bool vote);
unsigned __shfl_sync(unsigned mask, unsigned value, int lane);
unsigned __shfl_xor_sync(unsigned mask, unsigned value, int distance);
unsigned __shfl_up_sync(unsigned mask, unsigned value, int distance);
unsigned atomicAdd(unsigned* word, unsigned value);
unsigned atomicOr(unsigned* word, unsigned value);
unsigned atomicAnd(unsigned* word, unsigned value);

struct CUstream_st;

namespace boxnms::cuda {

using Stream = CUstream_st*;

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 blocks, int threads, Stream,
            const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "Kernel parameters are limited to 4 KB.");
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  const auto call = [kernel, copies = std::tuple<Parameters...>(arguments...)] {
    std::apply(kernel, copies);
  };
  emulator::run_grid(
      blocks, threads,
      {[](const void* self) { (*static_cast<decltype(call)*>(self))(); }, &call, sizeof(call)});
}

template <class T>
T& shared() {
  static char type;
  return *static_cast<T*>(emulator::shared_instance(&type, sizeof(T)));
}

template <class T>
void store_16_bytes(T* to, const T& value) {
  static_assert(sizeof(T) == 16 && alignof(T) == 16);
  *to = value;
}

void note_pair_test();
void zero(void* memory, size_t bytes, Stream stream);
void synchronize(Stream stream);
void radix_sort(void* scratch, size_t& scratch_bytes, const uint64_t* keys, uint64_t* sorted_keys,
                const uint32_t* values, uint32_t* sorted_values, int count, int bits,
                Stream stream);

}  // namespace boxnms::cuda
