#include "cuda/platform.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

using namespace emulator;

unsigned __ballot_sync(unsigned mask, bool vote) {
  const uint32_t* votes = warp_exchange(0, mask, vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}

unsigned __shfl_sync(unsigned mask, unsigned value, int lane) {
  return warp_exchange(1, mask, value)[lane & 31];
}

unsigned __shfl_xor_sync(unsigned mask, unsigned value, int distance) {
  const int lane = threadIdx.x % 32;
  return warp_exchange(2, mask, value)[lane ^ distance];
}

unsigned __shfl_up_sync(unsigned mask, unsigned value, int distance) {
  const int lane = threadIdx.x % 32;
  return warp_exchange(3, mask, value)[lane < distance ? lane : lane - distance];
}

static unsigned& atomic(unsigned* word) {
#ifndef BOXNMS_SANITIZE  // That build does not see plain accesses, so it cannot judge this one.
  check_access(word, sizeof(*word), Use::kAtomic);
#endif
  return *word;
}

unsigned atomicAdd(unsigned* word, unsigned value) { return (atomic(word) += value) - value; }

unsigned atomicOr(unsigned* word, unsigned value) {
  unsigned& checked = atomic(word);
  return std::exchange(checked, checked | value);
}

unsigned atomicAnd(unsigned* word, unsigned value) {
  unsigned& checked = atomic(word);
  return std::exchange(checked, checked & value);
}

namespace boxnms::cuda {

void note_pair_test() { ++counters.pair_tests; }

void zero(void* memory, size_t bytes, Stream) {
  ++counters.launches;
  check_bulk_access(memory, bytes, Use::kWrite);
  memset(memory, 0, bytes);
}

void synchronize(Stream) {
  ++counters.syncs;
  note_sync();
}

void radix_sort(void* scratch, size_t& scratch_bytes, const uint64_t* keys, uint64_t* sorted_keys,
                const uint32_t* values, uint32_t* sorted_values, int count, int bits, Stream) {
  if (!scratch) {
    scratch_bytes = size_t{13} * count;  // CUB takes a copy of the pairs, and a little more.
    return;
  }
  ++counters.library_sorts;
  check_bulk_access(keys, count * sizeof(*keys), Use::kRead);
  check_bulk_access(values, count * sizeof(*values), Use::kRead);
  check_bulk_access(sorted_keys, count * sizeof(*keys), Use::kWrite);
  check_bulk_access(sorted_values, count * sizeof(*values), Use::kWrite);
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return keys[a] << (64 - bits) < keys[b] << (64 - bits); });
  for (int i = 0; i < count; ++i)
    sorted_keys[i] = keys[order[i]], sorted_values[i] = values[order[i]];
}

}  // namespace boxnms::cuda
