"""Refuses what eager mode refuses, and what ONNX cannot express.

The default exporter never runs a native kernel, and the graph has none, so the checks are here.
"""

import math
from collections.abc import Sequence

import torch

from .._arguments import formats, metrics
from .graph import Value

_NO_CAP = 2**31 - 1


def unsupported(what: str) -> ValueError:
    return ValueError(f"ONNX export does not support {what}")


def checked_format(fmt: int, metric: int, offset: float) -> str:
    """The name of the format, if the graph can compute this geometry."""
    format_name = dict(enumerate(formats())).get(fmt, str(fmt))
    if format_name not in ("xyxy", "xywh", "cxcywh"):
        raise unsupported(f"fmt={format_name}")
    if metric != 0:
        raise unsupported(f"metric={dict(enumerate(metrics())).get(metric, metric)}")
    if offset != 0:
        raise unsupported(f"offset={offset:g}")
    return format_name


def check_shape(name: str, value: Value, expected: Sequence[int | None]) -> None:
    """A size of None is unknown, and fits any other."""
    actual = value.known_shape
    pairs = zip(actual, expected, strict=False)
    sizes_fit = all(size is None or wanted in (None, size) for size, wanted in pairs)
    if len(actual) != len(expected) or not sizes_fit:
        raise ValueError(f"{name} must have shape {_spelled(expected)}, got {_spelled(actual)}")


def _spelled(shape: Sequence[int | None]) -> str:
    return "[" + ", ".join("*" if size is None else str(size) for size in shape) + "]"


def check_numeric(name: str, value: Value) -> None:
    if value.dtype == torch.bool:
        raise ValueError(f"{name} must have a float or integer dtype, got {value.dtype}")


def checked_boxes(name: str, boxes: Value, ranks: Sequence[int] | None = None) -> Value:
    """Boxes [..., N, 4] of one of the given ranks, or of any. The shape [0] stands for [0, 4]."""
    check_numeric(name, boxes)
    if boxes.dtype == torch.float64:
        raise unsupported("float64 boxes")
    if boxes.known_shape in ((0,), (None,)):
        no_rows = boxes.rows_of(4)
        boxes = Value(boxes.graph, no_rows.handle, boxes.dtype, (0, 4))
    rank = max(len(boxes.known_shape), 2)
    if ranks is not None and rank not in ranks:
        rank = ranks[0]
    check_shape(name, boxes, (None,) * (rank - 1) + (4,))
    return boxes


def check_scores(scores: Value, expected: Sequence[int | None], threshold: float | None) -> None:
    check_numeric("scores", scores)
    check_shape("scores", scores, expected)
    if scores.dtype == torch.uint64:
        raise unsupported("uint64 scores")
    if threshold is not None and math.isnan(threshold):
        raise ValueError("score_threshold must be a number, got NaN")


def check_head(
    boxes: Value,
    scores: Value,
    threshold: float | None,
    class_mask: Value | None,
    class_thresholds: Value | None,
) -> None:
    """The tensors of `multiclass_nms` must agree on their images, anchors and classes."""
    images, anchors, *boxes_per_anchor, _ = boxes.known_shape
    classes = None if boxes_per_anchor in ([], [1]) else boxes_per_anchor[0]
    check_scores(scores, (images, anchors, classes), threshold)
    if class_mask is not None:
        check_shape("class_mask", class_mask, scores.known_shape[2:])
        if class_mask.dtype != torch.bool:
            raise ValueError(f"class_mask must have dtype bool, got {class_mask.dtype}")
    if class_thresholds is not None:
        check_shape("class_thresholds", class_thresholds, scores.known_shape[2:])
        check_numeric("class_thresholds", class_thresholds)


def check_iou_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise ValueError(f"iou_threshold must be in [0, 1], got {threshold}")


def checked_cap(name: str, cap: Value | int | None, scores: Value) -> Value:
    """A scalar for a cap, which may be absent, a number, or computed from a dynamic shape."""
    if isinstance(cap, Value):
        return cap
    if cap is None:
        return scores.graph.constant(_NO_CAP)
    if cap < 0:
        raise ValueError(f"{name} must not be negative, got {cap}")
    if cap == 0:  # This makes tensors empty. See Note [What a runtime may do].
        return scores.hidden_zero()
    return scores.graph.constant(min(cap, _NO_CAP))
