#include "ops/forks.h"

#include <pthread.h>

#include <fstream>
#include <sstream>
#include <string>

namespace boxnms::ops {
namespace {

// Linux marks a process from its fork until its exec. See "flags" in proc_pid_stat(5).
bool was_forked_before_loading() {
  constexpr unsigned kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC in linux/sched.h
  constexpr int kFieldsBetweenNameAndFlags = 6;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  // The program's name is in parentheses, and may hold any character.
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int k = 0; k < kFieldsBetweenNameAndFlags; ++k) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

bool is_forked = [] {
  pthread_atfork(nullptr, nullptr, /*child=*/[] { is_forked = true; });
  return was_forked_before_loading();
}();

}  // namespace

bool is_forked_process() { return is_forked; }

}  // namespace boxnms::ops
