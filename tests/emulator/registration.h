// Registers the operators for CPU tensors, in a namespace of their own and on a test's back end.
#pragma once

#include "ops/operators.h"
#include "ops/schemas.h"

// As an argument of this macro, `name` is expanded before torch's macros paste it.
#define REGISTER_OPERATORS(name, Backend)                    \
  STABLE_TORCH_LIBRARY(name, library) {                      \
    for (const char* schema : kSchemas) library.def(schema); \
  }                                                          \
  STABLE_TORCH_LIBRARY_IMPL(name, CPU, library) { Operators<Backend>::implement(library); }
