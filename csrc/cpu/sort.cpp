#include "cpu/sort.h"

#include "cpu/simd.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

// Up to twelve vectors of items, counting is faster than clearing a radix sort's counters.
constexpr int64_t kMaxSortByCounting = 12 * kLanes<double>;
// With a longer digit, the counters and the places being written would leave the L1 cache.
constexpr int kMaxDigitBits = 11;
// An item that belongs farther back than this starts a sort of its own run.
constexpr int kMaxInsertion = 16;

struct Spread {
  uint64_t least;
  uint64_t distance;  // From the least to the greatest.

  int bits() const { return bit_width(distance); }
};

Spread spread_of(const uint64_t* values, int64_t count) {
  using Values = Vector<uint64_t>;
  constexpr int kWidth = kLanes<uint64_t>;
  Values least_lanes = Values{} + values[0];
  Values greatest_lanes = least_lanes;
  int64_t i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    const Values next = load(values + i);
    least_lanes = next < least_lanes ? next : least_lanes;
    greatest_lanes = next > greatest_lanes ? next : greatest_lanes;
  }
  uint64_t least = reduce(least_lanes, [](Values a, Values b) { return a < b ? a : b; });
  uint64_t greatest = reduce(greatest_lanes, [](Values a, Values b) { return a > b ? a : b; });
  for (; i < count; ++i) {
    least = std::min(least, values[i]);
    greatest = std::max(greatest, values[i]);
  }
  return {least, greatest - least};
}

// Counts the smaller items of each. That is quadratic, but it has no branch to mispredict. With one
// more bit set, items are normal doubles of the same order, which every instruction set can
// compare. This is not inlined, so that its arrays are not in every frame of a recursive sort.
BOXNMS_NO_INLINE void sort_by_counting(Item* items, int64_t count) {
  constexpr int kWidth = kLanes<double>;
  constexpr Item kNormalBit = Item{1} << 61;
  double values[kMaxSortByCounting + 2 * kWidth];
  for (int64_t i = 0; i < count; ++i) values[i] = bit_cast<double>(items[i] | kNormalBit);
  std::fill_n(values + count, 2 * kWidth, 0.0);
  int64_t ranks[kMaxSortByCounting + 2 * kWidth];
  for (int64_t i = 0; i < count; i += 2 * kWidth) {
    const Vector<double> first = load(values + i);
    const Vector<double> second = load(values + i + kWidth);
    Vector<int64_t> first_rank{};
    Vector<int64_t> second_rank{};
    for (int64_t j = 0; j < count; ++j) {
      first_rank = values[j] < first ? first_rank + 1 : first_rank;
      second_rank = values[j] < second ? second_rank + 1 : second_rank;
    }
    store(ranks + i, first_rank);
    store(ranks + i + kWidth, second_rank);
  }
  for (int64_t i = 0; i < count; ++i) items[ranks[i]] = bit_cast<Item>(values[i]) ^ kNormalBit;
}

// The leading bits in which a set of items differ.
struct Prefix {
  uint64_t least;
  int shift;

  Prefix(const Spread& spread, int bits)
      : least(spread.least), shift(std::max(spread.bits() - bits, 0)) {}

  uint32_t of(Item item) const { return (item - least) >> shift; }
};

// A radix sort by a prefix of two digits.
void sort_by_prefix(Item* items, int64_t count, const Prefix prefix, int digit_bits) {
  const uint32_t digits = 1u << digit_bits;
  const auto low_digit = [=](Item item) { return prefix.of(item) & (digits - 1); };
  const auto high_digit = [=](Item item) { return prefix.of(item) >> digit_bits; };
  Buffer<Item> spare_buffer(count);
  Buffer<uint32_t> cursors(2 * digits);
  Item* const spare = spare_buffer;
  uint32_t* const low = cursors;
  uint32_t* const high = cursors + digits;
  std::fill_n(low, 2 * digits, 0);
  for (int64_t i = 0; i < count; ++i) {
    const Item item = items[i];
    ++low[low_digit(item)];
    ++high[high_digit(item)];
  }
  uint32_t low_sum = 0;
  uint32_t high_sum = 0;
  for (uint32_t digit = 0; digit < digits; ++digit) {
    low_sum += std::exchange(low[digit], low_sum);
    high_sum += std::exchange(high[digit], high_sum);
  }
  for (int64_t i = 0; i < count; ++i) spare[low[low_digit(items[i])]++] = items[i];
  for (int64_t i = 0; i < count; ++i) items[high[high_digit(spare[i])]++] = spare[i];
}

// Orders the items that agree in their prefix. They are few, so this is mostly a scan.
void sort_within_prefixes(Item* items, int64_t count, const Prefix prefix) {
  for (int64_t i = 1; i < count; ++i) {
    const Item item = items[i];
    if (items[i - 1] < item) continue;
    int64_t at = i;
    while (at > 0 && items[at - 1] > item && i - at < kMaxInsertion) {
      items[at] = items[at - 1];
      --at;
    }
    items[at] = item;
    if (i - at < kMaxInsertion) continue;
    while (at > 0 && prefix.of(items[at - 1]) == prefix.of(item)) --at;
    while (i + 1 < count && prefix.of(items[i + 1]) == prefix.of(item)) ++i;
    sort_items(items + at, i + 1 - at);
  }
}

void sort_in_cache(Item* items, int64_t count) {
  // There are about 64 prefixes for each item, so that few share one.
  const int digit_bits = std::min((bit_width(count) + 6) / 2, kMaxDigitBits);
  const Prefix prefix(spread_of(items, count), 2 * digit_bits);
  sort_by_prefix(items, count, prefix, digit_bits);
  sort_within_prefixes(items, count, prefix);
}

void sort_by_buckets(Item* items, int64_t count, Threads threads) {
  // A bucket has about 2,000 items if they are evenly spread, and there are enough for all threads.
  const int digit_bits = std::clamp(bit_width(count) - 11, 6, kMaxDigitBits);
  const Prefix prefix(spread_of(items, count), digit_bits);
  const int64_t buckets = 1 << digit_bits;
  Buffer<Item> spare(count);
  Buffer<uint32_t> starts(buckets + 1);
  const auto bucket_of = [=](int64_t i) { return prefix.of(items[i]); };
  const auto place = [items, to = spare.data()](int64_t i, uint32_t at) { to[at] = items[i]; };
  distribute(count, buckets, starts, bucket_of, place, threads);
  threads.for_each(buckets, [&](int64_t bucket) {
    const int64_t begin = starts[bucket];
    const int64_t size = starts[bucket + 1] - begin;
    std::copy_n(spare + begin, size, items + begin);
    sort_items(items + begin, size);
  });
}

// Replaces each key by the number of distinct keys below it, and returns how many there are in all.
// It sorts by the upper 32 bits, and then each run of equals by the rest.
uint64_t number_distinct_keys(uint64_t* keys, int64_t count, int bits, Threads threads) {
  const int shift = std::max(bits - 32, 0);
  Buffer<Item> order(count);
  for (int64_t i = 0; i < count; ++i) order[i] = make_item(keys[i] >> shift, i);
  sort_items(order, count, threads);
  uint64_t distinct = 0;
  for (int64_t begin = 0, end; begin < count; begin = end) {
    const uint32_t upper = key_of(order[begin]);
    end = begin + 1;
    while (end < count && key_of(order[end]) == upper) ++end;
    if (end - begin > 1) {
      for (int64_t i = begin; i < end; ++i) {
        const uint32_t index = index_of(order[i]);
        order[i] = make_item(keys[index] - (uint64_t{upper} << shift), index);
      }
      sort_items(order + begin, end - begin);
    }
    for (int64_t i = begin; i < end; ++i) {
      const bool is_new = i == begin || key_of(order[i]) != key_of(order[i - 1]);
      distinct += is_new;
      keys[index_of(order[i])] = distinct - 1;
    }
  }
  return distinct;
}

}  // namespace

void sort_items(Item* items, int64_t count, Threads threads) {
  if (count < 2) return;
  if (count <= kMaxSortByCounting) return sort_by_counting(items, count);
  // A sort makes several passes, so it repays a thread sooner than one pass does.
  threads = threads.worth(count, kPassGrain / 2);
  if (count <= kMaxSortInCache && threads.count == 1) return sort_in_cache(items, count);
  sort_by_buckets(items, count, threads);
}

uint64_t narrow_keys(uint64_t* keys, int64_t count, uint64_t limit, Threads threads) {
  const Spread spread = spread_of(keys, count);
  for (int64_t i = 0; i < count; ++i) keys[i] -= spread.least;
  if (spread.distance < limit) return spread.distance + 1;
  return number_distinct_keys(keys, count, spread.bits(), threads);
}

void set_wide_keys(Item* items, uint64_t* keys, int64_t count, Threads threads) {
  if (count == 0) return;
  narrow_keys(keys, count, uint64_t{1} << 32, threads);
  for (int64_t i = 0; i < count; ++i) items[i] = make_item(keys[i], index_of(items[i]));
}

}  // namespace boxnms::cpu::BOXNMS_ISA
