"""The public tensor functions: scriptable wrappers of `torch.ops.boxnms`. Rules: docs/api.md."""

from typing import NamedTuple

import torch
from torch import Tensor


class Detections(NamedTuple):
    """A batch's detections, best first. Past `counts`, labels and indices are -1, the rest 0."""

    boxes: Tensor  # [B, max_output, k]
    scores: Tensor  # [B, max_output]
    labels: Tensor  # [B, max_output]
    indices: Tensor  # [B, max_output]; anchors
    counts: Tensor  # [B]


# Operators take an option's position in its list. TorchScript cannot read lists that are globals.
def formats() -> list[str]:
    return ["xyxy", "xywh", "cxcywh", "cxcywhr", "xyzxyz"]


def metrics() -> list[str]:
    return ["iou", "ios", "diou", "giou", "ciou", "iof"]


def _number(name: str, value: str, choices: list[str]) -> int:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got '{value}'")
    return choices.index(value)


def _fmt(fmt: str) -> int:
    return 0 if fmt == "xyxy" else _number("fmt", fmt, formats())


def _metric(metric: str) -> int:
    return 0 if metric == "iou" else _number("metric", metric, metrics())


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
    plain = fmt == "xyxy" and metric == "iou" and offset == 0.0
    if plain and score_threshold is None and max_output is None:  # Each argument costs 0.1 µs.
        return torch.ops.boxnms.nms(boxes, scores, iou_threshold, labels)
    return torch.ops.boxnms.nms(
        boxes,
        scores,
        iou_threshold,
        labels,
        score_threshold,
        max_output,
        _fmt(fmt),
        _metric(metric),
        offset,
    )


@torch.jit.script_if_tracing  # A trace would drop the check.
def _whole_numbers(idxs: Tensor) -> Tensor:
    labels = idxs.long()
    whole = (labels.double() == idxs.double()).all()
    message = "idxs must hold whole numbers, got a fraction, an infinity or NaN"
    if torch.jit.is_scripting() or not torch.compiler.is_compiling():
        if not bool(whole):
            raise ValueError(message)
    else:
        torch._assert_async(whole, message)
    return labels


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` within each class, with torchvision's signature. `idxs` may be whole-number floats."""
    labels = _whole_numbers(idxs) if idxs.is_floating_point() else idxs
    return torch.ops.boxnms.nms(boxes, scores, iou_threshold, labels)


def box_iou(
    boxes1: Tensor,
    boxes2: Tensor,
    fmt: str = "xyxy",
    metric: str = "iou",
    offset: float = 0.0,
    aligned: bool = False,
) -> Tensor:
    """Overlaps of [..., N, k] with [..., M, k]: [..., N, M], or [..., N] pair by pair if `aligned`.

    Leading dimensions broadcast. The result has no autograd history.
    """
    return torch.ops.boxnms.box_iou(boxes1, boxes2, _fmt(fmt), _metric(metric), offset, aligned)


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
    return torch.ops.boxnms.nms_padded(
        boxes,
        scores,
        iou_threshold,
        max_output,
        labels,
        score_threshold,
        _fmt(fmt),
        _metric(metric),
        offset,
    )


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
) -> Detections:
    """Post-processes a dense head: boxes [B, A, k] or [B, A, C, k], scores [B, A, C].

    Every (anchor, class) above `score_threshold` is a candidate, or with `multi_label=False` only
    each anchor's best class. `class_mask` [C] then removes classes, and `max_candidates` keeps an
    image's best so many. `max_per_class` hides a class's kept boxes past that number.
    """
    out_boxes, out_scores, labels, indices, counts = torch.ops.boxnms.multiclass_nms(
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
        _fmt(fmt),
        _metric(metric),
        offset,
    )
    return Detections(out_boxes, out_scores, labels, indices, counts)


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
    number = _number("method", method, ["gaussian", "linear"])
    return torch.ops.boxnms.soft_nms(
        boxes,
        scores,
        number,
        sigma,
        iou_threshold,
        score_threshold,
        labels,
        max_output,
        _fmt(fmt),
        offset,
    )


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
    return torch.ops.boxnms.nms_groups(
        boxes, scores, iou_threshold, labels, score_threshold, _fmt(fmt), _metric(metric), offset
    )


def nms_from_overlaps(
    overlaps: Tensor,
    scores: Tensor,
    threshold: float,
    score_threshold: float | None = None,
    max_output: int | None = None,
) -> Tensor:
    """Greedy NMS in which a kept `i` suppresses `j` where `overlaps[i, j] > threshold`."""
    return torch.ops.boxnms.nms_from_overlaps(
        overlaps, scores, threshold, score_threshold, max_output
    )
