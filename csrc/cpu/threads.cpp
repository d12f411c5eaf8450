#include "cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <exception>

namespace boxnms::cpu {

Threads Threads::worth(int64_t work, int64_t grain) const {
  if (work < 2 * grain) return {1, run_together};
  return {std::min(work / grain, count), run_together};
}

void Threads::for_each(int64_t tasks, FunctionRef<void(int64_t)> run) const {
  if (count == 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; ++task) run(task);
    return;
  }
  std::atomic<int64_t> next_task{0};
  std::atomic<bool> has_failed{false};
  std::exception_ptr first_failure;
  run_together(std::min(count, tasks), [&] {
    try {
      for (int64_t task = next_task++; task < tasks && !has_failed; task = next_task++) run(task);
    } catch (...) {
      if (!has_failed.exchange(true)) first_failure = std::current_exception();
    }
  });
  if (first_failure) std::rethrow_exception(first_failure);
}

void Threads::for_parts(int64_t size, FunctionRef<void(int64_t, int64_t, int64_t)> run) const {
  if (count == 1) return run(0, 0, size);
  for_each(count, [&](int64_t part) { run(part, size * part / count, size * (part + 1) / count); });
}

}  // namespace boxnms::cpu
