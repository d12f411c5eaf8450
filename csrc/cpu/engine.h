// The CPU engine's entry points. The engine is compiled once for each instruction set, each time
// in a namespace of its own.
#pragma once

#include "core/jobs.h"
#include "cpu/threads.h"

namespace boxnms::cpu {

struct Engine {
  const char* instruction_set;
  int64_t (*nms)(const GreedyJob&, const AllocateKept&, Threads);
  void (*padded)(const GreedyJob&, const PaddedOutput&, Threads);
  void (*groups)(const GreedyJob&, int64_t* groups, Threads);
  int64_t (*soft)(const SoftJob&, const AllocateKept&, Threads);
  int64_t (*from_overlaps)(const OverlapsJob&, const AllocateKept&, Threads);
  void (*matrix)(const MatrixJob&, Threads);
};

// The widest engine that the processor runs and TORCHNMS_MAX_ISA allows.
const Engine& engine();

}  // namespace boxnms::cpu
