// The operators, in a namespace of their own, running the CUDA engine on CPU tensors.
#include "cuda/engine.h"
#include "machine.h"
#include "ops/operators.h"
#include "ops/schemas.h"

namespace boxnms::ops {
namespace {

using emulator::Space;

class EmulatedBackend final : cuda::Context {
 public:
  explicit EmulatedBackend(const Argument&) { emulator::counters = {}; }
  ~EmulatedBackend() { emulator::release_regions(); }

  int64_t nms(const GreedyJob& job, const AllocateKept& allocate) {
    add_inputs(job);
    return checked(cuda::nms(job, on_device(allocate), *this));
  }

  void padded(const GreedyJob& job, const PaddedOutput& output) {
    add_inputs(job);
    const int64_t slots = job.images * output.slots;
    add_output(output.indices, slots, 8);
    add_output(output.counts, job.images, 8);
    add_output(output.labels, slots, 8);
    add_output(output.scores, slots, job.scores.first.element_size());
    add_output(output.boxes, slots * coordinate_count(job.geometry.format),
               job.boxes.first.element_size());
    cuda::padded(job, output, *this);
    emulator::throw_if_failed();
  }

  void groups(const GreedyJob& job, int64_t* groups) {
    add_inputs(job);
    add_output(groups, job.anchors, 8);
    cuda::groups(job, groups, *this);
    emulator::throw_if_failed();
  }

  int64_t soft(const SoftJob& job, const AllocateKept& allocate) {
    add_input({job.boxes}, job.count, 1, coordinate_count(job.geometry.format));
    add_input({job.scores}, job.count);
    add_input({job.labels}, job.count);
    return checked(cuda::soft(job, on_device(allocate, job.wide_scores ? 8 : 4), *this));
  }

  int64_t from_overlaps(const OverlapsJob& job, const AllocateKept& allocate) {
    add_input({job.overlaps}, job.count, job.count);
    add_input({job.scores}, job.count);
    return checked(cuda::from_overlaps(job, on_device(allocate), *this));
  }

  void matrix(const MatrixJob& job) {
    add_input(job.boxes1, job.rows, 1, coordinate_count(job.geometry.format));
    add_input(job.boxes2, job.columns, 1, coordinate_count(job.geometry.format));
    add_output(job.output, job.images * job.rows * (job.aligned ? 1 : job.columns),
               job.geometry.wide_overlaps ? 8 : 4);
    cuda::matrix(job, *this);
    emulator::throw_if_failed();
  }

 private:
  CUstream_st* stream() override { return nullptr; }

  void* allocate_bytes(size_t bytes) override {
    emulator::counters.scratch_bytes += bytes;
    return emulator::allocate(bytes - std::min<size_t>(bytes, emulator::settings.scratch_shortfall),
                              Space::kGlobal);
  }

  int64_t* mapped_count() override {
    return static_cast<int64_t*>(emulator::allocate(sizeof(int64_t), Space::kMapped));
  }

  static int64_t checked(int64_t count) {
    emulator::throw_if_failed();
    return count;
  }

  static void add_input(const BatchedView& view, int64_t i, int64_t j = 1, int64_t k = 1) {
    if (!view.first) return;
    int64_t bytes = (view.first.offset(i - 1, j - 1, k - 1) + 1) * view.first.element_size();
    for (int d = 0; d < view.rank; ++d) bytes += (view.sizes[d] - 1) * view.byte_strides[d];
    emulator::add_region(view.first.data, bytes, Space::kInput, 1);
  }

  static void add_inputs(const GreedyJob& job) {
    add_input(job.boxes, job.anchors, job.classes, coordinate_count(job.geometry.format));
    add_input(job.scores, job.anchors, job.classes);
    add_input(job.labels, job.anchors);
    add_input({job.class_mask}, job.classes);
    add_input({job.class_thresholds}, job.classes);
  }

  static void add_output(void* memory, int64_t count, int size) {
    if (memory) emulator::add_region(memory, count * size, Space::kGlobal, size);
  }

  static AllocateKept on_device(const AllocateKept& allocate, int score_size = 0) {
    return [&allocate, score_size](int64_t capacity) {
      const KeptOutput output = allocate(capacity);
      add_output(output.indices, capacity, 8);
      add_output(output.scores, capacity, score_size);
      return output;
    };
  }
};

}  // namespace

// One more expansion, so that NAMESPACE is replaced before it is pasted.
#define REGISTER(name)                                       \
  STABLE_TORCH_LIBRARY(name, library) {                      \
    for (const char* schema : kSchemas) library.def(schema); \
  }                                                          \
  STABLE_TORCH_LIBRARY_IMPL(name, CPU, library) { Operators<EmulatedBackend>::implement(library); }

REGISTER(NAMESPACE)

}  // namespace boxnms::ops

extern "C" {
__attribute__((visibility("default"))) void* emulator_settings() { return &emulator::settings; }
__attribute__((visibility("default"))) void* emulator_counters() { return &emulator::counters; }
}
