"""One function for each operator, with its schema's arguments. The rules are in docs/api.md."""

from collections.abc import Callable
from typing import Any

import torch

from . import checks
from .candidates import Candidates, Layout, padded
from .geometry import iou
from .graph import Value, concat
from .scores import above, best_class, comparable
from .suppression import kept_by_nms


def box_iou(
    boxes1: Value,
    boxes2: Value,
    fmt: int,
    metric: int,
    offset: float,
    aligned: bool,
) -> Value:
    format_name = checks.checked_format(fmt, metric, offset)
    boxes1 = checks.checked_boxes("boxes1", boxes1)
    boxes2 = checks.checked_boxes("boxes2", boxes2)
    if aligned:
        checks.check_shape("boxes2", boxes2, boxes2.known_shape[:-2] + boxes1.known_shape[-2:])
        return iou(boxes1, boxes2, format_name)
    return iou(boxes1.unsqueeze(-2), boxes2.unsqueeze(-3), format_name)


def nms(
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    labels: Value | None,
    score_threshold: float | None,
    max_output: Value | int | None,
    fmt: int,
    metric: int,
    offset: float,
) -> Value:
    format_name = checks.checked_format(fmt, metric, offset)
    boxes = checks.checked_boxes("boxes", boxes, ranks=[2])
    most = checks.checked_cap("max_output", max_output, scores)
    kept = _nms_of_images(boxes, scores, iou_threshold, labels, score_threshold, most, format_name)
    return kept.anchor.slice(0, 0, most)


def nms_padded(
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    max_output: Value | int,
    labels: Value | None,
    score_threshold: float | None,
    fmt: int,
    metric: int,
    offset: float,
) -> tuple[Value, Value]:
    format_name = checks.checked_format(fmt, metric, offset)
    boxes = checks.checked_boxes("boxes", boxes)
    most = checks.checked_cap("max_output", max_output, scores)
    kept = _nms_of_images(boxes, scores, iou_threshold, labels, score_threshold, most, format_name)
    indices = padded(kept.anchor, -1, kept.layout.table_of_width(most))
    counts = kept.layout.counts.minimum(most)
    if len(scores.known_shape) == 1:
        return indices[0], counts[0]
    batch_shape = scores.shape().slice(0, 0, -1)
    indices_shape = concat([batch_shape, most.unsqueeze(0)], 0)
    return indices.reshape(indices_shape), counts.reshape(batch_shape)


def _nms_of_images(
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    labels: Value | None,
    score_threshold: float | None,
    most: Value,
    fmt: str,
) -> Candidates:
    """NMS of boxes [..., N, 4]. Only the first `most` of each image's result are to be used."""
    checks.check_iou_threshold(iou_threshold)
    checks.check_scores(scores, boxes.known_shape[:-1], score_threshold)
    graph = boxes.graph
    values = comparable(scores)
    entries = above(values, score_threshold).nonzero()
    anchor = entries[-1]
    anchors = scores.size(-1)
    # The leading dimensions are numbered as one list of images.
    image = graph.full(anchor.shape(), 0, torch.int64)
    images = graph.constant(1)
    for axis in range(len(scores.known_shape) - 1):
        image = image * scores.size(axis) + entries[axis]
        images = images * scores.size(axis)

    rows = image * anchors + anchor
    no_labels = graph.full(rows.shape(), 0, torch.int64)
    found = Candidates(Layout(images, image), anchor, values.rows_of().at(rows), no_labels)
    if labels is not None:
        checks.check_shape("labels", labels, boxes.known_shape[:-1])
        found = found.with_labels(comparable(labels).rows_of().at(rows))

    found = found.ranked()
    found_boxes = boxes.rows_of(4)[found.layout.image * anchors + found.anchor]
    by_label = labels is not None
    return found.retained(kept_by_nms(found, found_boxes, fmt, by_label, iou_threshold, most))


def multiclass_nms(
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: Value | int,
    class_agnostic: bool,
    multi_label: bool,
    max_per_class: Value | int | None,
    max_candidates: Value | int | None,
    class_mask: Value | None,
    fmt: int,
    metric: int,
    offset: float,
    class_thresholds: Value | None,
) -> tuple[Value, ...]:
    format_name = checks.checked_format(fmt, metric, offset)
    boxes = checks.checked_boxes("boxes", boxes, ranks=[3, 4])
    checks.check_iou_threshold(iou_threshold)
    checks.check_head(boxes, scores, score_threshold, class_mask, class_thresholds)
    most = checks.checked_cap("max_output", max_output, scores)

    values = comparable(scores)
    if multi_label:
        found = _every_class(values, score_threshold, class_mask, class_thresholds)
    else:
        found = _best_classes(values, score_threshold, class_mask, class_thresholds)
    if max_candidates is not None:
        found = found.best(checks.checked_cap("max_candidates", max_candidates, scores))
    found = found.ranked()

    most_per_class = checks.checked_cap("max_per_class", max_per_class, scores)
    if not class_agnostic:
        most_per_group = most.minimum(most_per_class)
    elif max_per_class is None:
        most_per_group = most
    else:  # Any number of a group's kept boxes may belong to classes that are full.
        most_per_group = checks.checked_cap("max_output", None, scores)
    found_boxes = _boxes_of(found, boxes)
    by_label = not class_agnostic
    kept = found.retained(
        kept_by_nms(found, found_boxes, format_name, by_label, iou_threshold, most_per_group)
    )
    if max_per_class is not None:
        kept = kept.best_of_each_label(most_per_class)

    table = kept.layout.table_of_width(most)
    return (
        padded(_boxes_of(kept, boxes), [0, 0, 0, 0], table),
        padded(kept.score, 0, table).to(scores.dtype),
        padded(kept.label, -1, table),
        padded(kept.anchor, -1, table),
        kept.layout.counts.minimum(most),
    )


def _true_entries(mask: Value) -> tuple[Value, Value]:
    """The rows and the columns at which a matrix is true."""
    indices = mask.nonzero()
    return indices[0], indices[1]


def _anchor_rows(head: Value, image: Value, anchor: Value) -> Value:
    """The rows [R, C] of a head [B, A, C] for the given anchors."""
    indices = concat([image.unsqueeze(1), anchor.unsqueeze(1)], 1)
    return head.graph.node("GatherND", head.dtype, head, indices)


def _every_class(
    scores: Value, threshold: float | None, class_mask: Value | None, class_thresholds: Value | None
) -> Candidates:
    """The candidates of `multi_label=True`.

    NonZero is slow, so it looks for anchors that have a candidate, and then only at their rows.
    """
    passing = above(scores, threshold)
    if class_mask is not None:
        passing = passing & class_mask
    if class_thresholds is not None:
        passing = passing & above(scores, class_thresholds)
    image, anchor = _true_entries(passing.any(2))
    row, label = _true_entries(_anchor_rows(passing, image, anchor))
    image, anchor = image.at(row), anchor.at(row)
    positions = (image * scores.size(1) + anchor) * scores.size(2) + label
    return Candidates(Layout(scores.size(0), image), anchor, scores.rows_of().at(positions), label)


def _best_classes(
    scores: Value, threshold: float | None, class_mask: Value | None, class_thresholds: Value | None
) -> Candidates:
    """The candidates of `multi_label=False`. Only anchors that have one are searched for it."""
    image, anchor = _true_entries(above(scores, threshold).any(2))
    rows = _anchor_rows(scores, image, anchor)
    label = best_class(rows, threshold)
    score = rows.gather(1, label.unsqueeze(1)).rows_of()
    found = Candidates(Layout(scores.size(0), image), anchor, score, label)
    if class_mask is not None:
        found = found.retained(class_mask[found.label])
    if class_thresholds is not None:
        found = found.retained(above(found.score, class_thresholds[found.label]))
    return found


def _boxes_of(found: Candidates, boxes: Value) -> Value:
    """The candidates' boxes [K, 4], from [B, A, 4], [B, A, 1, 4] or [B, A, C, 4]."""
    rows = found.layout.image * boxes.size(1) + found.anchor
    if len(boxes.known_shape) == 4:
        boxes_per_anchor = boxes.size(2)
        rows = rows * boxes_per_anchor + found.label.minimum(boxes_per_anchor - 1)
    return boxes.rows_of(4)[rows]


LOWERINGS: dict[str, Callable[..., Any]] = {
    lowering.__name__: lowering for lowering in (box_iou, nms, nms_padded, multiclass_nms)
}
