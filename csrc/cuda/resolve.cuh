// Greedy NMS on sparse mask words. Nothing here knows of boxes: a node is a number, and its list
// has the words of the better nodes that would suppress it. Words of zero are left out.
#pragma once

#include "cuda/collectives.cuh"

namespace boxnms::cuda {

// Bit b stands for node 32 * word + b.
struct alignas(8) MaskWord {
  uint32_t word;
  unsigned bits;
};

// One node's list. Lists are interleaved, so that neighbouring threads read neighbouring memory.
struct List {
  MaskWord* first;
  uint32_t stride;
  uint32_t length;

  BOXNMS_DEVICE MaskWord& operator[](uint32_t k) const { return first[uint64_t{k} * stride]; }
};

// Bitmaps of nodes. An undecided node is open and not kept, and a removed one is neither. A kept
// node may stay open.
struct Decisions {
  unsigned* kept;
  unsigned* open;
};

enum class Verdict { kUndecided, kKept, kRemoved };

// Reads a list a few words at a time. It holds on to the first few, because for real detectors most
// lists end within them.
class Judge {
 public:
  BOXNMS_DEVICE explicit Judge(const List& list) : list_(list) { load(0, first_words_); }

  // A node is removed if any node on its list is kept, and kept if all are removed.
  BOXNMS_DEVICE Verdict verdict(const Decisions& decisions) const {
    unsigned kept = 0;
    unsigned open = 0;
    const auto look_up = [&](const MaskWord(&words)[kInFlight]) {
      BOXNMS_UNROLL
      for (const MaskWord& mask : words) {
        kept |= mask.bits & decisions.kept[mask.word];
        open |= mask.bits & decisions.open[mask.word];
      }
    };
    look_up(first_words_);
    for (uint32_t first = kInFlight; first < list_.length && !kept; first += kInFlight) {
      MaskWord words[kInFlight];
      load(first, words);
      look_up(words);
    }
    if (kept) return Verdict::kRemoved;
    return open ? Verdict::kUndecided : Verdict::kKept;
  }

 private:
  static constexpr int kInFlight = 4;

  BOXNMS_DEVICE void load(uint32_t first, MaskWord (&words)[kInFlight]) const {
    BOXNMS_UNROLL
    for (uint32_t k = 0; k < kInFlight; ++k) {
      words[k] = first + k < list_.length ? list_[first + k] : MaskWord{};
    }
  }

  const List list_;
  MaskWord first_words_[kInFlight];
};

// Calls use(node) for each node of the list that is in `bitmap`.
template <class Use>
BOXNMS_DEVICE void for_each_listed(const List& list, const unsigned* bitmap, Use use) {
  for (uint32_t k = 0; k < list.length; ++k) {
    const MaskWord mask = list[k];
    for (unsigned bits = mask.bits & bitmap[mask.word]; bits; bits = without_lowest_bit(bits)) {
      use(mask.word * kWarp + lowest_bit(bits));
    }
  }
}

// Greedy NMS within a warp whose lanes are in rank order. `rivals` has the earlier lanes that would
// suppress this one. Returns the kept lanes. Each pass settles at least one more lane.
BOXNMS_DEVICE unsigned settle_warp(bool is_open, unsigned rivals) {
  unsigned kept = ballot(is_open);
  for (unsigned previous = 0; kept != previous;) {
    previous = kept;
    kept = ballot(is_open && !(rivals & previous));
  }
  return kept;
}

// A detector's whole output needs about ten steps, so a window that needs many more is taken for a
// chain.
inline constexpr int kMaxParallelSteps = 16;

// Decides a window of nodes, one a thread, in rank order. All better nodes outside the window must
// be decided. A thread with no node passes `is_present = false` and an empty list. lane_of(node)
// gives the lane that holds a node of the window. Returns whether this thread's node is kept.
//
// All threads judge their nodes together, step after step. A chain would need a step for each of
// its nodes, so after a few steps the warps take turns, and each settles its 32 nodes at once.
template <class LaneOf>
BOXNMS_DEVICE bool resolve_window(const Decisions& decisions, bool is_present, uint32_t node,
                                  const List& list, LaneOf lane_of) {
  const Judge judge(list);
  Verdict verdict = is_present ? Verdict::kUndecided : Verdict::kRemoved;
  const auto record = [&] {
    if (verdict == Verdict::kKept) set_bit(decisions.kept, node);
    if (verdict == Verdict::kRemoved) clear_bit(decisions.open, node);
  };

  bool was_undecided = is_present;
  if (is_present && list.length == 0) verdict = Verdict::kKept;
  for (int step = 1;; ++step) {
    if (was_undecided) record();
    was_undecided = verdict == Verdict::kUndecided;
    if (!__syncthreads_or(was_undecided)) return verdict == Verdict::kKept;
    if (step == kMaxParallelSteps) break;
    if (was_undecided) verdict = judge.verdict(decisions);
    __syncthreads();
  }

  for (uint32_t turn = 0; turn < warp_count(); ++turn) {
    const bool has_turn = warp() == turn && verdict == Verdict::kUndecided;
    if (ballot(has_turn)) {
      const bool is_open = has_turn && judge.verdict(decisions) != Verdict::kRemoved;
      // Earlier warps are decided and no listed node is kept, so any open one is in this warp.
      unsigned rivals = 0;
      if (is_open) {
        for_each_listed(list, decisions.open,
                        [&](uint32_t other) { rivals |= 1u << lane_of(other); });
      }
      const bool is_kept = has_bit(settle_warp(is_open, rivals), lane());
      if (has_turn) verdict = is_kept ? Verdict::kKept : Verdict::kRemoved;
    }
    __syncthreads();
    if (has_turn) record();
    __syncthreads();
  }
  return verdict == Verdict::kKept;
}

}  // namespace boxnms::cuda
