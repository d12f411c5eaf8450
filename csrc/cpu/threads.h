// The caller's thread pool, as the engine sees it.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>

#include "core/portable.h"

namespace boxnms::cpu {

// A default-constructed Threads runs everything on the calling thread.
struct Threads {
  int64_t count = 1;
  // Calls `work` up to `count` times at once, at least once, and waits for all.
  void (*fork)(int64_t count, void (*work)(void*), void* context) = nullptr;

  // As many of these threads as get `grain` of `work` each.
  Threads worth(int64_t work, int64_t grain) const {
    return {work < 2 * grain ? 1 : std::min(work / grain, count), fork};
  }

  // Calls run(task) for each task below `tasks`, and rethrows an exception from any of them.
  template <class Run>
  void for_each(int64_t tasks, Run run) const {
    if (count == 1 || tasks <= 1) {
      for (int64_t task = 0; task < tasks; ++task) run(task);
      return;
    }
    std::atomic<int64_t> next{0};
    std::atomic<bool> failed{false};
    std::exception_ptr failure;
    auto work = [&] {
      try {
        for (int64_t task; !failed && (task = next++) < tasks;) run(task);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    };
    fork(
        std::min(count, tasks), [](void* self) { (*static_cast<decltype(work)*>(self))(); }, &work);
    if (failure) std::rethrow_exception(failure);
  }

  // Calls run(part, begin, end) for `count` equal parts of [0, size).
  template <class Run>
  void for_parts(int64_t size, Run run) const {
    if (count == 1) return run(int64_t{0}, int64_t{0}, size);
    for_each(count,
             [&](int64_t part) { run(part, size * part / count, size * (part + 1) / count); });
  }
};

// A pass of a nanosecond or two an element needs this many to repay a thread's start.
inline constexpr int64_t kPassGrain = 16384;

}  // namespace boxnms::cpu
