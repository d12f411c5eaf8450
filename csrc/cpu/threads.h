// The caller's thread pool, as the engine sees it.
#pragma once

#include <cstdint>

#include "core/function_ref.h"

namespace boxnms::cpu {

// A default-constructed Threads runs everything on the calling thread.
struct Threads {
  int64_t count = 1;
  // Calls `work` up to `count` times at once, and at least once, and waits for all.
  void (*run_together)(int64_t count, FunctionRef<void()> work) = nullptr;

  // As many of these threads as get `grain` of `work` each.
  Threads worth(int64_t work, int64_t grain) const;

  // Calls run(task) for each task below `tasks`, and rethrows an exception from any of them.
  void for_each(int64_t tasks, FunctionRef<void(int64_t task)> run) const;

  // Calls run(part, begin, end) for `count` equal parts of the numbers below `size`.
  void for_parts(int64_t size,
                 FunctionRef<void(int64_t part, int64_t begin, int64_t end)> run) const;
};

}  // namespace boxnms::cpu
