// Scores as unsigned keys: a smaller key is a better score, and equal scores have equal keys.
#pragma once

#include <cmath>
#include <limits>
#include <optional>
#include <type_traits>

#include "core/view.h"

namespace boxnms {

// Turns the bits of a float (or of each lane) into its key. Adding 0.0 first merges the two zeros.
template <class Bits, int kWidth>
BOXNMS_INLINE Bits float_bits_to_key(Bits bits) {
  return bits ^ (((bits >> (kWidth - 1)) - 1) >> 1);
}

// Types that float32 holds exactly have 32-bit keys, the others 64-bit ones.
template <class T>
inline constexpr bool kHasWideKey = sizeof(T) >= 4 && !std::is_same_v<T, float>;

template <class T>
BOXNMS_INLINE auto score_key(T score) {
  if constexpr (!kHasWideKey<T>) {
    return float_bits_to_key<uint32_t, 32>(bit_cast<uint32_t>(static_cast<float>(score) + 0.0f));
  } else if constexpr (std::is_same_v<T, double>) {
    return float_bits_to_key<uint64_t, 64>(bit_cast<uint64_t>(score + 0.0));
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return ~score;
  } else {
    return static_cast<uint64_t>(static_cast<int64_t>(score)) ^ (~uint64_t{0} >> 1);
  }
}

BOXNMS_INLINE uint64_t load_score_key(const View& scores, int64_t at) {
  return scores.visit([at](auto* typed) { return uint64_t{score_key(typed[at])}; });
}

// Undoes score_key for 32-bit keys.
BOXNMS_INLINE float key_to_float(uint32_t key) {
  return bit_cast<float>(float_bits_to_key<uint32_t, 32>(key));
}

// The keys of candidates: those from `best` to `worst`, inclusive. NaN lies outside on either side.
struct KeyRange {
  uint64_t best;
  uint64_t worst;
  bool wide;

  BOXNMS_INLINE bool contains(uint64_t key) const { return best <= key && key <= worst; }
};

inline double round_score_threshold(double threshold, Dtype scores) {
  return scores == Dtype::kFloat64 ? threshold : static_cast<float>(threshold);
}

// The keys of the scores of type T that are above `threshold`, or of all numbers if there is none.
template <class T>
KeyRange keys_above(std::optional<double> threshold) {
  constexpr bool kInteger = kHasWideKey<T> && std::is_integral_v<T>;
  using Value = std::conditional_t<kHasWideKey<T>, T, float>;
  using Limits = std::numeric_limits<Value>;
  constexpr Value kTop = kInteger ? Limits::max() : Limits::infinity();
  constexpr Value kBottom = kInteger ? Limits::min() : -Limits::infinity();
  KeyRange range{score_key(kTop), score_key(kBottom), kHasWideKey<T>};
  if (!threshold || *threshold < static_cast<double>(kBottom)) return range;
  if (*threshold >= static_cast<double>(kTop)) return {range.best + 1, range.best, range.wide};
  range.worst = score_key(static_cast<Value>(kInteger ? std::floor(*threshold) : *threshold)) - 1;
  return range;
}

inline KeyRange candidate_keys(const View& scores, std::optional<double> threshold) {
  if (threshold) threshold = round_score_threshold(*threshold, scores.dtype);
  return scores.visit(
      [&](auto* typed) { return keys_above<std::decay_t<decltype(*typed)>>(threshold); });
}

}  // namespace boxnms
