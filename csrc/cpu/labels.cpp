#include "cpu/labels.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

constexpr int64_t kSolveGrain = 2048;

// Numbers the items' labels from 0, perhaps with gaps, and returns a bound on the numbers.
int64_t number_labels(const Labels& labels, const Item* items, int64_t count, uint64_t* numbers,
                      Threads threads) {
  const View values = labels.values;
  const uint32_t classes = labels.classes;
  threads.worth(count, kPassGrain).for_parts(count, [&](int64_t, int64_t begin, int64_t end) {
    if (!values) {
      for (int64_t i = begin; i < end; ++i) numbers[i] = index_of(items[i]) % classes;
      return;
    }
    values.visit([&](auto* typed) {
      // Flipping the sign bit keeps -1 next to 0. Float labels are known to be whole.
      constexpr uint64_t kSignBit = uint64_t{1} << 63;
      for (int64_t i = begin; i < end; ++i) {
        const auto label = static_cast<int64_t>(typed[values.offset(index_of(items[i]))]);
        numbers[i] = label ^ kSignBit;
      }
    });
  });
  return narrow_keys(numbers, count, count + 256, threads);
}

}  // namespace

int64_t solve_each_label(const Labels& labels, Item* items, int64_t count, int64_t shared_above,
                         Threads threads, const SolveLabel& solve) {
  if (count < 2) return count;
  if (!labels.values && labels.classes == 1) return solve(items, count, threads);
  Buffer<uint64_t> numbers(count);
  const int64_t bound = number_labels(labels, items, count, numbers, threads);
  if (bound == 1) return solve(items, count, threads);

  Buffer<Item> grouped(count);
  Buffer<uint32_t> starts(bound + 1), kept(bound);
  distribute(
      count, bound, starts, [number = numbers.data()](int64_t i) { return number[i]; },
      [items, to = grouped.data()](int64_t i, uint32_t at) { to[at] = items[i]; }, threads);
  const auto solve_range = [&](int64_t first, int64_t last, bool large, Threads own) {
    for (int64_t label = first; label < last; ++label) {
      const int64_t size = starts[label + 1] - starts[label];
      if ((size > shared_above) != large) continue;
      kept[label] = size < 2 ? size : solve(grouped + starts[label], size, own);
    }
  };
  if (count > shared_above) solve_range(0, bound, true, threads);
  threads = threads.worth(count, kSolveGrain);
  const int64_t tasks = threads.count == 1 ? 1 : std::min(bound, 64 * threads.count);
  threads.for_each(tasks, [&](int64_t task) {
    solve_range(bound * task / tasks, bound * (task + 1) / tasks, false, {});
  });

  int64_t total = 0;
  for (int64_t label = 0; label < bound; ++label) {
    const Item* first = grouped + starts[label];
    for (const Item* end = first + kept[label]; first != end;) items[total++] = *first++;
  }
  return total;
}

}  // namespace boxnms::cpu::BOXNMS_ISA
