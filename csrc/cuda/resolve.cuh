// Greedy NMS on a window: one block, one ranked box a thread, one mask word a warp.
#pragma once

#include "cuda/candidates.cuh"
#include "cuda/limits.h"

namespace boxnms::cuda {

struct Verdict {
  bool kept;
  int suppressor;  // The first thread that suppresses this one, or -1.
  Sums kept_count;
};

// `diagonal` has the earlier lanes of this warp that would suppress this thread's box.
// suppressors(word, kept) gives those among the `kept` lanes of an earlier warp; only the lowest
// bit matters. A warp settles its word in registers, so there is one barrier for 32 boxes whatever
// the overlaps. It keeps no more words once `enough` boxes are kept. Ends with a barrier.
template <class Suppressors>
BOXNMS_DEVICE Verdict resolve(int count, uint32_t enough, bool alive, unsigned diagonal,
                              Suppressors suppressors) {
  struct KeptWords {
    unsigned of[kWarp];
  };
  KeptWords& words = shared<KeptWords>();
  Verdict verdict{alive, -1, {0, 0}};
  int word = 0;
  for (; word * kWarp < count && verdict.kept_count.total < enough; ++word) {
    if (warp() == word) {
      // Each pass settles at least one more lane; real data needs two or three.
      unsigned kept = ballot(verdict.kept);
      for (unsigned previous = 0; kept != previous;) {
        previous = kept;
        kept = ballot(verdict.kept && !(diagonal & previous));
      }
      if (lane() == 0) words.of[word] = kept;
    }
    __syncthreads();
    const unsigned kept = words.of[word];
    verdict.kept_count.total += __popc(kept);
    if (warp() < word) continue;
    verdict.kept_count.before += __popc(warp() == word ? kept & bits_below(lane()) : kept);
    if (!verdict.kept) continue;
    if (const unsigned hits = warp() == word ? diagonal & kept : suppressors(word, kept)) {
      verdict.kept = false;
      verdict.suppressor = word * kWarp + lowest_bit(hits);
    }
  }
  if (warp() >= word) verdict.kept = false;
  __syncthreads();  // Before shared memory is reused.
  return verdict;
}

// Halved where a window of members would not fit in 48 KB beside the rest.
template <class Kind>
inline constexpr int kWindowOf = sizeof(Member<Kind>) > 48 ? kWindow / 2 : kWindow;

template <class Kind>
struct StagedMembers {
  Member<Kind> of[kWindowOf<Kind>];
};

// The same for boxes. Across warps only kept boxes are tested. Members of a rank below
// `first_rank` belong to another image.
template <class Kind>
BOXNMS_DEVICE Verdict resolve_members(const Criterion<Kind>& criterion, int count, uint32_t enough,
                                      bool alive, const Member<Kind>& own,
                                      uint32_t first_rank = 0) {
  Member<Kind>* members = shared<StagedMembers<Kind>>().of;
  if (alive) members[thread()] = own;
  __syncthreads();
  const auto hits_among = [&](int word, unsigned lanes) {
    unsigned hits = 0;
    for (; lanes; lanes &= lanes - 1) {
      const Member<Kind>& other = members[word * kWarp + lowest_bit(lanes)];
      if (other.rank >= first_rank && conflicts(criterion, other, own)) hits |= lanes & -lanes;
    }
    return hits;
  };
  const unsigned earlier = ballot(alive) & bits_below(lane());
  return resolve(count, enough, alive, hits_among(warp(), alive ? earlier : 0), hits_among);
}

}  // namespace boxnms::cuda
