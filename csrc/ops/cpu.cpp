// The CPU library: the schemas, and the operators bound to the CPU engine.
#include "cpu/engine.h"
#include "ops/forks.h"
#include "ops/operators.h"
#include "ops/schemas.h"
#include "ops/through_cpu.h"

namespace boxnms::ops {
namespace {

class CpuBackend {
 public:
  explicit CpuBackend(const Argument&)
      : threads_{is_forked_process() ? 1 : torch::stable::get_num_threads(), fork} {}

  int64_t nms(const GreedyJob& job, const AllocateKept& allocate) {
    return engine_.nms(job, allocate, threads_);
  }
  void padded(const GreedyJob& job, const PaddedOutput& output) {
    engine_.padded(job, output, threads_);
  }
  void groups(const GreedyJob& job, int64_t* groups) { engine_.groups(job, groups, threads_); }
  int64_t soft(const SoftJob& job, const AllocateKept& allocate) {
    return engine_.soft(job, allocate, threads_);
  }
  int64_t from_overlaps(const OverlapsJob& job, const AllocateKept& allocate) {
    return engine_.from_overlaps(job, allocate, threads_);
  }
  void matrix(const MatrixJob& job) { engine_.matrix(job, threads_); }

 private:
  static void fork(int64_t count, void (*work)(void*), void* context) {
    torch::stable::parallel_for(0, count, 1, [=](int64_t, int64_t) { work(context); });
  }

  const cpu::Engine& engine_ = cpu::engine();
  cpu::Threads threads_;
};

}  // namespace

STABLE_TORCH_LIBRARY(boxnms, library) {
  for (const char* schema : kSchemas) library.def(schema);
}

STABLE_TORCH_LIBRARY_IMPL(boxnms, CPU, library) { Operators<CpuBackend>::implement(library); }

// Torch uses this key's kernel on every device that has none of its own.
STABLE_TORCH_LIBRARY_IMPL(boxnms, CompositeExplicitAutograd, library) {
  Operators<CpuBackend>::implement<ThroughCpu>(library);
}

}  // namespace boxnms::ops

// Null if TORCHNMS_MAX_ISA is invalid; the operators then say why.
extern "C" __attribute__((visibility("default"))) const char* boxnms_instruction_set() {
  try {
    return boxnms::cpu::engine().instruction_set;
  } catch (const std::invalid_argument&) {
    return nullptr;
  }
}
