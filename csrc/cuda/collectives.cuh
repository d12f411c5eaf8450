// Warp-wide and block-wide steps. Every thread of the warp, or block, must call them. Blocks are
// one-dimensional and made of whole warps.
#pragma once

#include "core/portable.h"
#include "cuda/platform.h"

#define BOXNMS_DEVICE __device__ __forceinline__

namespace boxnms::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffu;
inline constexpr int64_t kMaxGridYZ = 65535;
// For __launch_bounds__ of 256 threads. Without it ptxas spills registers to gain occupancy.
inline constexpr int kMinBlocks = 2;

BOXNMS_DEVICE int thread() { return threadIdx.x; }
BOXNMS_DEVICE int lane() { return threadIdx.x % kWarp; }
BOXNMS_DEVICE int warp() { return threadIdx.x / kWarp; }
BOXNMS_DEVICE int64_t grid_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

BOXNMS_DEVICE unsigned ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }
BOXNMS_DEVICE int lowest_bit(unsigned bits) { return __ffs(bits) - 1; }
BOXNMS_DEVICE unsigned bits_below(int bit) { return (1u << bit) - 1; }

template <class T>
BOXNMS_INLINE T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
BOXNMS_INLINE T greater(T a, T b) {
  return a < b ? b : a;
}

// The value held by lane `lane() ^ distance`. T has no padding.
template <class T>
BOXNMS_DEVICE T from_partner(const T& value, int distance) {
  struct Words {
    unsigned word[sizeof(T) / 4];
  } words = bit_cast<Words>(value);
  BOXNMS_UNROLL
  for (unsigned& word : words.word) word = __shfl_xor_sync(kAllLanes, word, distance);
  return bit_cast<T>(words);
}

// Gives every lane the result.
template <class T, class Combine>
BOXNMS_DEVICE T warp_reduce(T value, Combine combine) {
  BOXNMS_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, from_partner(value, distance));
  }
  return value;
}

struct Sums {
  uint32_t before;  // Of the threads before this one.
  uint32_t total;
};

// Also a barrier.
BOXNMS_DEVICE Sums block_sums(uint32_t value) {
  struct WarpSums {
    uint32_t of[kWarp];
  };
  WarpSums& warp_sums = shared<WarpSums>();
  uint32_t inclusive = value;
  BOXNMS_UNROLL
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const uint32_t earlier = __shfl_up_sync(kAllLanes, inclusive, distance);
    if (lane() >= distance) inclusive += earlier;
  }
  if (lane() == kWarp - 1) warp_sums.of[warp()] = inclusive;
  __syncthreads();
  Sums sums{inclusive - value, 0};
  for (int w = 0; w < static_cast<int>(blockDim.x) / kWarp; ++w) {
    if (w < warp()) sums.before += warp_sums.of[w];
    sums.total += warp_sums.of[w];
  }
  __syncthreads();  // Before shared memory is reused.
  return sums;
}

// A bitonic sort by (key, value) of one pair a thread. Threads from `count` on must hold pairs that
// sort last.
template <int kThreads>
BOXNMS_DEVICE void block_sort(uint64_t& key, uint32_t& value, int count) {
  struct Pairs {
    uint64_t keys[kThreads];
    uint32_t values[kThreads];
  };
  Pairs& pairs = shared<Pairs>();
  for (int run = 2; run / 2 < count; run *= 2) {
    for (int distance = run / 2; distance > 0; distance /= 2) {
      uint64_t other_key;
      uint32_t other_value;
      if (distance < kWarp) {
        other_key = from_partner(key, distance);
        other_value = from_partner(value, distance);
      } else {
        pairs.keys[thread()] = key;
        pairs.values[thread()] = value;
        __syncthreads();
        other_key = pairs.keys[thread() ^ distance];
        other_value = pairs.values[thread() ^ distance];
        __syncthreads();  // Before shared memory is reused.
      }
      const bool wants_less = ((thread() & distance) == 0) == ((thread() & run) == 0);
      const bool other_is_less = other_key < key || (other_key == key && other_value < value);
      if (wants_less == other_is_less) key = other_key, value = other_value;
    }
  }
}

}  // namespace boxnms::cuda
