// How one block finds the best few of many candidates without sorting them.
#pragma once

#include "cuda/collectives.cuh"

namespace boxnms::cuda {

// A score key above an index. No two candidates have the same, and the better one has the smaller.
using Standing = unsigned __int128;

BOXNMS_DEVICE Standing make_standing(uint64_t key, uint32_t index) {
  return Standing{key} << 32 | index;
}

BOXNMS_DEVICE int bit_length(Standing value) {
  const uint64_t high = value >> 64;
  return high ? 128 - __clzll(high) : 64 - __clzll(static_cast<uint64_t>(value));
}

inline constexpr int kDigitBits = 11;

struct Histogram {
  uint32_t counts[1 << kDigitBits];
  uint32_t split_digit;
  uint32_t below_split;
};

// Returns a bound that has from `least` to `most` standings below it. for_each(use) calls
// use(standing) for this thread's share of them. In all there must be more than `most`, and all
// from `floor` to below `ceiling`.
//
// This is radix selection. Each pass finds the digit at which the count would exceed `most`.
// Standings are distinct, so the last digit reaches `most` exactly. One pass is usually enough
// if `least` is an eighth below `most`.
template <int kThreads, class ForEach>
BOXNMS_DEVICE Standing find_bound(ForEach for_each, Standing floor, Standing ceiling,
                                  uint32_t least, uint32_t most) {
  constexpr int kDigitsPerThread = (1 << kDigitBits) / kThreads;
  Histogram& histogram = shared<Histogram>();
  uint32_t* own_counts = histogram.counts + thread() * kDigitsPerThread;
  Standing bound = floor;
  uint32_t below = 0;
  for (int unknown_bits = bit_length(ceiling - floor); below < least;) {
    const int digit_bits = lesser(unknown_bits, kDigitBits);
    unknown_bits -= digit_bits;
    for (int k = 0; k < kDigitsPerThread; ++k) own_counts[k] = 0;
    __syncthreads();
    for_each([&](Standing standing) {
      // A standing below the bound wraps around to a digit that is far too large.
      const Standing digit = (standing - bound) >> unknown_bits;
      if (digit < 1u << digit_bits) atomicAdd(histogram.counts + static_cast<uint32_t>(digit), 1u);
    });
    __syncthreads();
    uint32_t own_total = 0;
    for (int k = 0; k < kDigitsPerThread; ++k) own_total += own_counts[k];
    uint32_t running = below + block_sums(own_total).before;
    for (int k = 0; k < kDigitsPerThread; ++k) {
      if (running <= most && running + own_counts[k] > most) {
        histogram.split_digit = thread() * kDigitsPerThread + k;
        histogram.below_split = running;
      }
      running += own_counts[k];
    }
    __syncthreads();
    bound += Standing{histogram.split_digit} << unknown_bits;
    below = histogram.below_split;
  }
  return bound;
}

}  // namespace boxnms::cuda
