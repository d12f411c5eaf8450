// A stable device-wide sort. Small inputs are bound by launches, so they take one or two.
#pragma once

#include "cuda/collectives.cuh"
#include "cuda/engine.h"
#include "cuda/limits.h"

namespace boxnms::cuda {

template <class KeyOf>
__global__ void __launch_bounds__(kSortChunk)
    sort_chunks(const KeyOf key_of, const int count, uint64_t* keys, uint32_t* values) {
  const int i = grid_thread();
  uint64_t key = i < count ? key_of(i) : ~uint64_t{0};
  uint32_t value = i;
  block_sort<kSortChunk>(key, value, lesser<int>(count - blockIdx.x * kSortChunk, kSortChunk));
  if (i >= count) return;
  values[i] = value;
  if (keys) keys[i] = key;
}

inline constexpr int kKeyThreads = 256;

template <class KeyOf>
__global__ void __launch_bounds__(kKeyThreads)
    write_keys(const KeyOf key_of, const int count, uint64_t* keys, uint32_t* values) {
  const int i = grid_thread();
  if (i >= count) return;
  keys[i] = key_of(i);
  values[i] = i;
}

// Sorts arrays of one length, and reuses its scratch for each.
class Sorter {
 public:
  Sorter(int count, Context& context);

  // The numbers below `count`, by the low `bits` of key_of(number) and then by number.
  // Higher bits must not contradict that order.
  template <class KeyOf>
  uint32_t* order_by(const KeyOf& key_of, int bits) {
    uint32_t* order = context_.allocate<uint32_t>(count_);
    const int chunks = ceil_div(count_, kSortChunk);
    if (chunks <= kMaxSortChunks) {
      launch(sort_chunks<KeyOf>, chunks, kSortChunk, context_.stream(), key_of, count_, keys_,
             chunks == 1 ? order : values_);
      if (chunks > 1) merge(order);
    } else {
      launch(write_keys<KeyOf>, ceil_div(count_, kKeyThreads), kKeyThreads, context_.stream(),
             key_of, count_, keys_, values_);
      radix(order, bits);
    }
    return order;
  }

 private:
  void merge(uint32_t* order);
  void radix(uint32_t* order, int bits);

  Context& context_;
  int count_;
  uint64_t* keys_ = nullptr;
  uint32_t* values_ = nullptr;
  uint64_t* sorted_keys_ = nullptr;
  void* scratch_ = nullptr;
  size_t scratch_bytes_ = 0;
};

}  // namespace boxnms::cuda
