#include "cpu/labels.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

// Labels whose range is at most this much larger than their count are used as they are, gaps and
// all.
constexpr int64_t kSpareLabels = 256;
// Each thread gets about this many runs of labels, since labels differ widely in size.
constexpr int64_t kLabelRunsPerThread = 64;

// Numbers the items' labels from 0, perhaps with gaps, and returns a bound on the numbers.
int64_t number_labels(const Labels& labels, const Item* items, int64_t count, uint64_t* numbers,
                      Threads threads) {
  threads.worth(count, kPassGrain).for_parts(count, [&](int64_t, int64_t begin, int64_t end) {
    const View values = labels.values;
    const uint32_t classes = labels.classes;
    if (!values) {
      for (int64_t i = begin; i < end; ++i) numbers[i] = index_of(items[i]) % classes;
      return;
    }
    values.visit([=](auto* typed) {
      // Flipping the sign bit keeps -1 next to 0. Float labels are known to be whole.
      constexpr uint64_t kSignBit = uint64_t{1} << 63;
      for (int64_t i = begin; i < end; ++i) {
        const auto label = static_cast<int64_t>(typed[values.offset(index_of(items[i]))]);
        numbers[i] = label ^ kSignBit;
      }
    });
  });
  return narrow_keys(numbers, count, count + kSpareLabels, threads);
}

}  // namespace

int64_t solve_each_label(const Labels& labels, Item* items, int64_t count, int64_t shared_above,
                         Threads threads, SolveLabel solve) {
  if (count < 2) return count;
  if (!labels.values && labels.classes == 1) return solve(items, count, threads);
  Buffer<uint64_t> numbers(count);
  const int64_t label_count = number_labels(labels, items, count, numbers, threads);
  if (label_count == 1) return solve(items, count, threads);

  Buffer<Item> grouped(count);
  Buffer<uint32_t> starts(label_count + 1);
  const auto number_of = [of = numbers.data()](int64_t i) { return of[i]; };
  const auto place = [items, to = grouped.data()](int64_t i, uint32_t at) { to[at] = items[i]; };
  distribute(count, label_count, starts, number_of, place, threads);

  Buffer<uint32_t> kept(label_count);
  const auto size_of = [&](int64_t label) -> int64_t { return starts[label + 1] - starts[label]; };
  const auto solve_label = [&](int64_t label, Threads own_threads) {
    const int64_t size = size_of(label);
    kept[label] = size < 2 ? size : solve(grouped + starts[label], size, own_threads);
  };
  for (int64_t label = 0; count > shared_above && label < label_count; ++label) {
    if (size_of(label) > shared_above) solve_label(label, threads);
  }
  threads = threads.worth(count, kSolveGrain);
  const int64_t runs =
      threads.count == 1 ? 1 : std::min(label_count, kLabelRunsPerThread * threads.count);
  threads.for_each(runs, [&](int64_t run) {
    const int64_t end = label_count * (run + 1) / runs;
    for (int64_t label = label_count * run / runs; label < end; ++label) {
      if (size_of(label) <= shared_above) solve_label(label, Threads{});
    }
  });

  int64_t total = 0;
  for (int64_t label = 0; label < label_count; ++label) {
    const Item* own_items = grouped + starts[label];
    for (int64_t k = 0; k < kept[label]; ++k) items[total++] = own_items[k];
  }
  return total;
}

}  // namespace boxnms::cpu::BOXNMS_ISA
