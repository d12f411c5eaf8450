#include "cpu/entries.h"

namespace boxnms::cpu::BOXNMS_ISA {

extern const Engine kEngine;
const Engine kEngine = {BOXNMS_ISA_NAME, nms, padded, groups, soft, from_overlaps, matrix};

}  // namespace boxnms::cpu::BOXNMS_ISA
