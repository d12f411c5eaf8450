// The operators on the CPU engine, built with the tiny limits of small/cpu/limits.h.
#include "cpu/engine.h"
#include "cpu/limits.h"
#include "registration.h"

extern "C" const boxnms::cpu::Engine boxnms_portable_engine;

int64_t boxnms::cpu::kMaxUntiled = 2 * kTileSize;

namespace boxnms::ops {
namespace {

class SmallCpuBackend {
 public:
  explicit SmallCpuBackend(const Argument&) {}

  // The work is cut up for three threads on any machine.
  int64_t run(const Call& call) { return boxnms_portable_engine.run(call, {3, run_together}); }

 private:
  static void run_together(int64_t count, FunctionRef<void()> work) {
    torch::stable::parallel_for(0, count, 1, [work](int64_t, int64_t) { work(); });
  }
};

}  // namespace

REGISTER_OPERATORS(boxnms_small_cpu, SmallCpuBackend)

}  // namespace boxnms::ops
