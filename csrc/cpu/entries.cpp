#include "cpu/entries.h"

namespace boxnms::cpu::BOXNMS_ISA {
namespace {

int64_t answer_any(const Call& call, Threads threads) {
  return visit_call(call, [&](const auto& own) { return answer(own, threads); });
}

}  // namespace

// This is a constant, so no code of this instruction set runs while the library loads.
extern "C" constexpr Engine BOXNMS_ENGINE = {BOXNMS_ISA_NAME, answer_any};

}  // namespace boxnms::cpu::BOXNMS_ISA
