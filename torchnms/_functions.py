"""The public tensor functions: scriptable wrappers of `torch.ops.boxnms`. Rules: docs/api.md.

TorchScript cannot compile `call`, so each function hands its arguments to the operator directly
when it is scripted.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ._arguments import call, format_number, metric_number, option_number


class Detections(NamedTuple):
    """A batch's detections, best first. Past `counts`, labels and indices are -1, the rest 0."""

    boxes: Tensor  # [B, max_output, k]
    scores: Tensor  # [B, max_output]
    labels: Tensor  # [B, max_output]
    indices: Tensor  # [B, max_output]; anchors
    counts: Tensor  # [B]


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
    fmt: str = "xyxy",
    metric: str = "iou",
    offset: float = 0.0,
) -> Tensor:
    """Greedy NMS of boxes [N, k] with scores [N]. Returns the kept indices, best first.

    A box is dropped if a better kept box of the same label overlaps it by more than
    `iou_threshold`. Equal scores go by index. Only scores above `score_threshold` take part, and
    NaN never does. At most `max_output` boxes are returned.
    """
    if not torch.jit.is_scripting():
        # Each argument costs 0.1 µs, so the usual call leaves out those that have their defaults.
        is_plain = type(boxes) is Tensor and fmt == "xyxy" and metric == "iou" and offset == 0.0
        if is_plain and score_threshold is None and max_output is None:
            return call("nms", (boxes, scores, iou_threshold, labels))
    geometry = (format_number(fmt, boxes), metric_number(metric), offset)
    arguments = (boxes, scores, iou_threshold, labels, score_threshold, max_output)
    if torch.jit.is_scripting():
        return torch.ops.boxnms.nms(*arguments, *geometry)
    return call("nms", arguments + geometry)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` within each class, with torchvision's signature. `idxs` are the labels."""
    format_number("xyxy", boxes)
    arguments = (boxes, scores, iou_threshold, idxs)
    if torch.jit.is_scripting():
        return torch.ops.boxnms.nms(*arguments)
    return _call_with_idxs(arguments)


def _call_with_idxs(arguments: tuple[Tensor, Tensor, float, Tensor]) -> Tensor:
    """Errors name the argument as `batched_nms` does."""
    if arguments[-1] is None:
        raise ValueError("idxs must be a tensor, got None")
    try:
        return call("nms", arguments)
    except ValueError as error:
        raise ValueError(str(error).replace("labels", "idxs")) from None


def box_iou(
    boxes1: Tensor,
    boxes2: Tensor,
    fmt: str = "xyxy",
    metric: str = "iou",
    offset: float = 0.0,
    aligned: bool = False,
) -> Tensor:
    """Overlaps of [..., N, k] with [..., M, k]: [..., N, M], or [..., N] pair by pair if `aligned`.

    Leading dimensions broadcast. The result has no autograd history, so the forms that losses use
    (`aligned`, `giou`, `diou`, `ciou`) refuse boxes that need a gradient.
    """
    if aligned or metric == "giou" or metric == "diou" or metric == "ciou":
        _refuse_gradients("boxes1", boxes1)
        _refuse_gradients("boxes2", boxes2)
    fmt_number = format_number(fmt, boxes1, "boxes1")
    format_number(fmt, boxes2, "boxes2")
    arguments = (boxes1, boxes2, fmt_number, metric_number(metric), offset, aligned)
    if torch.jit.is_scripting():
        return torch.ops.boxnms.box_iou(*arguments)
    return call("box_iou", arguments)


def _refuse_gradients(name: str, boxes: Tensor) -> None:
    if isinstance(boxes, Tensor) and boxes.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} needs a gradient, but box_iou has none, so a loss would not train through it. "
            f"Pass {name}.detach() if you only need the values. For a loss, use torchvision's "
            "generalized_box_iou_loss, distance_box_iou_loss or complete_box_iou_loss."
        )


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    labels: Tensor | None = None,
    score_threshold: float | None = None,
    fmt: str = "xyxy",
    metric: str = "iou",
    offset: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """`nms` on each image of [..., N, k], with a fixed shape and no wait for the GPU.

    Returns indices [..., max_output], padded with -1, and counts [...].
    """
    geometry = (format_number(fmt, boxes), metric_number(metric), offset)
    arguments = (boxes, scores, iou_threshold, max_output, labels, score_threshold)
    if torch.jit.is_scripting():
        return torch.ops.boxnms.nms_padded(*arguments, *geometry)
    return call("nms_padded", arguments + geometry)


def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int,
    class_agnostic: bool = False,
    multi_label: bool = True,
    max_per_class: int | None = None,
    max_candidates: int | None = None,
    class_mask: Tensor | None = None,
    fmt: str = "xyxy",
    metric: str = "iou",
    offset: float = 0.0,
    class_thresholds: Tensor | None = None,
) -> Detections:
    """Post-processes a dense head: boxes [B, A, k] or [B, A, C or 1, k], scores [B, A, C].

    Every (anchor, class) above `score_threshold` is a candidate, or with `multi_label=False` only
    each anchor's best class. `class_mask` [C] then removes classes, and `class_thresholds` [C]
    removes scores that are not above their class's value. Only an image's `max_candidates` best go
    on to suppression. `max_per_class` hides a class's kept boxes past that number.
    """
    arguments = (
        boxes,
        scores,
        iou_threshold,
        score_threshold,
        max_output,
        class_agnostic,
        multi_label,
        max_per_class,
        max_candidates,
        class_mask,
        format_number(fmt, boxes),
        metric_number(metric),
        offset,
        class_thresholds,
    )
    if torch.jit.is_scripting():
        results = torch.ops.boxnms.multiclass_nms(*arguments)
    else:
        results = call("multiclass_nms", arguments)
    return Detections(*results)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
    labels: Tensor | None = None,
    max_output: int | None = None,
    fmt: str = "xyxy",
    offset: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Soft-NMS (Bodla et al. 2017). Returns the picked indices and their decayed scores.

    Each pick multiplies the other scores of its label by `exp(-iou² / sigma)` (`gaussian`), or by
    `1 - iou` where `iou > iou_threshold` (`linear`). Scores must stay above `score_threshold`.
    """
    method_number = option_number("method", method, ["gaussian", "linear"])
    arguments = (
        boxes,
        scores,
        method_number,
        sigma,
        iou_threshold,
        score_threshold,
        labels,
        max_output,
        format_number(fmt, boxes),
        offset,
    )
    if torch.jit.is_scripting():
        return torch.ops.boxnms.soft_nms(*arguments)
    return call("soft_nms", arguments)


def nms_groups(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    score_threshold: float | None = None,
    fmt: str = "xyxy",
    metric: str = "iou",
    offset: float = 0.0,
) -> Tensor:
    """For each box, the best kept box that suppresses it: itself if kept, -1 if no candidate."""
    geometry = (format_number(fmt, boxes), metric_number(metric), offset)
    arguments = (boxes, scores, iou_threshold, labels, score_threshold)
    if torch.jit.is_scripting():
        return torch.ops.boxnms.nms_groups(*arguments, *geometry)
    return call("nms_groups", arguments + geometry)


def nms_from_overlaps(
    overlaps: Tensor,
    scores: Tensor,
    threshold: float,
    score_threshold: float | None = None,
    max_output: int | None = None,
) -> Tensor:
    """Greedy NMS in which a kept `i` suppresses `j` where `overlaps[i, j] > threshold`."""
    arguments = (overlaps, scores, threshold, score_threshold, max_output)
    if torch.jit.is_scripting():
        return torch.ops.boxnms.nms_from_overlaps(*arguments)
    return call("nms_from_overlaps", arguments)
