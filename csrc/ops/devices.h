// Making and copying tensors on any device, with errors that keep their cause.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <string>

namespace boxnms::ops {

using torch::stable::Tensor;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

// Torch's own numbers for a device. torch::stable::Device refuses the types that it does not list.
struct Device {
  static Device cpu() { return {aoti_torch_device_type_cpu(), -1}; }
  static Device of(AtenTensorHandle tensor);

  bool is_cpu() const { return type == aoti_torch_device_type_cpu(); }
  bool is_cuda() const { return type == aoti_torch_device_type_cuda(); }
  bool operator==(const Device& other) const { return type == other.type && index == other.index; }

  int32_t type;
  int32_t index;
};

std::string describe(Device device);
std::string describe(Sizes sizes);

// One of the aoti_torch_dtype_*() numbers, which are also ScalarType's.
int32_t dtype_of(const Tensor& tensor);

// A contiguous, uninitialised tensor.
Tensor new_empty(Device device, Sizes shape, int32_t dtype);

// The same in pinned memory, which has one address on the host and on every GPU.
Tensor new_pinned(Sizes shape, int32_t dtype);

// Contiguous copies, on the CPU or on the device of `neighbour`. They are complete on return.
Tensor copy_to_cpu(const Tensor& source);
Tensor copy_beside(const Tensor& neighbour, const Tensor& source);

}  // namespace boxnms::ops
