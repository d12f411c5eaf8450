// The operators, written once over a device's Backend:
//
//   explicit Backend(const Argument& first);  // Lives for one call, on that argument's device.
//   int64_t run(const Call& call);            // See core/calls.h.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include <tuple>
#include <vector>

#include "core/calls.h"
#include "ops/validation.h"

namespace boxnms::ops {

// Registers an operator's function as it is.
template <auto kFunction>
struct Direct {
  static void add(torch::stable::detail::StableLibrary& library, const char* name) {
    library.impl(name, TORCH_BOX(kFunction));
  }
};

template <class Backend>
class Operators {
 public:
  // Registers every operator. A `Kernel` other than Direct wraps each function in a step of its
  // own.
  template <template <auto> class Kernel = Direct>
  static void implement(torch::stable::detail::StableLibrary& library) {
    Kernel<&nms>::add(library, "nms");
    Kernel<&box_iou>::add(library, "box_iou");
    Kernel<&nms_padded>::add(library, "nms_padded");
    Kernel<&multiclass_nms>::add(library, "multiclass_nms");
    Kernel<&soft_nms>::add(library, "soft_nms");
    Kernel<&nms_groups>::add(library, "nms_groups");
    Kernel<&nms_from_overlaps>::add(library, "nms_from_overlaps");
  }

 private:
  using OptionalTensor = std::optional<Tensor>;
  using OptionalFloat = std::optional<double>;
  using OptionalInt = std::optional<int64_t>;

  static Tensor nms(const Tensor& boxes_tensor, const Tensor& scores, double iou_threshold,
                    const OptionalTensor& labels, OptionalFloat score_threshold,
                    OptionalInt max_output, int64_t fmt, int64_t metric, double offset) {
    const Argument boxes = box_argument("boxes", boxes_tensor, fmt);
    const GreedyJob job = greedy_job(
        boxes, {"scores", scores}, labels,
        {iou_threshold, score_threshold, max_output, {fmt, metric, offset}}, Form::kOneImage);
    return *kept<NmsCall>(boxes, job).indices;
  }

  static Tensor box_iou(const Tensor& boxes1_tensor, const Tensor& boxes2_tensor, int64_t fmt,
                        int64_t metric, double offset, bool aligned) {
    const Argument boxes1 = box_argument("boxes1", boxes1_tensor, fmt);
    const Argument boxes2 = box_argument("boxes2", boxes2_tensor, fmt);
    std::vector<int64_t> shape;
    MatrixJob job = matrix_job(boxes1, boxes2, {fmt, metric, offset}, aligned, shape);
    Tensor result = boxes1.new_empty(shape, float_dtype(job.geometry.wide_overlaps));
    job.output = result.mutable_data_ptr();
    if (result.numel() > 0) Backend(boxes1).run(MatrixCall{job});
    return result;
  }

  static std::tuple<Tensor, Tensor> nms_padded(const Tensor& boxes_tensor, const Tensor& scores,
                                               double iou_threshold, int64_t max_output,
                                               const OptionalTensor& labels,
                                               OptionalFloat score_threshold, int64_t fmt,
                                               int64_t metric, double offset) {
    const Argument boxes = box_argument("boxes", boxes_tensor, fmt);
    const GreedyJob job = greedy_job(
        boxes, {"scores", scores}, labels,
        {iou_threshold, score_threshold, max_output, {fmt, metric, offset}}, Form::kFixedShape);
    std::vector<int64_t> shape = boxes.leading(2).vec();
    Tensor counts = boxes.new_empty(shape, aoti_torch_dtype_int64());
    shape.push_back(max_output);
    Tensor indices = boxes.new_empty(shape, aoti_torch_dtype_int64());
    if (keeps_nothing(job)) return {filled(indices, Fill::kMinusOne), filled(counts, Fill::kZero)};
    const PaddedOutput output{max_output, integers(indices), integers(counts),
                              nullptr,    nullptr,           nullptr};
    Backend(boxes).run(PaddedCall{job, output});
    return {indices, counts};
  }

  static std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> multiclass_nms(
      const Tensor& boxes_tensor, const Tensor& scores_tensor, double iou_threshold,
      OptionalFloat score_threshold, int64_t max_output, bool class_agnostic, bool multi_label,
      OptionalInt max_per_class, OptionalInt max_candidates, const OptionalTensor& class_mask,
      int64_t fmt, int64_t metric, double offset, const OptionalTensor& class_thresholds) {
    const Argument boxes("boxes", boxes_tensor), scores("scores", scores_tensor);
    const GreedyJob job = multiclass_job(
        boxes, scores, {iou_threshold, score_threshold, max_output, {fmt, metric, offset}},
        {class_agnostic, multi_label, max_per_class, max_candidates, class_mask, class_thresholds});
    Tensor out_boxes = boxes.new_empty({job.images, max_output, boxes.size(-1)}, boxes.torch_dtype);
    Tensor out_scores = boxes.new_empty({job.images, max_output}, scores.torch_dtype);
    Tensor labels = boxes.new_empty({job.images, max_output}, aoti_torch_dtype_int64());
    Tensor indices = boxes.new_empty({job.images, max_output}, aoti_torch_dtype_int64());
    Tensor counts = boxes.new_empty({job.images}, aoti_torch_dtype_int64());
    if (keeps_nothing(job)) {
      return {filled(out_boxes, Fill::kZero), filled(out_scores, Fill::kZero),
              filled(labels, Fill::kMinusOne), filled(indices, Fill::kMinusOne),
              filled(counts, Fill::kZero)};
    }
    const PaddedOutput output{max_output,
                              integers(indices),
                              integers(counts),
                              out_boxes.mutable_data_ptr(),
                              out_scores.mutable_data_ptr(),
                              integers(labels)};
    Backend(boxes).run(PaddedCall{job, output});
    return {out_boxes, out_scores, labels, indices, counts};
  }

  static std::tuple<Tensor, Tensor> soft_nms(const Tensor& boxes_tensor, const Tensor& scores,
                                             int64_t method, double sigma, double iou_threshold,
                                             double score_threshold, const OptionalTensor& labels,
                                             OptionalInt max_output, int64_t fmt, double offset) {
    const Argument boxes = box_argument("boxes", boxes_tensor, fmt);
    const SoftJob job =
        soft_job(boxes, {"scores", scores}, labels,
                 {iou_threshold, score_threshold, max_output, {fmt, 0, offset}}, {method, sigma});
    const Kept result = kept<SoftCall>(boxes, job, float_dtype(job.wide_scores));
    return {*result.indices, *result.scores};
  }

  static Tensor nms_groups(const Tensor& boxes_tensor, const Tensor& scores, double iou_threshold,
                           const OptionalTensor& labels, OptionalFloat score_threshold, int64_t fmt,
                           int64_t metric, double offset) {
    const Argument boxes = box_argument("boxes", boxes_tensor, fmt);
    const GreedyJob job = greedy_job(
        boxes, {"scores", scores}, labels,
        {iou_threshold, score_threshold, std::nullopt, {fmt, metric, offset}}, Form::kOneImage);
    Tensor groups = boxes.new_empty({job.anchors}, aoti_torch_dtype_int64());
    if (job.anchors > 0) Backend(boxes).run(GroupsCall{job, integers(groups)});
    return groups;
  }

  static Tensor nms_from_overlaps(const Tensor& overlaps_tensor, const Tensor& scores,
                                  double threshold, OptionalFloat score_threshold,
                                  OptionalInt max_output) {
    Argument overlaps("overlaps", overlaps_tensor, Argument::Accepts::kNumbersOrBool);
    overlaps.read_empty_list_as_rows(0);
    const OverlapsJob job =
        overlaps_job(overlaps, {"scores", scores}, threshold, score_threshold, max_output);
    return *kept<OverlapsCall>(overlaps, job).indices;
  }

  struct Kept {
    OptionalTensor indices;
    OptionalTensor scores;
  };

  // Runs a job whose result's length depends on the data.
  template <class KeptCall, class Job>
  static Kept kept(const Argument& first, const Job& job,
                   std::optional<int32_t> score_dtype = std::nullopt) {
    Kept result;
    const auto allocate = [&](int64_t capacity) -> KeptOutput {
      result.indices = first.new_empty({capacity}, aoti_torch_dtype_int64());
      if (score_dtype) result.scores = first.new_empty({capacity}, *score_dtype);
      return {integers(*result.indices), score_dtype ? result.scores->mutable_data_ptr() : nullptr};
    };
    if (job.max_output == 0) {
      allocate(0);
      return result;
    }
    const int64_t count = Backend(first).run(KeptCall{job, allocate});
    result.indices = prefix(*result.indices, count);
    if (score_dtype) result.scores = prefix(*result.scores, count);
    return result;
  }

  static bool keeps_nothing(const GreedyJob& job) {
    return !job.images || !job.max_output || !job.max_per_class || !job.max_candidates;
  }

  static int64_t* integers(const Tensor& tensor) {
    return static_cast<int64_t*>(tensor.mutable_data_ptr());
  }

  static int32_t float_dtype(bool wide) {
    return wide ? aoti_torch_dtype_float64() : aoti_torch_dtype_float32();
  }
};

}  // namespace boxnms::ops
