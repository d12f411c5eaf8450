// The sizes at which work is cut up or handed to another path. The emulator also runs with tiny
// ones, so that small tests cross every boundary. Those that affect speed rest on cycle counts from
// a simulated V100, and not yet on times from a real card.
#pragma once

namespace boxnms::cuda {

// The most threads of a block that resolves a window of boxes, one box a thread. Kernels that also
// test pairs have half as many, because they need more registers.
inline constexpr int kWindow = 1024;

// The most boxes of an image whose pairs are all tested. Near this size, the tree takes as many
// cycles on the recordings, and less than that if they are shuffled.
inline constexpr int kMaxAllPairs = 4096;
// Up to this many boxes, testing all pairs takes less work a box than the tree does. A batch of
// such images does so however large it is.
inline constexpr int kMaxAllPairsInAnyBatch = 1024;

// The most candidates that one pass over a head takes. It bounds a pass at about the work that the
// tree would spend on a whole head.
inline constexpr int kMaxBatch = 2048;
// Up to this cap, two passes nearly always finish a head.
inline constexpr int kMaxSmallHeadCap = 512;
// Above this cap, the passes over a head cost more than the tree does on all its scores.
inline constexpr int kMaxHeadCap = 4096;

// The most keys that one block sorts: a power of two.
inline constexpr int kSortChunk = 1024;
// Up to this many boxes an image, a launch costs as much as the work in it. The sort then merges
// all chunks at once, and the tree path runs one round and keeps longer lists.
inline constexpr int kMaxLaunchBound = 32768;
// The mask words that the tree path keeps for a box, up to that size and above it. At most 32.
inline constexpr int kLongList = 16;
inline constexpr int kShortList = 6;

// The best boxes that Soft-NMS picks from at a time. Their members must fit in shared memory.
inline constexpr int kSoftWindow = 256;

// The most boxes whose kept and open sets one block holds in shared memory.
inline constexpr int kMaxSharedSet = 65536;

}  // namespace boxnms::cuda
