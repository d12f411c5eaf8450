// Replaces csrc/cuda/limits.h, so that a few hundred boxes cross every boundary.
#pragma once

namespace boxnms::cuda {

inline constexpr int kWindow = 64;
inline constexpr int kMinPool = 128;
inline constexpr int kMaxSelfFiltered = 96;
inline constexpr int kMaxBlockOutput = 48;
inline constexpr int kMaxMasked = 192;
inline constexpr int kSortChunk = 64;
inline constexpr int kMaxSortChunks = 10;
inline constexpr int kMaxLaunchBound = 512;

}  // namespace boxnms::cuda
