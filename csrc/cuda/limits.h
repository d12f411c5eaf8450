// The sizes at which work is cut up or handed to another path. The emulator also runs with tiny
// ones, so that small tests cross every boundary.
#pragma once

namespace boxnms::cuda {

// Boxes that one block resolves at a time, one a thread. A power of two, at least 64.
inline constexpr int kWindow = 512;
// The fewest candidates that the per-image kernel sets aside to draw windows from.
inline constexpr int kMinPool = 16384;
// The most scores of an image that the per-image kernel filters by itself.
inline constexpr int kMaxSelfFiltered = 4096;
// The largest cap for which one block an image beats the tree on many boxes.
inline constexpr int kMaxBlockOutput = 1024;
// The most boxes for which the mask of all pairs is built: 2 MB.
inline constexpr int kMaxMasked = 4096;
// Keys that one block sorts. A power of two.
inline constexpr int kSortChunk = 1024;
// Above this many chunks, CUB's dozen launches cost less than merging by search.
inline constexpr int kMaxSortChunks = 64;
// Up to this many boxes launches dominate, and the tree runs few rounds.
inline constexpr int kMaxLaunchBound = 32768;

}  // namespace boxnms::cuda
