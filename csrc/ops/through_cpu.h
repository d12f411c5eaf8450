// The operators on a device that has no usable kernel. The inputs are copied to the CPU, and the
// results are copied back. All of this is compiled into the CPU library.
#pragma once

#include <torch/csrc/stable/library.h>

#include <tuple>

#include "ops/tensors.h"

namespace boxnms::ops {

using BoxedKernel = void (*)(StableIValue* stack, uint64_t inputs, uint64_t outputs);

// How every obstacle to the CUDA kernels ends, after it has named a first step.
inline constexpr char kHowToRebuild[] =
    " and rebuild torchnms in its source folder: "
    "pip install --force-reinstall --no-deps --no-cache-dir .";

// The device of a call's first argument, which is a tensor in every operator. If it is None, this
// gives the CPU, and the operator refuses it.
inline Device first_device(const StableIValue* stack) {
  const auto first = torch::stable::detail::to<AtenTensorHandle>(stack[0]);
  bool is_defined;
  TORCH_ERROR_CODE_CHECK(aoti_torch_is_defined(first, &is_defined));
  return is_defined ? Device::of(first) : Device::cpu();
}

// Runs the operator `name` on the CPU. `cuda_obstacle` says why the CUDA kernels cannot run, and
// what to do about it. The first call that succeeds on CUDA tensors gives it as a warning.
__attribute__((visibility("default"))) void compute_on_cpu(const char* name, StableIValue* stack,
                                                           uint64_t inputs, uint64_t outputs,
                                                           const char* cuda_obstacle);

// Tells compute_on_cpu which kernel serves the operator `name`.
void add_cpu_route(const char* name, BoxedKernel kernel);

// Why CUDA tensors reach the CPU library. It is null on ROCm, where no build would have kernels.
const char* missing_cuda_library();

// Moves one call's arguments to the CPU, in their order, and its results back to their device.
class RoundTrip {
 public:
  explicit RoundTrip(const char* operator_name) : operator_name_(operator_name) {}

  Tensor to_cpu(const Tensor& tensor);

  std::optional<Tensor> to_cpu(const std::optional<Tensor>& tensor) {
    if (tensor) return to_cpu(*tensor);
    ++position_;
    return std::nullopt;
  }

  template <class Option>
  Option to_cpu(const Option& option) {
    ++position_;
    return option;
  }

  Tensor back(const Tensor& result) const { return copy_beside(*first_, result); }

  template <class... Tensors>
  std::tuple<Tensors...> back(const std::tuple<Tensors...>& results) const {
    const auto each_back = [this](const Tensors&... each) { return std::tuple(back(each)...); };
    return std::apply(each_back, results);
  }

 private:
  const char* operator_name_;
  int position_ = 0;             // The next argument's place in the schema.
  std::optional<Tensor> first_;  // The first argument, on whose device all tensors must be.
};

// Registers one of the CPU's operators for another device. See Operators::implement.
template <auto kOnCpu>
class ThroughCpu;

template <class Result, class... Parameters, Result (*kOnCpu)(Parameters...)>
class ThroughCpu<kOnCpu> {
 public:
  static void add(torch::stable::detail::StableLibrary& library, const char* name) {
    name_ = name;
    add_cpu_route(name, TORCH_BOX(&run));
    library.impl(name, &kernel);
  }

 private:
  static void kernel(StableIValue* stack, uint64_t inputs, uint64_t outputs) {
    compute_on_cpu(name_, stack, inputs, outputs, missing_cuda_library());
  }

  static Result run(Parameters... arguments) {
    RoundTrip trip(name_);
    // The braces make the compiler evaluate the arguments from left to right.
    const std::tuple<std::decay_t<Parameters>...> on_cpu{trip.to_cpu(arguments)...};
    return trip.back(std::apply(kOnCpu, on_cpu));
  }

  static inline const char* name_ = nullptr;
};

}  // namespace boxnms::ops
