// Builds a Tree: one sort and two launches.

#include "cuda/tree.cuh"

namespace boxnms::cuda {
namespace {

// Spatial order: by group, then by a coarse class of size and of thinness, then along a curve
// through the centres, which are counted in cells that suit the class and wrapped. It needs no
// bounds of the scene, so outliers, clusters and units do not matter. It affects speed only.
template <class Kind>
struct SpatialKey {
  Ranked ranked;

  BOXNMS_DEVICE uint64_t operator()(uint32_t rank) const {
    constexpr int kDims = Kind::kDims, kCellBits = (45 - 2 * kDims) / kDims;
    const Entry entry = ranked.entry(rank);
    if (!entry.is_candidate) return ~uint64_t{0};
    const Member<Kind> member = read_member<Kind>(ranked.job, ranked.image_of(rank), entry.index);
    const BoxOf<Kind>& box = member.box;
    int exponents[kDims], longest = 0;
    BOXNMS_UNROLL
    for (int d = 0; d < kDims; ++d) {
      const double length = box.hi(d) - box.lo(d) + ranked.job.geometry.offset;
      exponents[d] = bit_cast<uint64_t>(length) >> 52 & 0x7ff;
      longest = greater(longest, exponents[d]);
    }
    // A class spans four octaves, such as 8 to 128, so that most scenes have only two or three.
    const int size_class = (longest + 2) / 4;
    uint64_t key = group_of(ranked.image_of(rank), member.label) << 3 | (size_class & 7);
    uint32_t cells[kDims];
    BOXNMS_UNROLL
    for (int d = 0; d < kDims; ++d) {
      const int thinness = (longest - exponents[d] + 1) / 4;
      const uint64_t exponent = greater(4 * (size_class - thinness) - 2, 1);
      const double cell = (double{box.lo(d)} + box.hi(d)) / bit_cast<double>(exponent << 52);
      cells[d] = magnitude(cell) < 0x1p62 ? static_cast<int64_t>(cell) : 0;
      key = key << 2 | (thinness & 3);
    }
    // Hilbert's curve in the first two dimensions, which never jumps; Morton's in a third.
    for (int bit = kCellBits - 1; bit >= 0; --bit) {
      const uint32_t x = cells[0], y = cells[1], along = x >> bit & 1, across = y >> bit & 1;
      key = key << 2 | ((3 * along) ^ across);
      if (!across) cells[0] = y ^ -along, cells[1] = x ^ -along;
      if constexpr (kDims == 3) key = key << 1 | (cells[2] >> bit & 1);
    }
    return key;
  }
};

// A warp, with one child a lane, writes the node's summary and its word of the candidates.
template <class Kind>
BOXNMS_DEVICE void write_node(const Tree<Kind>& tree, uint32_t node, bool present,
                              const Summary<Kind>& child) {
  const auto least = [](uint32_t a, uint32_t b) { return lesser(a, b); };
  const Summary<Kind> summary{
      warp_reduce(present ? child.bounds : empty_bounds<typename Kind::Real, Kind::kDims>(),
                  [](const BoundsOf<Kind>& a, const BoundsOf<Kind>& b) { return merged(a, b); }),
      warp_reduce(present ? child.best_rank : ~0u, least),
      warp_reduce(present ? child.first_group : ~0u, least),
      ~warp_reduce(present ? ~child.last_group : ~0u, least)};
  const unsigned word = ballot(present);
  if (lane() > 0) return;
  tree.summaries[node] = summary;
  tree.candidates.words[node] = word;
}

constexpr int kLeafThreads = 256;
constexpr int kNodeThreads = 512;

// A thread a slot. Slots past the last box repeat it, and are in no set.
template <class Kind>
__global__ void __launch_bounds__(kLeafThreads, kMinBlocks)
    build_leaves(const Ranked ranked, const uint32_t* ranks, const Tree<Kind> tree) {
  const uint32_t slot = grid_thread();
  if (slot / kWarp >= tree.levels.start[1]) return;
  const uint32_t rank = ranks[lesser(slot, ranked.count - 1)], image = ranked.image_of(rank);
  const Entry entry = ranked.entry(rank);
  Member<Kind> member = read_member<Kind>(ranked.job, image, entry.index);
  member.rank = rank;
  tree.members[slot] = member;
  if (slot < ranked.count) tree.slots[rank] = slot;
  const uint32_t group = group_of(image, member.label);
  write_node(tree, slot / kWarp, slot < ranked.count && entry.is_candidate,
             {bounds_of(member.box), rank, group, group});
}

// One block builds the levels above, which are a thousandth of the data.
template <class Kind>
__global__ void __launch_bounds__(kNodeThreads, 1) build_nodes(const Tree<Kind> tree) {
  uint32_t below = 0;
  tree.levels.climb(1, [&](int, uint32_t start, uint32_t end) {
    for (uint32_t node = start + warp(); node < end; node += kNodeThreads / kWarp) {
      const uint32_t child = below + (node - start) * kWarp + lane(),
                     read = lesser(child, start - 1);
      write_node(tree, node, child < start && tree.candidates.words[read], tree.summaries[read]);
    }
    below = start;
    __syncthreads();
    return true;
  });
}

}  // namespace

template <class Kind>
Tree<Kind> build_tree(const Ranked& ranked, Sorter& sorter, Context& context) {
  Levels levels{};
  for (uint32_t level = 0, size = ranked.count; level < kMaxLevels; ++level) {
    size = level == 0 || size > 1 ? ceil_div<uint32_t>(size, kWarp) : 0;
    if (size > 0) levels.top = level;
    levels.start[level + 1] = levels.start[level] + size;
  }
  const int64_t slots = int64_t{levels.start[1]} * kWarp;
  const Tree<Kind> tree{levels,
                        context.allocate<Member<Kind>>(slots),
                        context.allocate<Summary<Kind>>(levels.node_count()),
                        context.allocate<uint32_t>(ranked.count),
                        {context.allocate<unsigned>(levels.node_count())}};
  const uint32_t* ranks = sorter.order_by(SpatialKey<Kind>{ranked}, 64);
  launch(build_leaves<Kind>, ceil_div<int64_t>(slots, kLeafThreads), kLeafThreads, context.stream(),
         ranked, ranks, tree);
  if (levels.top > 0) launch(build_nodes<Kind>, 1, kNodeThreads, context.stream(), tree);
  return tree;
}

template Tree<Aligned<float, 2>> build_tree(const Ranked&, Sorter&, Context&);
template Tree<Aligned<double, 2>> build_tree(const Ranked&, Sorter&, Context&);
template Tree<Aligned<float, 3>> build_tree(const Ranked&, Sorter&, Context&);
template Tree<Aligned<double, 3>> build_tree(const Ranked&, Sorter&, Context&);
template Tree<Rotated> build_tree(const Ranked&, Sorter&, Context&);

}  // namespace boxnms::cuda
