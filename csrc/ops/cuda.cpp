// The CUDA library: the operators bound to the CUDA engine.
#include <torch/csrc/stable/accelerator.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "cuda/engine.h"
#include "ops/operators.h"
#include "ops/probe.h"
#include "ops/through_cpu.h"

namespace boxnms::ops {
namespace {

// Whether torch gives each tensor an allocation of its own, as people ask it to under
// compute-sanitizer. Torch too reads the variable once, and takes only "1" for yes.
bool caching_is_off() {
  static const bool is_off = [] {
    const char* value = std::getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
    return value && std::string_view(value) == "1";
  }();
  return is_off;
}

class CudaBackend final : cuda::Context {
 public:
  explicit CudaBackend(const Argument& first) : first_(first), guard_(first.device.index) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(first.device.index, &stream_));
  }

  int64_t run(const Call& call) { return cuda::run(call, *this); }

 private:
  static constexpr int64_t kAlignment = 256;
  static constexpr int64_t kSlabBytes = 1 << 20;

  CUstream_st* stream() override { return static_cast<CUstream_st*>(stream_); }

  // Small requests share a slab, so a small call allocates once. Torch's allocator is ordered by
  // stream: it hands this memory on only to work that is queued after ours.
  void* allocate_bytes(size_t requested) override {
    // A sanitizer sees an overrun only if the array ends where its allocation does.
    if (caching_is_off()) return hold(requested);
    const int64_t bytes = ceil_div<int64_t>(requested, kAlignment) * kAlignment;
    if (bytes >= kSlabBytes) return hold(bytes);
    if (bytes > slab_left_) {
      slab_ = hold(kSlabBytes);
      slab_left_ = kSlabBytes;
    }
    slab_left_ -= bytes;
    return slab_ + slab_left_;
  }

  int64_t* mapped_count() override {
    held_.push_back(new_pinned({1}, aoti_torch_dtype_int64()));
    return static_cast<int64_t*>(held_.back().mutable_data_ptr());
  }

  char* hold(int64_t bytes) {
    held_.push_back(first_.new_empty({bytes}, aoti_torch_dtype_uint8()));
    return static_cast<char*>(held_.back().mutable_data_ptr());
  }

  const Argument& first_;
  torch::stable::accelerator::DeviceGuard guard_;
  void* stream_ = nullptr;
  std::vector<Tensor> held_;
  char* slab_ = nullptr;
  int64_t slab_left_ = 0;
};

// Why the kernels cannot run on a GPU and what to do about it, or null if they can. Each GPU is
// probed when it is first asked about, so loading this library does not start CUDA.
const char* obstacle_on(int32_t device_index) {
  struct Probe {
    std::atomic<bool> done{false};
    std::string obstacle;
  };
  constexpr int kMaxDevices = 128;  // Torch stores a device's index in an int8_t.
  static std::array<Probe, kMaxDevices> probes;
  static std::mutex probing;

  Probe& probe = probes.at(device_index);
  if (!probe.done) {
    const std::lock_guard<std::mutex> lock(probing);
    if (!probe.done) {
      const torch::stable::accelerator::DeviceGuard guard(device_index);
      const std::string found = probe_current_device();  // If this throws, the next call retries.
      if (!found.empty()) probe.obstacle = found + kHowToRebuild;
      probe.done = true;
    }
  }
  return probe.obstacle.empty() ? nullptr : probe.obstacle.c_str();
}

// Registers one of the operators so that it runs on the CPU for a GPU that cannot run the kernels.
template <auto kOnGpu>
class OnGpuIfPossible {
 public:
  static void add(torch::stable::detail::StableLibrary& library, const char* name) {
    name_ = name;
    library.impl(name, &kernel);
  }

 private:
  static void kernel(StableIValue* stack, uint64_t inputs, uint64_t outputs) {
    // If the first argument is not on a GPU then another one is, and the operator refuses the mix.
    const Device device = first_device(stack);
    const char* obstacle = device.is_cuda() ? obstacle_on(device.index) : nullptr;
    if (obstacle) {
      compute_on_cpu(name_, stack, inputs, outputs, obstacle);
    } else {
      TORCH_BOX(kOnGpu)(stack, inputs, outputs);
    }
  }

  static inline const char* name_ = nullptr;
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(boxnms, CUDA, library) {
  Operators<CudaBackend>::implement<OnGpuIfPossible>(library);
}

}  // namespace boxnms::ops

extern "C" __attribute__((visibility("default"))) const char* boxnms_cuda_architectures() {
  return BOXNMS_CUDA_ARCHITECTURES;
}

// Null if the kernels run on that GPU. No exception may reach ctypes, so a probe that fails gives
// its error as the obstacle, this time only.
extern "C" __attribute__((visibility("default"))) const char* boxnms_cuda_obstacle(
    int32_t device_index) {
  thread_local std::string failure;
  try {
    return boxnms::ops::obstacle_on(device_index);
  } catch (const std::exception& error) {
    failure = error.what();
    return failure.c_str();
  }
}
