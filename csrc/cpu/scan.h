// The one read of an image's scores, in any dtype and layout.
//
// Note: screening
//
// Most scores of a dense head fail, so they are first compared as vectors of float32 with a floor,
// which is the worst passing score as a float32. Rounding never reverses an order, so every score
// that should pass does. A few more may: wide scores just below the limit, and zeros when denormals
// are flushed. Each score that passes the screen is therefore judged again by its exact key.
#pragma once

#include "cpu/candidates.h"
#include "cpu/simd.h"

namespace boxnms::cpu::BOXNMS_ISA {

// Writes an item for each candidate, with the key of its score rounded to float32. It may leave out
// candidates whose rounded score is below `least`.
template <class T>
class Scanner {
 public:
  Scanner(const Scores& scores, float least)
      : scores_(scores),
        least_(least),
        classes_(scores.classes),
        padded_classes_(ceil_div<int64_t>(classes_, kWidth) * kWidth),
        floor_(floor_of(scores.range)) {}

  // Scans the anchors from `first` to before `last`, and returns the new end of the items.
  Item* scan(int64_t first, int64_t last, Item* to) const {
    const int64_t anchor_stride = scores_.view.strides[0];
    const int64_t class_stride = classes_ == 1 ? 1 : scores_.view.strides[1];
    const T* data = static_cast<const T*>(scores_.view.data) + first * anchor_stride;
    const Part part{data, anchor_stride, class_stride, first, last - first};
    if (classes_ > 1 && class_stride == 1 && anchor_stride > 0) return scan_by_anchor(part, to);
    if (anchor_stride == 1) return scan_by_class(part, to);
    return scan_copies(part, to);
  }

 private:
  using V = Vector<float>;
  static constexpr int kWidth = kLanes<float>;
  // One comparison screens the greatest of this many vectors.
  static constexpr int kVectorsAtOnce = 4;
  // The processor's own prefetcher stops at the end of each page, so ours runs a page ahead.
  static constexpr int kPrefetchBytes = 4096;
  static constexpr int kCacheLine = 64;

  // The scores of `count` anchors, of which the first is anchor number `first`.
  struct Part {
    const T* data;
    int64_t anchor_stride;
    int64_t class_stride;
    int64_t first;
    int64_t count;

    const T* at(int64_t anchor, int64_t own_class) const {
      return data + anchor * anchor_stride + own_class * class_stride;
    }

    // At most `size` anchors, from `begin` on.
    Part piece(int64_t begin, int64_t size) const {
      return {at(begin, 0), anchor_stride, class_stride, first + begin,
              std::min(size, count - begin)};
    }
  };

  // The best of one anchor's classes so far. They must be offered in rising order.
  struct BestClass {
    T score{};
    int64_t own_class = -1;

    BOXNMS_INLINE void offer(T offered_score, int64_t offered_class) {
      if (own_class >= 0 && score_key(offered_score) >= score_key(score)) return;
      score = offered_score;
      own_class = offered_class;
    }
  };

  // NaN is the floor that nothing reaches.
  float floor_of(KeyRange range) const {
    if (range.is_empty()) return NAN;
    return std::max(static_cast<float>(key_to_score<T>(range.worst)), least_);
  }

  static BOXNMS_INLINE unsigned lanes_reaching(const T* scores, V floors) {
    return Lanes<V>::at_least(load_floats(scores), floors);
  }

  // Asks for the memory of as many vectors as are screened at once, some way after `scores`.
  static BOXNMS_INLINE void prefetch_ahead_of(const T* scores) {
    BOXNMS_UNROLL
    for (size_t byte = 0; byte < kVectorsAtOnce * kWidth * sizeof(T); byte += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const char*>(scores) + kPrefetchBytes + byte);
    }
  }

  // The greatest of `so_far` and a vector from each of several lines. NaN is skipped.
  template <class LineAt>
  static BOXNMS_INLINE V greatest_of(LineAt line_at, V so_far = splat<V>(-INFINITY)) {
    BOXNMS_UNROLL
    for (int k = 0; k < kVectorsAtOnce; ++k) so_far = maximum(load_floats(line_at(k)), so_far);
    return so_far;
  }

  // The item is always written, and counts only if it is a candidate, so that there is no branch.
  static BOXNMS_INLINE Item* add_if_in(KeyRange range, T score, uint32_t index, Item* to) {
    *to = make_item(score_key(static_cast<float>(score)), index);
    return to + range.contains(score_key(score));
  }

  KeyRange range_of(int64_t own_class) const {
    if (!scores_.class_ranges) return scores_.range;
    return scores_.range.common_part(scores_.class_ranges[own_class]);
  }

  BOXNMS_INLINE Item* add(T score, int64_t anchor, int64_t own_class, Item* to) const {
    return add_if_in(range_of(own_class), score, anchor * classes_ + own_class, to);
  }

  int64_t anchors_per_piece() const {
    const int64_t fitting = kPieceBytes / (classes_ * sizeof(T));
    return (fitting / kWidth + 1) * kWidth;
  }

  // Consecutive scores. The one at `position` is candidate `first + position * step`.
  BOXNMS_NO_INLINE Item* scan_run(const T* run, int64_t length, uint32_t first, uint32_t step,
                                  KeyRange range, Item* to) const {
    constexpr int kGroup = kVectorsAtOnce * kWidth;
    constexpr uint64_t kWholeGroup = first_bits(kGroup);
    const float floor = floor_of(range);
    const V floors = splat<V>(floor);
    const auto add_lanes = [&](int64_t begin, uint64_t lanes) BOXNMS_INLINE_LAMBDA {
      for (const int lane : SetBits{lanes}) {
        const int64_t position = begin + lane;
        to = add_if_in(range, run[position], first + position * step, to);
      }
    };
    int64_t begin = 0;
    for (; begin + kGroup <= length; begin += kGroup) {
      const T* group = run + begin;
      prefetch_ahead_of(group);
      const V greatest = greatest_of([&](int k) { return group + k * kWidth; });
      if (__builtin_expect(!Lanes<V>::at_least(greatest, floors), 1)) continue;
      uint64_t lanes = 0;
      BOXNMS_UNROLL
      for (int k = 0; k < kGroup; k += kWidth) {
        lanes |= uint64_t{lanes_reaching(group + k, floors)} << k;
      }
      if (lanes == kWholeGroup && add_whole_group(group, first + begin * step, step, floor, to)) {
        to += kGroup;
      } else {
        add_lanes(begin, lanes);
      }
    }
    BOXNMS_NO_UNROLL
    for (; begin + kWidth <= length; begin += kWidth) {
      add_lanes(begin, lanes_reaching(run + begin, floors));
    }
    add_lanes(begin, (1u << (length - begin)) - 1);
    return to;
  }

  // Writes a group's items with vectors, if all are strictly above the floor, and so surely
  // candidates. None of the scores is NaN.
  static BOXNMS_INLINE bool add_whole_group(const T* group, uint32_t first, uint32_t step,
                                            float floor, Item* to) {
    constexpr int kGroup = kVectorsAtOnce * kWidth;
    uint32_t keys[kGroup];
    BOXNMS_UNROLL
    for (int k = 0; k < kGroup; k += kWidth) {
      const auto bits = bit_cast<Vector<uint32_t>>(load_floats(group + k) + 0.0f);
      store(keys + k, float_bits_to_key<Vector<uint32_t>, 32>(bits));
    }
    uint32_t worst = 0;
    for (int k = 0; k < kGroup; ++k) worst = std::max(worst, keys[k]);
    if (worst >= score_key(floor)) return false;
    for (int k = 0; k < kGroup; ++k) to[k] = make_item(keys[k], first + k * step);
    return true;
  }

  // For the few anchors at the end of a part, where a whole vector cannot be read.
  Item* scan_one_by_one(const Part& part, int64_t begin, Item* to) const {
    for (int64_t anchor = begin; anchor < part.count; ++anchor) {
      BestClass best;
      BOXNMS_NO_UNROLL
      for (int64_t own_class = 0; own_class < classes_; ++own_class) {
        const T score = *part.at(anchor, own_class);
        if (!scores_.best_class_only) {
          to = add(score, part.first + anchor, own_class, to);
        } else if (scores_.range.contains(score_key(score))) {
          best.offer(score, own_class);
        }
      }
      if (best.own_class >= 0) to = add(best.score, part.first + anchor, best.own_class, to);
    }
    return to;
  }

  // Each anchor's scores are consecutive. Its last vector reads on into whatever lies before the
  // part's last score, such as the next box of head[..., 5:]. Those lanes have a floor of NaN.
  BOXNMS_NO_INLINE Item* scan_by_anchor(const Part& part, Item* to) const {
    const bool has_one_rule = !scores_.class_ranges && !scores_.best_class_only;
    if (has_one_rule && part.anchor_stride == classes_) {
      return scan_run(part.data, part.count * classes_, part.first * classes_, 1, scores_.range,
                      to);
    }
    Buffer<float> floors(padded_classes_);
    BOXNMS_NO_UNROLL
    for (int64_t c = 0; c < padded_classes_; ++c) {
      floors[c] = c < classes_ ? floor_of(range_of(c)) : NAN;
    }
    const int64_t unreadable = ceil_div(padded_classes_ - classes_, part.anchor_stride);
    const int64_t readable = part.count - unreadable;
    int64_t begin = 0;
    for (; begin + kVectorsAtOnce <= readable; begin += kVectorsAtOnce) {
      unsigned lanes = 0;
      BOXNMS_NO_UNROLL
      for (int64_t c = 0; c < padded_classes_; c += kWidth) {
        prefetch_ahead_of(part.at(begin, 0) + kVectorsAtOnce * c);
        const V greatest = greatest_of([&](int k) { return part.at(begin + k, 0) + c; });
        lanes |= Lanes<V>::at_least(greatest, load(floors + c));
      }
      if (__builtin_expect(!lanes, 1)) continue;
      for (int64_t anchor = begin; anchor < begin + kVectorsAtOnce; ++anchor) {
        const T* row = part.at(anchor, 0);
        to = scores_.best_class_only ? add_best_of_row(row, part.first + anchor, to)
                                     : add_all_of_row(row, part.first + anchor, floors, to);
      }
    }
    return scan_one_by_one(part, begin, to);
  }

  // Calls use(class) for the classes whose scores reach floors_at(a vector's first class). Several
  // vectors share a mask, so that there are fewer branches to mispredict.
  template <class FloorsAt, class Use>
  BOXNMS_INLINE void for_each_reaching(const T* row, FloorsAt floors_at, Use use) const {
    for (int64_t begin = 0; begin < classes_; begin += 64) {
      const int size = std::min<int64_t>(classes_ - begin, 64);
      uint64_t lanes = 0;
      BOXNMS_NO_UNROLL
      for (int k = 0; k < size; k += kWidth) {
        lanes |= uint64_t{lanes_reaching(row + begin + k, floors_at(begin + k))} << k;
      }
      lanes &= first_bits(size);
      for (const int lane : SetBits{lanes}) use(begin + lane);
    }
  }

  BOXNMS_INLINE Item* add_all_of_row(const T* row, int64_t anchor, const float* floors,
                                     Item* to) const {
    for_each_reaching(
        row, [&](int64_t c) { return load(floors + c); },
        [&](int64_t c) { to = add(row[c], anchor, c, to); });
    return to;
  }

  BOXNMS_INLINE Item* add_best_of_row(const T* row, int64_t anchor, Item* to) const {
    const int64_t last = padded_classes_ - kWidth;
    const V last_scores = load_floats(row + last);
    const auto is_a_class = lane_numbers() < static_cast<int32_t>(classes_ - last);
    V greatest = maximum(is_a_class ? last_scores : splat<V>(NAN), splat<V>(-INFINITY));
    BOXNMS_NO_UNROLL
    for (int64_t c = 0; c < last; c += kWidth) greatest = maximum(load_floats(row + c), greatest);
    if (!Lanes<V>::at_least(greatest, splat<V>(floor_))) return to;
    const V top = splat<V>(greatest_lane(greatest));
    BestClass best;
    for_each_reaching(row, [&](int64_t) { return top; }, [&](int64_t c) { best.offer(row[c], c); });
    return best.own_class < 0 ? to : add(best.score, anchor, best.own_class, to);
  }

  // Each class's scores are consecutive, as in a transposed head.
  Item* scan_by_class(const Part& part, Item* to) const {
    if (scores_.best_class_only && classes_ > 1) {
      for (int64_t begin = 0; begin < part.count; begin += anchors_per_piece()) {
        to = add_best_of_columns(part.piece(begin, anchors_per_piece()), to);
      }
      return to;
    }
    for (int64_t c = 0; c < classes_; ++c) {
      const KeyRange range = range_of(c);
      if (range.is_empty()) continue;
      to = scan_run(part.at(0, c), part.count, part.first * classes_ + c, classes_, range, to);
    }
    return to;
  }

  // One pass finds each anchor's greatest score, and a second its class, for anchors that pass.
  BOXNMS_NO_INLINE Item* add_best_of_columns(const Part& part, Item* to) const {
    const int64_t vectors = part.count / kWidth;
    Buffer<V> tops(vectors);
    std::fill_n(tops.data(), vectors, splat<V>(-INFINITY));
    for (int64_t c = 0; c < classes_; c += kVectorsAtOnce) {
      const T* columns[kVectorsAtOnce];
      for (int k = 0; k < kVectorsAtOnce; ++k) {
        columns[k] = part.at(0, std::min(c + k, classes_ - 1));
      }
      BOXNMS_NO_UNROLL
      for (int64_t v = 0; v < vectors; ++v) {
        const auto vector_at = [&](int k) {
          __builtin_prefetch(columns[k] + v * kWidth + kVectorsAtOnce * part.class_stride);
          return columns[k] + v * kWidth;
        };
        tops[v] = greatest_of(vector_at, tops[v]);
      }
    }
    for (int64_t v = 0; v < vectors; ++v) {
      const unsigned passing = Lanes<V>::at_least(tops[v], splat<V>(floor_));
      if (!passing) continue;
      BestClass best[kWidth];
      BOXNMS_NO_UNROLL
      for (int64_t c = 0; c < classes_; ++c) {
        const T* scores = part.at(v * kWidth, c);
        const unsigned lanes = lanes_reaching(scores, tops[v]) & passing;
        for (const int lane : SetBits{lanes}) best[lane].offer(scores[lane], c);
      }
      BOXNMS_NO_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) {
        if (best[lane].own_class < 0) continue;
        to = add(best[lane].score, part.first + v * kWidth + lane, best[lane].own_class, to);
      }
    }
    return scan_one_by_one(part, vectors * kWidth, to);
  }

  static void copy_line(const T* from, int64_t stride, int64_t length, T* line) {
    for (int64_t i = 0; i < length; ++i) line[i] = from[i * stride];
  }

  // No scores are consecutive, so each piece is copied first. The copy keeps their order in memory.
  BOXNMS_NO_INLINE Item* scan_copies(const Part& part, Item* to) const {
    const bool by_class = classes_ == 1 || part.anchor_stride < part.class_stride;
    const int64_t size = std::min(anchors_per_piece(), part.count);
    Buffer<T> copy(size * classes_);
    for (int64_t begin = 0; begin < part.count; begin += size) {
      const Part piece = part.piece(begin, size);
      if (by_class) {
        for (int64_t c = 0; c < classes_; ++c) {
          copy_line(piece.at(0, c), piece.anchor_stride, piece.count, copy + c * size);
        }
        to = scan_by_class({copy, 1, size, piece.first, piece.count}, to);
      } else {
        const bool is_one_line = piece.anchor_stride == classes_ * piece.class_stride;
        const int64_t anchors_per_line = is_one_line ? piece.count : 1;
        for (int64_t anchor = 0; anchor < piece.count; anchor += anchors_per_line) {
          copy_line(piece.at(anchor, 0), piece.class_stride, anchors_per_line * classes_,
                    copy + anchor * classes_);
        }
        to = scan_by_anchor({copy, classes_, 1, piece.first, piece.count}, to);
      }
    }
    return to;
  }

  const Scores scores_;
  const float least_;
  const int64_t classes_;
  const int64_t padded_classes_;  // Rounded up to whole vectors.
  const float floor_;             // For all classes.
};

}  // namespace boxnms::cpu::BOXNMS_ISA
