// Whether the CUDA kernels of this build can run on a GPU.
#pragma once

#include <string>

namespace boxnms::ops {

// Why they cannot run on the current device, or an empty string if they can. An error that says
// nothing about that, such as a full GPU or an earlier kernel's fault, is thrown.
std::string probe_current_device();

}  // namespace boxnms::ops
