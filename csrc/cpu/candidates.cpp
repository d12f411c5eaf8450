// Under a cap, only the best candidates are needed. The scores are then read in growing steps, and
// whenever too many have passed, the worse are dropped and the threshold rises. So a low threshold,
// or none, costs little more than one read.
#include "cpu/candidates.h"

#include "cpu/scan.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

constexpr Item kNoCut = ~Item{0};

// Each step reads this many times more than the last, so it finds a few times what is wanted.
constexpr int64_t kStepGrowth = 4;
// Carrying this many times more candidates than are wanted costs no more than cutting them.
constexpr int64_t kHarmlessExcess = 4;
// A step is a multiple of this many anchors, so that only the last one ends in part of a vector.
constexpr int64_t kStepUnit = 64;
// A pivot is this place in a sample. It then has `wanted` items before it, to within about 25%.
constexpr int64_t kPivotPlace = 16;

// About the `wanted`th best item. There must be over twice so many.
Item choose_pivot(const Item* items, int64_t count, int64_t wanted) {
  // An odd stride does not keep meeting the same few classes.
  const int64_t stride = (wanted / kPivotPlace) | 1;
  const int64_t size = count / stride;
  const int64_t place = wanted / stride;
  Buffer<Item> sample(size);
  for (int64_t i = 0; i < size; ++i) sample[i] = items[i * stride];
  std::partial_sort(sample.data(), sample + place + 1, sample + size);
  return sample[place];
}

int64_t keep_up_to(Item cut, Item* items, int64_t count) {
  return keep_if(items, count, [cut](Item item) { return item <= cut; });
}

// What one thread found: all candidates among its anchors up to the item `cut`, and perhaps more.
struct Share {
  Item* items;
  int64_t count = 0;
  Item cut = kNoCut;
};

Share find_share(const Scores& scores, int64_t first, int64_t end, int64_t wanted, Item* items) {
  Share share{items};
  float least = -INFINITY;
  const int64_t anchors = end - first;
  const bool wants_most = anchors * scores.classes <= kHarmlessExcess * wanted;
  int64_t step =
      wants_most ? anchors : ceil_div(kFirstStep, kStepUnit * scores.classes) * kStepUnit;
  for (int64_t done = 0; done < anchors; step *= kStepGrowth) {
    const int64_t next = std::min(done + step, anchors);
    const Item* items_end = scores.view.visit([&](auto* typed) {
      const Scanner<std::decay_t<decltype(*typed)>> scanner(scores, least);
      return scanner.scan(first + done, first + next, items + share.count);
    });
    share.count = items_end - items;
    done = next;
    // Where few pass, the rest is one step, since a transposed head is read best in long runs.
    if (share.count * anchors <= kHarmlessExcess * wanted * done) step = anchors;
    // A cut pays sooner if it makes later steps or refine_keys cheaper.
    const bool pays_soon = done < anchors || scores.range.wide;
    if (share.count <= (pays_soon ? 2 : kHarmlessExcess) * wanted) continue;
    const Item pivot = std::min(choose_pivot(items, share.count, wanted), share.cut);
    if (scores.range.wide) {
      // Wide scores that round to the pivot's are in no known order, so all of them stay.
      share.cut = make_item(key_of(pivot), kMaxCandidates - 1);
      least = key_to_float(key_of(pivot));
    } else {
      // All later anchors have greater indices, so a score that only ties the pivot's is worse.
      share.cut = pivot;
      least = std::nextafter(key_to_float(key_of(pivot)), INFINITY);
    }
    share.count = keep_up_to(share.cut, items, share.count);
  }
  return share;
}

// The items of wide scores have the keys of those scores rounded to float32. If that rounding lost
// anything, this gives them keys in the exact order.
void refine_keys(const Scores& scores, Item* items, int64_t count, Threads threads) {
  Buffer<uint64_t> keys(count);
  bool is_exact = true;
  scores.view.visit([&](auto* typed) {
    using Score = std::decay_t<decltype(*typed)>;
    if constexpr (kHasWideKey<Score>) {
      const uint32_t classes = scores.classes;
      for (int64_t i = 0; i < count; ++i) {
        const uint32_t index = index_of(items[i]);
        const Score score = typed[scores.view.offset(index / classes, index % classes)];
        keys[i] = score_key(score);
        // Float64 itself rounds integers from 2^53 on.
        const double value = score;
        is_exact &= (value == static_cast<float>(score)) & (std::abs(value) < 0x1p53);
      }
    }
  });
  if (!is_exact) set_wide_keys(items, keys, count, threads);
}

}  // namespace

Found find_candidates(const Scores& scores, int64_t wanted, Item* items, Threads threads) {
  // Reading a score takes a quarter of the time of other passes.
  const Threads readers = threads.worth(scores.anchors * scores.classes, 4 * kPassGrain);
  Buffer<Share> shares(readers.count);
  readers.for_parts(scores.anchors, [&](int64_t part, int64_t first, int64_t end) {
    shares[part] = find_share(scores, first, end, wanted, items + first * scores.classes);
  });

  Item cut = kNoCut;
  for (int64_t part = 0; part < readers.count; ++part) cut = std::min(cut, shares[part].cut);
  int64_t count = 0;
  for (int64_t part = 0; part < readers.count; ++part) {
    Share& share = shares[part];
    if (cut != kNoCut) share.count = keep_up_to(cut, share.items, share.count);
    if (share.items != items + count) std::copy_n(share.items, share.count, items + count);
    count += share.count;
  }
  if (scores.range.wide) refine_keys(scores, items, count, threads);
  return {count, cut == kNoCut};
}

int64_t take_best(Item* items, int64_t count, int64_t wanted) {
  if (2 * wanted >= count) return count;
  const Item pivot = choose_pivot(items, count, wanted);
  // Few items are taken, so one mask for sixteen saves most branches.
  int64_t taken = 0;
  for (int64_t begin = 0; begin < count; begin += 16) {
    unsigned better = 0;
    for (int k = 0; k < std::min<int64_t>(16, count - begin); ++k) {
      better |= (items[begin + k] <= pivot) << k;
    }
    for (const int k : SetBits{better}) std::swap(items[taken++], items[begin + k]);
  }
  return taken;
}

}  // namespace boxnms::cpu::BOXNMS_ISA
