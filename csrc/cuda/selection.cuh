// How one block finds the best few of many candidates without sorting them.
#pragma once

#include "cuda/collectives.cuh"

namespace boxnms::cuda {

// A score key with an index in the 32 bits below it. No two candidates have the same, and the
// better one has the smaller.
using Standing = unsigned __int128;

BOXNMS_DEVICE Standing make_standing(uint64_t key, uint32_t index) {
  return Standing{key} << 32 | index;
}

BOXNMS_DEVICE int bit_length(Standing value) {
  const uint64_t high = value >> 64;
  return high ? 128 - __clzll(high) : 64 - __clzll(static_cast<uint64_t>(value));
}

// One digit of the standings from `floor` on: their highest bits that can differ.
struct Digit {
  static constexpr int kMaxBits = 11;
  static constexpr uint32_t kMaxValues = 1u << kMaxBits;

  Standing floor;
  int shift;
  uint32_t values;

  // For standings that exceed `floor` by a number of at most `bits` bits.
  BOXNMS_DEVICE Digit(Standing floor, int bits)
      : floor(floor), shift(greater(bits - kMaxBits, 0)), values(1u << (bits - shift)) {}

  // Gives `values` for a standing outside the range. Callers whose standings fit in 64 bits may
  // pass them so, which is quicker.
  template <class Number>
  BOXNMS_DEVICE uint32_t of(Number standing) const {
    if (standing < static_cast<Number>(floor)) return values;
    return lesser<Number>((standing - static_cast<Number>(floor)) >> shift, values);
  }
};

struct Histogram {
  uint32_t counts[Digit::kMaxValues];
};

// Counts standings by a digit, in a block of kThreads. for_each(use) calls use(standing) for this
// thread's share of them. Returns, after a barrier, the number that have a lower digit than each.
template <int kThreads, class ForEach>
BOXNMS_DEVICE uint32_t* count_by_digit(const Digit& digit, ForEach for_each) {
  constexpr uint32_t kDigitsPerThread = Digit::kMaxValues / kThreads;
  uint32_t* counts = shared<Histogram>().counts;
  uint32_t* own_counts = counts + thread() * kDigitsPerThread;
  __syncthreads();  // Before shared memory is reused.
  for (uint32_t k = 0; k < kDigitsPerThread; ++k) own_counts[k] = 0;
  __syncthreads();
  for_each([&](auto standing) {
    if (const uint32_t value = digit.of(standing); value < digit.values) {
      atomicAdd(counts + value, 1u);
    }
  });
  __syncthreads();
  uint32_t own_total = 0;
  for (uint32_t k = 0; k < kDigitsPerThread; ++k) own_total += own_counts[k];
  uint32_t running = block_sums(own_total).before;
  for (uint32_t k = 0; k < kDigitsPerThread; ++k) {
    const uint32_t count = own_counts[k];
    own_counts[k] = running;
    running += count;
  }
  __syncthreads();
  return counts;
}

// Returns a bound that has from `least` to `most` standings below it. There must be more than
// `most`, all from `floor` to below `ceiling`.
//
// This is radix selection. Each pass finds the digit at which the count would exceed `most`.
// Standings are distinct, so the last digit reaches `most` exactly. One pass is usually enough
// if `least` is an eighth below `most`.
template <int kThreads, class ForEach>
BOXNMS_DEVICE Standing find_bound(ForEach for_each, Standing floor, Standing ceiling,
                                  uint32_t least, uint32_t most) {
  Standing bound = floor;
  uint32_t below = 0;
  for (int unknown_bits = bit_length(ceiling - floor); below < least;) {
    const Digit digit(bound, unknown_bits);
    const uint32_t* lower = count_by_digit<kThreads>(digit, for_each);
    uint32_t value = 0;
    for (uint32_t step = digit.values / 2; step > 0; step /= 2) {
      if (below + lower[value + step] <= most) value += step;
    }
    below += lower[value];
    bound += Standing{value} << digit.shift;
    unknown_bits = digit.shift;
  }
  return bound;
}

}  // namespace boxnms::cuda
