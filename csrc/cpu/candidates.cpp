// Under a cap, only the best candidates are needed. The scores are then read in growing steps, and
// whenever too many have passed, the worse are dropped and the threshold rises. So a low threshold,
// or none, costs little more than one read.
#include "cpu/candidates.h"

#include "cpu/scan.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

// A candidate's exact key above its index. Where keys have 32 bits, this equals its item.
using Rank = unsigned __int128;
constexpr Rank kWorstRank = ~Rank{0};

// The first step reads about this many scores, and each further one kStepGrowth times the last.
constexpr int64_t kFirstStep = 8192;
constexpr int64_t kStepGrowth = 4;
// A step is a multiple of this many anchors, so that only the last one ends in part of a vector.
constexpr int64_t kStepUnit = 64;
// A pivot is this place in a sample. It then has `wanted` items before it, to within about 25%.
constexpr int64_t kPivotPlace = 16;

uint64_t wide_key(const Scores& scores, Item item) {
  const uint32_t index = index_of(item);
  const uint32_t classes = scores.classes;
  const uint32_t anchor = classes == 1 ? index : index / classes;
  return load_score_key(scores.view, scores.view.offset(anchor, index - anchor * classes));
}

Rank rank_of(const Scores& scores, Item item) {
  if (!scores.range.wide) return item;
  return Rank{wide_key(scores, item)} << kIndexBits | index_of(item);
}

// About the `wanted`th best of the values rank_at(0) to rank_at(count - 1). There must be over
// twice so many, and then it is never the worst.
template <class RankAt>
auto choose_pivot(int64_t count, int64_t wanted, RankAt rank_at) {
  // An odd stride does not keep meeting the same few classes.
  const int64_t stride = (wanted / kPivotPlace) | 1;
  const int64_t size = count / stride;
  const int64_t place = wanted / stride;
  Buffer<decltype(rank_at(0))> sample(size);
  for (int64_t i = 0; i < size; ++i) sample[i] = rank_at(i * stride);
  std::partial_sort(sample.data(), sample + place + 1, sample + size);
  return sample[place];
}

int64_t keep_up_to(const Scores& scores, Rank last, Item* items, int64_t count) {
  if (scores.range.wide) {
    return keep_if(items, count, [&](Item item) { return rank_of(scores, item) <= last; });
  }
  return keep_if(items, count, [last_item = Item(last)](Item item) { return item <= last_item; });
}

// What one thread found: all candidates among its anchors, up to the rank `last`.
struct Share {
  Item* items;
  int64_t count = 0;
  Rank last = kWorstRank;
};

Share find_share(Scores scores, int64_t first, int64_t end, int64_t wanted, Item* items) {
  Share share{items};
  const bool wants_all = 2 * wanted >= (end - first) * scores.classes;
  int64_t step =
      wants_all ? end - first : ceil_div(kFirstStep, kStepUnit * scores.classes) * kStepUnit;
  for (; first < end; first += step, step *= kStepGrowth) {
    const Item* items_end = scores.view.visit([&](auto* typed) {
      const Scanner<std::decay_t<decltype(*typed)>> scanner(scores);
      return scanner.scan(first, std::min(first + step, end), items + share.count);
    });
    share.count = items_end - items;
    if (share.count <= 2 * wanted) continue;
    share.last =
        choose_pivot(share.count, wanted, [&](int64_t i) { return rank_of(scores, items[i]); });
    share.count = keep_up_to(scores, share.last, items, share.count);
    // All later anchors have greater indices, so a score that only ties the pivot's is worse.
    scores.range = scores.range.before(share.last >> kIndexBits);
  }
  return share;
}

// Gives items 32-bit keys that are in the order of their 64-bit ones.
void add_narrow_keys(const Scores& scores, Item* items, int64_t count, Threads threads) {
  if (count == 0) return;
  Buffer<uint64_t> keys(count);
  for (int64_t i = 0; i < count; ++i) keys[i] = wide_key(scores, items[i]);
  narrow_keys(keys, count, uint64_t{1} << 32, threads);
  for (int64_t i = 0; i < count; ++i) items[i] = make_item(keys[i], index_of(items[i]));
}

}  // namespace

Found find_candidates(const Scores& scores, int64_t wanted, Item* items, Threads threads) {
  const Threads readers = threads.worth(scores.anchors * scores.classes, 4 * kPassGrain);
  Buffer<Share> shares(readers.count);
  readers.for_parts(scores.anchors, [&](int64_t part, int64_t first, int64_t end) {
    shares[part] = find_share(scores, first, end, wanted, items + first * scores.classes);
  });

  Rank last = kWorstRank;
  for (int64_t part = 0; part < readers.count; ++part) last = std::min(last, shares[part].last);
  int64_t count = 0;
  for (int64_t part = 0; part < readers.count; ++part) {
    Share& share = shares[part];
    if (share.last != last) share.count = keep_up_to(scores, last, share.items, share.count);
    if (share.items != items + count) std::copy_n(share.items, share.count, items + count);
    count += share.count;
  }
  if (scores.range.wide) add_narrow_keys(scores, items, count, threads);
  return {count, last == kWorstRank};
}

int64_t take_best(Item* items, int64_t count, int64_t wanted) {
  if (2 * wanted >= count) return count;
  const Item pivot = choose_pivot(count, wanted, [&](int64_t i) { return items[i]; });
  // Few items are taken, so one mask for sixteen saves most branches.
  int64_t taken = 0;
  for (int64_t begin = 0; begin < count; begin += 16) {
    unsigned better = 0;
    for (int k = 0; k < std::min<int64_t>(16, count - begin); ++k) {
      better |= (items[begin + k] <= pivot) << k;
    }
    for (; better; better &= better - 1) {
      std::swap(items[taken++], items[begin + lowest_bit(better)]);
    }
  }
  return taken;
}

}  // namespace boxnms::cpu::BOXNMS_ISA
