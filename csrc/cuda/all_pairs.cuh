// Builds a RankedGraph with no sort and no index. A block compares a group of nodes with all the
// others. A node's rank is the number of better ones, and a ballot gives each of its mask words.
#pragma once

#include "cuda/inputs.cuh"
#include "cuda/ranked_graph.cuh"

namespace boxnms::cuda {

// A team is so many consecutive nodes, whose quick tests are unrolled together. A group has up to 32
// nodes. Teams are dealt out to the groups in turn: detectors list their boxes by place, so the
// teams of a group have their neighbours in different words, and keep different warps busy.
inline constexpr uint32_t kTeam = 4;

// The number of groups that gives each of `blocks` blocks as many as the others.
BOXNMS_INLINE uint32_t group_count(uint32_t nodes, uint32_t blocks) {
  const uint32_t groups_per_block = ceil_div(words_for(nodes), blocks);
  return lesser(groups_per_block * blocks, ceil_div(nodes, kTeam));
}

// What puts nodes in order. Only 64-bit score keys can tie.
enum class RankedBy { kKey, kKeyThenNode, kNode };

// A node as the comparisons need it.
template <class Kind>
struct Contender {
  Member<Kind> member;
  uint64_t key;  // Never greater than a worse node's.
  bool is_candidate;
};

// What the quick test sees of a box, or of several. It is in float32 for every kind of box, because
// most cards are many times slower in float64.
//
// Note: the quick test misses no overlap. Boxes overlap only if lo < hi + offset in each dimension,
// for the `lo` of either and the `hi` of the other. Rounding is monotonic, so after rounding the two
// sides may be equal, but they are never in the other order.
template <int kDims>
struct alignas(kDims == 2 ? 16 : 8) Outline {
  float lo[kDims];
  float hi[kDims];

  template <class Box, class Real>
  static BOXNMS_DEVICE Outline of(const Box& box, Real offset) {
    Outline outline;
    BOXNMS_UNROLL
    for (int d = 0; d < kDims; ++d) {
      outline.lo[d] = static_cast<float>(box.lo(d));
      outline.hi[d] = static_cast<float>(box.hi(d) + offset);
    }
    return outline;
  }

  static BOXNMS_DEVICE Outline hull(Outline a, const Outline& b) {
    BOXNMS_UNROLL
    for (int d = 0; d < kDims; ++d) {
      a.lo[d] = minimum(a.lo[d], b.lo[d]);
      a.hi[d] = maximum(a.hi[d], b.hi[d]);
    }
    return a;
  }

  // The operators are bitwise so that the compiler makes no branches.
  BOXNMS_DEVICE bool touches(const Outline other) const {
    bool touches = true;
    BOXNMS_UNROLL
    for (int d = 0; d < kDims; ++d) touches &= (lo[d] <= other.hi[d]) & (other.lo[d] <= hi[d]);
    return touches;
  }
};

// One block's work on one group, among at most kMaxNodes nodes. Each warp holds 32 other nodes at a
// time, one a lane, and meets the group's nodes in shared memory.
template <class Kind, int kMaxNodes>
class GroupLinker {
 public:
  BOXNMS_DEVICE GroupLinker(const Criterion<Kind>& criterion, RankedBy ranked_by, uint32_t nodes,
                            uint32_t number, uint32_t groups)
      : criterion_(criterion),
        ranked_by_(ranked_by),
        nodes_(nodes),
        number_(number),
        groups_(groups),
        teams_(ceil_div<uint32_t>(__popc(ballot(node_of(lane()) < nodes)), kTeam)),
        group_(shared<Group>()) {}

  // Writes the group's rows and lists; read(node) gives a Contender. The first group also writes
  // the number of candidates. The caller needs a barrier before it links another group.
  template <class Read>
  BOXNMS_DEVICE void link(const RankedGraph& graph, Read read) const {
    const uint32_t words = words_for(nodes_);
    uint32_t better_count = 0;  // Lane k counts for node k of the group.
    uint32_t candidate_count = 0;
    // Groups start at different words, or all would ask for the same memory at the same moment.
    const uint32_t first_word = number_ % words;
    // Task 0 reads the group, and each later task a word. So the first words are already on their
    // way while the group is read. Every warp has a first task, to reach the barrier.
    for (uint32_t task = warp(); task <= words || task == warp(); task += warp_count()) {
      const uint32_t word = first_word + task - (first_word + task < words ? 0 : words);
      const uint32_t node = task == 0 ? node_of(lane()) : word * kWarp + lane();
      const Contender<Kind> other = read(lesser(node, nodes_ - 1));
      if (task == 0) store_group(other);
      if (task == warp()) __syncthreads();
      if (task == 0 || task > words) continue;

      const unsigned candidates = ballot(node < nodes_ && other.is_candidate);
      const unsigned better = candidates & find_better(other.key, word);
      candidate_count += __popc(candidates);
      better_count += __popc(better);
      group_.mask[word][lane()] = better & find_conflicts(other, ballot(better != 0));
    }
    if (better_count > 0) atomicAdd(group_.ranks + lane(), better_count);
    if (number_ == 0 && lane() == 0) atomicAdd(&group_.candidate_count, candidate_count);
    __syncthreads();

    if (number_ == 0 && thread() == 0) *graph.count = group_.candidate_count;
    for (uint32_t own = warp(); own < teams_ * kTeam; own += warp_count()) {
      if (has_bit(group_.candidates, own)) write_list(graph, own);
    }
  }

 private:
  using KindOutline = Outline<Kind::kDims>;

  struct alignas(16) Group {
    uint64_t keys[kWarp];
    uint32_t label_hashes[kWarp];
    KindOutline outlines[kWarp];
    KindOutline team_outlines[kWarp / kTeam];
    Member<Kind> members[kWarp];
    // A row has a spare word, so that reading a column has no bank conflicts.
    unsigned mask[words_for(kMaxNodes)][kWarp + 1];
    uint32_t ranks[kWarp];
    unsigned candidates;
    uint32_t candidate_count;  // Among all nodes.
  };

  // The node at a place of the group. Places after the group's end give none below `nodes_`.
  BOXNMS_DEVICE uint32_t node_of(uint32_t own) const {
    return (own / kTeam * groups_ + number_) * kTeam + own % kTeam;
  }

  static BOXNMS_DEVICE uint32_t hash_of(int64_t label) { return label ^ label >> 32; }

  BOXNMS_DEVICE void store_group(const Contender<Kind>& own) const {
    const KindOutline outline = KindOutline::of(own.member.box, criterion_.offset);
    group_.keys[lane()] = own.key;
    group_.label_hashes[lane()] = hash_of(own.member.label);
    group_.outlines[lane()] = outline;
    group_.members[lane()] = own.member;
    group_.ranks[lane()] = 0;
    const KindOutline hull = warp_reduce<kTeam>(outline, KindOutline::hull);
    if (lane() % kTeam == 0) group_.team_outlines[lane() / kTeam] = hull;
    const unsigned candidates = ballot(node_of(lane()) < nodes_ && own.is_candidate);
    if (lane() > 0) return;
    group_.candidates = candidates;
    group_.candidate_count = 0;
  }

  // Lane k gets the lanes for which vote(k) is true, for each node k of the group.
  template <class Vote>
  BOXNMS_DEVICE unsigned collect_votes(Vote vote) const {
    unsigned own_votes = 0;
    BOXNMS_NO_UNROLL
    for (uint32_t team = 0; team < teams_; ++team) {
      unsigned team_votes = 0;
      BOXNMS_UNROLL
      for (uint32_t k = 0; k < kTeam; ++k) {
        const unsigned votes = ballot(vote(team * kTeam + k));
        if (lane() % kTeam == k) team_votes = votes;
      }
      if (lane() / kTeam == team) own_votes = team_votes;
    }
    return own_votes;
  }

  // Lane k gets the lanes of a word that rank before node k of the group.
  BOXNMS_DEVICE unsigned find_better(uint64_t key, uint32_t word) const {
    const uint32_t first = word * kWarp;
    if (ranked_by_ == RankedBy::kKey) {
      return collect_votes([&](uint32_t own) { return key < group_.keys[own]; });
    }
    if (ranked_by_ == RankedBy::kKeyThenNode) {
      return collect_votes([&](uint32_t own) {
        return key == group_.keys[own] ? first + lane() < node_of(own) : key < group_.keys[own];
      });
    }
    const uint32_t earlier = greater(node_of(lane()), first) - first;
    return earlier < kWarp ? (1u << earlier) - 1 : kAllLanes;
  }

  // The nodes of the group that this lane's node may suppress. Detectors list their boxes by place,
  // so a team's hull usually rules out the whole word.
  BOXNMS_DEVICE unsigned test_quickly(const Contender<Kind>& other, unsigned outranked) const {
    const KindOutline outline = KindOutline::of(other.member.box, criterion_.offset);
    const uint32_t label_hash = hash_of(other.member.label);
    unsigned suspects = 0;
    BOXNMS_NO_UNROLL
    for (uint32_t team = 0; team < teams_; ++team) {
      if ((outranked >> team * kTeam) % (1u << kTeam) == 0) continue;
      if (!ballot(outline.touches(group_.team_outlines[team]))) continue;
      unsigned team_suspects = 0;
      BOXNMS_UNROLL
      for (uint32_t k = 0; k < kTeam; ++k) {
        const uint32_t own = team * kTeam + k;
        note_pair_test();
        const bool is_suspect = (other.key <= group_.keys[own]) &
                                (label_hash == group_.label_hashes[own]) &
                                outline.touches(group_.outlines[own]);
        if (is_suspect) team_suspects |= 1u << k;
      }
      suspects |= team_suspects << team * kTeam;
    }
    return other.is_candidate ? suspects & outranked & group_.candidates : 0;
  }

  // Lane k gets lanes that conflict with node k of the group: at least all those that are better.
  // `outranked` has the nodes of the group for which any lane is.
  BOXNMS_DEVICE unsigned find_conflicts(const Contender<Kind>& other, unsigned outranked) const {
    unsigned victims = 0;
    for (unsigned left = test_quickly(other, outranked); left; left = without_lowest_bit(left)) {
      const uint32_t own = lowest_bit(left);
      const Member<Kind> member = group_.members[own];
      if (conflicts(criterion_, other.member, member)) victims |= 1u << own;
    }
    // Each lane has its victims, and each victim needs its lanes. There are seldom more than a few.
    unsigned suppressors = 0;
    while (const unsigned lanes = ballot(victims != 0)) {
      const uint32_t own = lowest_bit(from_lane(victims, lowest_bit(lanes)));
      const unsigned word = ballot(has_bit(victims, own));
      if (lane() == own) suppressors = word;
      victims &= ~(1u << own);
    }
    return suppressors;
  }

  // One warp copies the words of a node that are not zero.
  BOXNMS_DEVICE void write_list(const RankedGraph& graph, uint32_t own) const {
    const uint32_t rank = group_.ranks[own];
    List list = graph.list(rank);
    BOXNMS_NO_UNROLL
    for (uint32_t first = 0; first < words_for(nodes_); first += kWarp) {
      const uint32_t word = first + lane();
      const unsigned bits = word < words_for(nodes_) ? group_.mask[word][own] : 0;
      const unsigned writers = ballot(bits != 0);
      if (bits) list[list.length + count_bits_below(writers, lane())] = {word, bits};
      list.length += __popc(writers);
    }
    if (lane() == 0) graph.set_row(rank, node_of(own), list.length);
  }

  const Criterion<Kind>& criterion_;
  const RankedBy ranked_by_;
  const uint32_t nodes_;
  const uint32_t number_;  // Of this group.
  const uint32_t groups_;
  const uint32_t teams_;  // In this group.
  Group& group_;
};

}  // namespace boxnms::cuda
