// The CUDA library: the operators bound to the CUDA engine.
#include <torch/csrc/stable/accelerator.h>

#include "cuda/engine.h"
#include "ops/operators.h"

namespace boxnms::ops {
namespace {

class CudaBackend final : cuda::Context {
 public:
  explicit CudaBackend(const Argument& first) : first_(first), guard_(first.device_index) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(first.device_index, &stream_));
  }

  int64_t nms(const GreedyJob& job, const AllocateKept& allocate) {
    return cuda::nms(job, allocate, *this);
  }
  void padded(const GreedyJob& job, const PaddedOutput& output) {
    cuda::padded(job, output, *this);
  }
  void groups(const GreedyJob& job, int64_t* groups) { cuda::groups(job, groups, *this); }
  int64_t soft(const SoftJob& job, const AllocateKept& allocate) {
    return cuda::soft(job, allocate, *this);
  }
  int64_t from_overlaps(const OverlapsJob& job, const AllocateKept& allocate) {
    return cuda::from_overlaps(job, allocate, *this);
  }
  void matrix(const MatrixJob& job) { cuda::matrix(job, *this); }

 private:
  static constexpr int64_t kAlignment = 256;
  static constexpr int64_t kSlabBytes = 1 << 20;

  CUstream_st* stream() override { return static_cast<CUstream_st*>(stream_); }

  // Small requests share a slab, so a small call allocates once. Torch's allocator is ordered by
  // stream: it hands this memory on only to work that is queued after ours.
  void* allocate_bytes(size_t requested) override {
    const int64_t bytes = ceil_div<int64_t>(requested, kAlignment) * kAlignment;
    if (bytes >= kSlabBytes) return hold(bytes);
    if (bytes > slab_left_) slab_ = hold(slab_left_ = kSlabBytes);
    slab_left_ -= bytes;
    return slab_ + slab_left_;
  }

  // Pinned memory has one address on the host and on every device.
  int64_t* mapped_count() override {
    const int64_t one = 1;
    AtenTensorHandle handle;
    TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided_pinned(
        1, &one, &one, aoti_torch_dtype_int64(), aoti_torch_device_type_cpu(), 0, &handle));
    return static_cast<int64_t*>(held_.emplace_back(handle).mutable_data_ptr());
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

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(boxnms, CUDA, library) { Operators<CudaBackend>::implement(library); }

}  // namespace boxnms::ops

extern "C" __attribute__((visibility("default"))) const char* boxnms_cuda_architectures() {
  return BOXNMS_CUDA_ARCHITECTURES;
}
