#include "cpu/sort.h"

#include "cpu/simd.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

constexpr int64_t kFew = 12 * kLanes<double>;
constexpr int64_t kFitsInCache = 1 << 16;
constexpr int kMaxDigitBits = 11;
constexpr int kMaxInsertion = 16;

struct Span {
  uint64_t least;
  int bits;  // Of the distance from the least to the greatest.
  uint64_t distance;
};

Span span_of(const uint64_t* values, int64_t count) {
  uint64_t least = ~uint64_t{0}, greatest = 0;
  for (int64_t i = 0; i < count; ++i) {
    least = std::min(least, values[i]);
    greatest = std::max(greatest, values[i]);
  }
  return {least, bit_width(greatest - least), greatest - least};
}

// Counts the smaller items of each: quadratic, but with no branch to mispredict. With one more bit
// set, items are normal doubles of the same order, which every instruction set can compare. It is
// not inlined, so that its arrays are not in every frame of a recursive sort.
__attribute__((noinline)) void sort_few(Item* items, int64_t count) {
  constexpr int kWidth = kLanes<double>;
  constexpr Item kNormal = Item{1} << 61;
  double values[kFew + 2 * kWidth];
  for (int64_t i = 0; i < count; ++i) values[i] = bit_cast<double>(items[i] | kNormal);
  std::fill_n(values + count, 2 * kWidth, 0.0);
  int64_t ranks[kFew + 2 * kWidth];
  for (int64_t i = 0; i < count; i += 2 * kWidth) {
    const Vector<double> first = load(values + i), second = load(values + i + kWidth);
    Vector<int64_t> first_rank{}, second_rank{};
    for (int64_t j = 0; j < count; ++j) {
      first_rank = values[j] < first ? first_rank + 1 : first_rank;
      second_rank = values[j] < second ? second_rank + 1 : second_rank;
    }
    store(ranks + i, first_rank);
    store(ranks + i + kWidth, second_rank);
  }
  for (int64_t i = 0; i < count; ++i) items[ranks[i]] = bit_cast<Item>(values[i]) ^ kNormal;
}

// Two radix passes order the leading bits in which the items differ. Few items agree in all of
// those, so what remains is mostly a scan.
void sort_in_cache(Item* items, int64_t count) {
  const Span span = span_of(items, count);
  const int digit_bits = std::min((bit_width(count) + 6) / 2, kMaxDigitBits);
  const int shift = std::max(span.bits - 2 * digit_bits, 0);
  const uint32_t digits = 1u << digit_bits;
  const auto prefix = [&](Item item) {
    return static_cast<uint32_t>((item - span.least) >> shift);
  };
  {
    Buffer<Item> spare(count);
    Buffer<uint32_t> cursors(2 * digits);
    uint32_t *low = cursors, *high = cursors + digits;
    std::fill_n(low, 2 * digits, 0);
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t bits = prefix(items[i]);
      ++low[bits & (digits - 1)];
      ++high[bits >> digit_bits];
    }
    for (uint32_t digit = 0, low_sum = 0, high_sum = 0; digit < digits; ++digit) {
      low_sum += std::exchange(low[digit], low_sum);
      high_sum += std::exchange(high[digit], high_sum);
    }
    for (int64_t i = 0; i < count; ++i) spare[low[prefix(items[i]) & (digits - 1)]++] = items[i];
    for (int64_t i = 0; i < count; ++i) items[high[prefix(spare[i]) >> digit_bits]++] = spare[i];
  }
  for (int64_t i = 1; i < count; ++i) {
    const Item item = items[i];
    if (items[i - 1] < item) continue;
    int64_t at = i;
    for (; at > 0 && items[at - 1] > item && i - at < kMaxInsertion; --at)
      items[at] = items[at - 1];
    items[at] = item;
    if (i - at < kMaxInsertion) continue;
    while (at > 0 && prefix(items[at - 1]) == prefix(item)) --at;
    while (i + 1 < count && prefix(items[i + 1]) == prefix(item)) ++i;
    sort_items(items + at, i + 1 - at);
  }
}

void sort_by_buckets(Item* items, int64_t count, Threads threads) {
  const Span span = span_of(items, count);
  const int digit_bits = std::clamp(bit_width(count) - 11, 6, kMaxDigitBits);
  const int shift = std::max(span.bits - digit_bits, 0);
  const int64_t buckets = 1 << digit_bits;
  Buffer<Item> spare(count);
  Buffer<uint32_t> starts(buckets + 1);
  distribute(
      count, buckets, starts, [=](int64_t i) { return (items[i] - span.least) >> shift; },
      [items, to = spare.data()](int64_t i, uint32_t at) { to[at] = items[i]; }, threads);
  threads.for_each(buckets, [&](int64_t bucket) {
    const int64_t begin = starts[bucket], size = starts[bucket + 1] - begin;
    std::copy_n(spare + begin, size, items + begin);
    sort_items(items + begin, size);
  });
}

}  // namespace

void sort_items(Item* items, int64_t count, Threads threads) {
  if (count < 2) return;
  if (count <= kFew) return sort_few(items, count);
  threads = threads.worth(count, kPassGrain / 2);
  if (count <= kFitsInCache && threads.count == 1) return sort_in_cache(items, count);
  sort_by_buckets(items, count, threads);
}

uint64_t narrow_keys(uint64_t* keys, int64_t count, uint64_t limit, Threads threads) {
  const Span span = span_of(keys, count);
  for (int64_t i = 0; i < count; ++i) keys[i] -= span.least;
  if (span.distance < limit) return span.distance + 1;

  // Sort by the upper 32 bits, then each run of equals by the rest, and number the distinct keys.
  const int shift = std::max(span.bits - 32, 0);
  Buffer<Item> order(count);
  for (int64_t i = 0; i < count; ++i) order[i] = make_item(keys[i] >> shift, i);
  sort_items(order, count, threads);
  uint64_t distinct = 0;
  for (int64_t begin = 0, end; begin < count; begin = end) {
    const uint32_t upper = key_of(order[begin]);
    for (end = begin + 1; end < count && key_of(order[end]) == upper;) ++end;
    if (end - begin > 1) {
      for (int64_t i = begin; i < end; ++i) {
        const uint32_t index = index_of(order[i]);
        order[i] = make_item(keys[index] - (uint64_t{upper} << shift), index);
      }
      sort_items(order + begin, end - begin);
    }
    for (int64_t i = begin; i < end; ++i) {
      distinct += i == begin || key_of(order[i]) != key_of(order[i - 1]);
      keys[index_of(order[i])] = distinct - 1;
    }
  }
  return distinct;
}

}  // namespace boxnms::cpu::BOXNMS_ISA
