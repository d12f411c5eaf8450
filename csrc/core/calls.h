// The interface of every engine. An engine has one entry point, which takes a Call:
//
//   int64_t run(const Call& call, ...);
//
// It returns the length of the result if the call has an AllocateKept, and otherwise 0.
#pragma once

#include <variant>

#include "core/function_ref.h"
#include "core/jobs.h"

namespace boxnms {

// Gives a result with room for `capacity` entries. An engine asks for it once.
using AllocateKept = FunctionRef<KeptOutput(int64_t capacity)>;

struct NmsCall {
  const GreedyJob& job;
  AllocateKept allocate;
};

// nms_padded and multiclass_nms.
struct PaddedCall {
  const GreedyJob& job;
  PaddedOutput output;
};

struct GroupsCall {
  const GreedyJob& job;
  int64_t* groups;  // [anchor]
};

struct SoftCall {
  const SoftJob& job;
  AllocateKept allocate;
};

struct OverlapsCall {
  const OverlapsJob& job;
  AllocateKept allocate;
};

struct MatrixCall {
  const MatrixJob& job;
};

using Call = std::variant<NmsCall, PaddedCall, GroupsCall, SoftCall, OverlapsCall, MatrixCall>;

// Returns answer(the call's own type), or 0 if that returns nothing.
template <class Answer>
int64_t visit_call(const Call& call, Answer answer) {
  const auto count_of = [&](const auto& own) -> int64_t {
    if constexpr (std::is_void_v<decltype(answer(own))>) {
      answer(own);
      return 0;
    } else {
      return answer(own);
    }
  };
  return std::visit(count_of, call);
}

}  // namespace boxnms
