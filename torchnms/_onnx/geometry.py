"""Corners, areas and IoU, in the order of operations that docs/api.md gives."""

import math
from typing import NamedTuple

import torch

from .graph import Value, concat

# Boxes of these dtypes are computed in float64, and all others in float32.
WIDE_INTEGERS = (torch.int32, torch.uint32, torch.int64, torch.uint64)


class Corners(NamedTuple):
    """The coordinates of boxes, each of shape [...]."""

    left: Value
    top: Value
    right: Value
    bottom: Value

    def stacked(self) -> Value:
        """Vectors [K] as rows [K, 4]. Joining them along the last axis is slower in OpenVINO."""
        columns = concat([coordinate.unsqueeze(0) for coordinate in self], 0)
        return columns.graph.node("Transpose", columns.dtype, columns, perm=[1, 0])

    def area(self) -> Value:
        width = (self.right - self.left).maximum(0)
        height = (self.bottom - self.top).maximum(0)
        return width * height

    def area_or_nan(self) -> Value:
        """NaN marks a box whose area, or one of whose coordinates, is NaN or infinite."""
        area = self.area()
        finite = area < math.inf
        for coordinate in self:
            finite = finite & (abs(coordinate) < math.inf)
        return area.where(finite, math.nan)


def corners_of(boxes: Value, fmt: str) -> Corners:
    """Takes boxes [..., 4] of the float dtype in which they are to be computed."""
    x, y, third, fourth = (boxes.take(-1, column) for column in range(4))
    if fmt == "xywh":
        return Corners(x, y, x + third, y + fourth)
    if fmt == "cxcywh":
        half_width = third * 0.5
        half_height = fourth * 0.5
        return Corners(x - half_width, y - half_height, x + half_width, y + half_height)
    return Corners(x, y, third, fourth)


def iou(boxes1: Value, boxes2: Value, fmt: str) -> Value:
    """The float32 IoU [...] of boxes [..., 4] that broadcast against each other."""
    if boxes1.dtype not in WIDE_INTEGERS and boxes2.dtype not in WIDE_INTEGERS:
        boxes1, boxes2 = boxes1.to(torch.float32), boxes2.to(torch.float32)
    elif boxes1.dtype.is_floating_point or boxes2.dtype.is_floating_point:
        boxes1, boxes2 = boxes1.to(torch.float64), boxes2.to(torch.float64)
    else:
        boxes1, boxes2 = _moved_to_origin(boxes1, boxes2, fmt)
    first = corners_of(boxes1, fmt)
    second = corners_of(boxes2, fmt)
    intersection = Corners(
        first.left.maximum(second.left),
        first.top.maximum(second.top),
        first.right.minimum(second.right),
        first.bottom.minimum(second.bottom),
    ).area()
    union = (first.area_or_nan() + second.area_or_nan()) - intersection
    divisor = union.where(~union.equals(0), 1)  # An empty union has an empty intersection.
    return _exact_quotient(intersection, divisor).to(torch.float32)


def _exact_quotient(dividend: Value, divisor: Value) -> Value:
    """Divides values that are not negative, in a way that OpenVINO leaves alone.

    OpenVINO multiplies by the reciprocal instead, which rounds differently, unless a shape depends
    on the quotient. The `abs` changes no value. Without it the exporter would know the shape from
    the operator's own, and remove that dependence.
    """
    return abs((dividend / divisor).with_hidden_shape())


def _moved_to_origin(boxes1: Value, boxes2: Value, fmt: str) -> tuple[Value, Value]:
    """Each pair of integer boxes in float64, moved so that its first box lies at the origin.

    Note [Integers in a 32-bit runtime]
    Moving changes no result in float64. It is for OpenVINO, which uses float32 instead: there it
    keeps the distance from the origin from costing any precision. OpenVINO also cuts wider integers
    to their low 32 bits. Their differences are still right below 2^31, as subtraction wraps around.
    """
    fits_int32 = all(torch.iinfo(boxes.dtype).max < 2**31 for boxes in (boxes1, boxes2))
    safe_difference = 2.0**30 if fits_int32 else 2.0**62
    boxes1, boxes2 = boxes1.to(torch.int64), boxes2.to(torch.int64)
    origin = boxes1.take(-1, [0, 1, 0, 1])
    if fmt != "xyxy":  # The last two coordinates are sides, which do not move.
        origin = origin * origin.graph.constant([1, 1, 0, 0])

    def moved(boxes: Value) -> Value:
        """Subtracts as integers, which is exact, unless that could overflow."""
        of_integers = (boxes - origin).to(torch.float64)
        of_floats = boxes.to(torch.float64) - origin.to(torch.float64)
        return of_integers.where(abs(of_floats) < safe_difference, of_floats)

    return moved(boxes1), moved(boxes2)
