#include "cpu/candidates.h"

#include "cpu/simd.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

constexpr int kPrefetchBytes = 4096;

// Scores along one dimension. The one at `position` is candidate `first + position * step`.
template <class T>
struct Line {
  const T* scores;
  int64_t stride;
  uint32_t first;
  uint32_t step;
};

template <class T>
Item* scan(const Line<T> line, int64_t begin, int64_t end, KeyRange range, Item* to) {
  const auto consider = [&](int64_t position, T score) {
    const uint32_t key = score_key(score);
    *to = make_item(key, line.first + position * line.step);
    to += range.contains(key);
  };
  constexpr int kWidth = kLanes<float>;
  const auto floor = splat<Vector<float>>(key_to_float(range.worst));
  // Most scores of a dense head fail, and then this is one read of them.
  const auto scan_groups = [&](auto vectors) {
    constexpr int kGroup = vectors * kWidth;
    for (; begin + kGroup <= end; begin += kGroup) {
      const T* group = line.scores + begin;
      auto greatest = splat<Vector<float>>(-INFINITY);
      BOXNMS_UNROLL
      for (int k = 0; k < kGroup; k += kWidth) {
        if (k * sizeof(T) % 64 == 0) __builtin_prefetch(group + k + kPrefetchBytes / sizeof(T));
        greatest = maximum(load_floats(group + k), greatest);  // Skips NaN.
      }
      if (__builtin_expect(!Lanes<Vector<float>>::at_least(greatest, floor), 1)) continue;
      uint64_t passing = 0;
      BOXNMS_UNROLL
      for (int k = 0; k < kGroup; k += kWidth) {
        passing |= uint64_t{Lanes<Vector<float>>::at_least(load_floats(group + k), floor)} << k;
      }
      if (passing == ~uint64_t{0} >> (64 - kGroup)) {
        uint32_t keys[kGroup];
        for (int k = 0; k < kGroup; k += kWidth) {
          store(keys + k, float_bits_to_key<Vector<uint32_t>, 32>(
                              bit_cast<Vector<uint32_t>>(load_floats(group + k) + 0.0f)));
        }
        // With denormals flushed, the comparison above passes a few keys too many.
        uint32_t worst = 0;
        for (int k = 0; k < kGroup; ++k) worst = std::max(worst, keys[k]);
        if (range.contains(worst)) {
          const uint32_t first = line.first + begin * line.step;
          for (int k = 0; k < kGroup; ++k) to[k] = make_item(keys[k], first + k * line.step);
          to += kGroup;
          continue;
        }
      }
      for (; passing; passing &= passing - 1) {
        consider(begin + lowest_bit(passing), group[lowest_bit(passing)]);
      }
    }
  };
  if (line.stride == 1) {
    scan_groups(std::integral_constant<int, 4>{});
    scan_groups(std::integral_constant<int, 1>{});
  }
  for (; begin < end; ++begin) consider(begin, line.scores[begin * line.stride]);
  return to;
}

template <class T>
int64_t find_narrow(const T* scores, const View& view, int64_t anchors, int64_t classes,
                    KeyRange range, Item* items, Threads threads) {
  // Lines run along the dimension that is denser in memory, or through both if they follow on.
  const int64_t total = anchors * classes;
  Line<T> line{scores, view.strides[1], 0, 1};
  int64_t length = classes, line_stride = view.strides[0], line_step = classes;
  if (classes == 1 || (anchors > 1 && view.strides[0] < view.strides[1])) {
    line = {scores, view.strides[0], 0, static_cast<uint32_t>(classes)};
    length = anchors, line_stride = view.strides[1], line_step = 1;
  } else if (view.strides[0] == classes * view.strides[1]) {
    length = total;
  }
  threads = threads.worth(total, 4 * kPassGrain);
  Buffer<std::pair<Item*, Item*>> found(threads.count);
  threads.for_parts(total, [&](int64_t part, int64_t begin, int64_t end) {
    Item* to = items + begin;
    for (int64_t row = begin / length; row * length < end; ++row) {
      to = scan<T>({scores + row * line_stride, line.stride, static_cast<uint32_t>(row * line_step),
                    line.step},
                   std::max<int64_t>(begin - row * length, 0), std::min(end - row * length, length),
                   range, to);
    }
    found[part] = {items + begin, to};
  });
  Item* end = items;
  for (int64_t part = 0; part < threads.count; ++part) {
    const auto [first, last] = found[part];
    end = first == end ? last : std::copy(first, last, end);
  }
  return end - items;
}

template <class T>
int64_t find_wide(const T* scores, const View& view, int64_t anchors, int64_t classes,
                  KeyRange range, Item* items, Threads threads) {
  Buffer<uint64_t> keys(anchors * classes);
  int64_t count = 0;
  for (int64_t anchor = 0; anchor < anchors; ++anchor) {
    for (int64_t label = 0; label < classes; ++label) {
      const uint64_t key = score_key(scores[view.offset(anchor, label)]);
      keys[count] = key;
      items[count] = anchor * classes + label;
      count += range.contains(key);
    }
  }
  if (count > 0) narrow_keys(keys, count, uint64_t{1} << 32, threads);
  for (int64_t i = 0; i < count; ++i) items[i] = make_item(keys[i], items[i]);
  return count;
}

int64_t keep_best_classes(Item* items, int64_t count, int64_t anchors, uint32_t classes) {
  Buffer<Item> best(anchors);
  for (int64_t i = 0; i < count; ++i) best[index_of(items[i]) / classes] = ~Item{0};
  for (int64_t i = 0; i < count; ++i) {
    Item& own = best[index_of(items[i]) / classes];
    own = std::min(own, items[i]);
  }
  return keep_if(items, count, [&](Item item) { return best[index_of(item) / classes] == item; });
}

}  // namespace

int64_t find_candidates(const View& scores, int64_t anchors, int64_t classes, KeyRange range,
                        Item* items, Threads threads) {
  return scores.visit([&](auto* typed) {
    if constexpr (kHasWideKey<std::decay_t<decltype(*typed)>>) {
      return find_wide(typed, scores, anchors, classes, range, items, threads);
    } else {
      return find_narrow(typed, scores, anchors, classes, range, items, threads);
    }
  });
}

int64_t find_candidates(const GreedyJob& job, int64_t image, Item* items, Threads threads) {
  const uint32_t classes = job.classes;
  int64_t count =
      find_candidates(job.scores.at(image), job.anchors, classes, job.candidates, items, threads);
  if (job.best_class_only) count = keep_best_classes(items, count, job.anchors, classes);
  if (!job.class_mask) return count;
  return keep_if(items, count, [&](Item item) {
    return job.class_mask.load<bool>(job.class_mask.offset(index_of(item) % classes));
  });
}

int64_t take_best(Item* items, int64_t count, int64_t wanted) {
  if (2 * wanted >= count) return count;
  // The pivot is about the 16th best of a sample.
  const int64_t stride = std::max<int64_t>(wanted / 16, 1) | 1, size = count / stride;
  Buffer<Item> sample(size);
  for (int64_t i = 0; i < size; ++i) sample[i] = items[i * stride];
  std::partial_sort(sample.data(), sample + wanted / stride + 1, sample + size);
  const Item pivot = sample[wanted / stride];
  int64_t taken = 0;
  for (int64_t i = 0; i < count; i += 16) {
    unsigned better = 0;
    for (int k = 0; k < std::min<int64_t>(16, count - i); ++k)
      better |= (items[i + k] <= pivot) << k;
    for (; better; better &= better - 1) std::swap(items[taken++], items[i + lowest_bit(better)]);
  }
  return taken;
}

}  // namespace boxnms::cpu::BOXNMS_ISA
