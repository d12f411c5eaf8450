// Greedy NMS on a given matrix: one pass over the row of each kept entry.
#include "cpu/candidates.h"
#include "cpu/entries.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

template <class T>
void suppress_row(const T* __restrict row, int64_t stride, int64_t count, double threshold,
                  uint8_t* __restrict suppressed) {
  using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
  const Real limit = threshold;
  if (stride == 1) {  // Apart, so that it is vectorised.
    for (int64_t j = 0; j < count; ++j) suppressed[j] |= static_cast<Real>(row[j]) > limit;
  } else {
    for (int64_t j = 0; j < count; ++j) {
      if (!suppressed[j]) suppressed[j] = static_cast<Real>(row[j * stride]) > limit;
    }
  }
}

}  // namespace

int64_t from_overlaps(const OverlapsJob& job, const AllocateKept& allocate, Threads threads) {
  Buffer<Item> items(job.count);
  const int64_t count = find_candidates(job.scores, job.count, 1, job.candidates, items, threads);
  sort_items(items, count, threads);
  Buffer<uint8_t> suppressed(job.count);
  std::fill_n(suppressed.data(), job.count, 0);
  int64_t kept = 0;
  for (int64_t rank = 0; rank < count && kept < job.max_output; ++rank) {
    const uint32_t index = index_of(items[rank]);
    if (std::exchange(suppressed[index], 1)) continue;
    items[kept++] = index;
    job.overlaps.visit([&](auto* typed) {
      suppress_row(typed + job.overlaps.offset(index), job.overlaps.strides[1], job.count,
                   job.threshold, suppressed);
    });
  }
  std::copy_n(items.data(), kept, allocate(kept).indices);
  return kept;
}

}  // namespace boxnms::cpu::BOXNMS_ISA
