// One instruction set's entry points; see Engine.
#pragma once

#include "cpu/engine.h"

namespace boxnms::cpu::BOXNMS_ISA {

int64_t nms(const GreedyJob& job, const AllocateKept& allocate, Threads threads);
void padded(const GreedyJob& job, const PaddedOutput& output, Threads threads);
void groups(const GreedyJob& job, int64_t* groups, Threads threads);
int64_t soft(const SoftJob& job, const AllocateKept& allocate, Threads threads);
int64_t from_overlaps(const OverlapsJob& job, const AllocateKept& allocate, Threads threads);
void matrix(const MatrixJob& job, Threads threads);

}  // namespace boxnms::cpu::BOXNMS_ISA
