"""Greedy NMS within each group of candidates.

Note [What NonMaxSuppression is given]
The node has no labels, repairs inverted corners, and leaves equal scores and NaN to the runtime. So
it is given only what it cannot get wrong. Each group is a batch entry of its own. Places in the
group stand in for scores. Boxes with no area, which are always kept, are left out.

Note [Integer boxes]
The node computes in float32, and eager mode computes 32- and 64-bit integers in float64. The two
agree as long as every step but the division is exact in float32, since a quotient of float32 values
rounds the same directly and by way of float64. If any box is too large or too far out for that, a
Loop decides instead, with the arithmetic of `box_iou`. The graph has both ways, and the one that is
not needed is given no boxes.
"""

import math

import numpy as np
import torch

from .candidates import Candidates, Groups, changes
from .geometry import WIDE_INTEGERS, corners_of, iou
from .graph import Value

# Float32 holds 24 bits. Corners may be halves, intersections quarters, and a union is two areas.
_EXACT_BELOW = 2.0**21

# What the Loop knows of a box.
_UNDECIDED, _KEPT, _SUPPRESSED = range(3)


def kept_by_nms(
    found: Candidates, boxes: Value, fmt: str, by_label: bool, threshold: float, most: Value
) -> Value:
    """Which ranked candidates NMS keeps, as a mask [K]. Their boxes are [K, 4].

    A group's result is right as far as its first `most` kept boxes.
    """
    corners = corners_of(boxes.to(torch.float32), fmt)
    stacked = corners.stacked()
    area = corners.area()
    if boxes.dtype not in WIDE_INTEGERS:
        # A coordinate that is not finite makes the area 0, infinite or NaN.
        has_area = (area > 0) & (area < math.inf)
        winners = _select_by_node(found.groups(by_label, has_area), stacked, threshold, most)
        return found.mask_of(winners) | ~has_area

    # See Note [Integer boxes]. Far out, a box may have an area that float32 does not show.
    node_is_exact = (abs(stacked).greatest() < _EXACT_BELOW) & (area.greatest() < _EXACT_BELOW)
    contending = (area > 0) | ~node_is_exact
    groups = found.groups(by_label, contending)
    by_node = _select_by_node(_all_or_none(groups, node_is_exact), stacked, threshold, most)
    by_loop = _select_by_loop(_all_or_none(groups, ~node_is_exact), boxes, fmt, threshold, most)
    return found.mask_of(by_node) | found.mask_of(by_loop) | ~contending


def _all_or_none(groups: Groups, wanted: Value) -> Groups:
    count = groups.members.size(0).where(wanted, 0)
    return Groups(groups.members.slice(0, 0, count), groups.starts.slice(0, 0, count))


def _select_by_node(groups: Groups, corners: Value, threshold: float, most: Value) -> Value:
    """The positions of the members that are kept. See Note [What NonMaxSuppression is given]."""
    graph = corners.graph
    group_count = groups.number.greatest() + 1
    width = groups.place.greatest() + 1
    slot_count = group_count * width
    slots = groups.number * width + groups.place

    boxes = graph.full(graph.vector(slot_count, 4), 0, torch.float32)
    boxes = boxes.put_rows(slots, corners[groups.members])
    scores = graph.full(graph.vector(slot_count), 0, torch.float32)
    scores = scores.scatter(0, slots, (width - groups.place).to(torch.float32))
    boxes = boxes.reshape(graph.vector(group_count, width, 4))
    # OpenVINO needs to know the 4 when it compiles, and it sees that only in a constant shape.
    boxes = graph.node("Reshape", torch.float32, boxes, graph.constant([0, 0, 4]))
    selected = _non_max_suppression(
        boxes,
        scores.reshape(graph.vector(group_count, 1, width)),
        _strict_threshold(threshold, width),
        most,
    )
    group = selected.take(1, 0)
    place = selected.take(1, 2)
    return groups.members.at(groups.first.at(group) + place)


def _non_max_suppression(boxes: Value, scores: Value, threshold: Value, most: Value) -> Value:
    """Rows of (batch entry, class, box). A score of 0 marks an empty slot."""
    graph = boxes.graph
    lowest_score = graph.constant([0], torch.float32)
    inputs = (boxes, scores, most.unsqueeze(0), threshold.unsqueeze(0), lowest_score)
    return graph.node("NonMaxSuppression", torch.int64, *inputs)


def _strict_threshold(threshold: float, positive: Value) -> Value:
    """What to give the node, so that it suppresses only above `threshold`.

    Note [An IoU equal to the threshold]
    onnxruntime keeps both boxes, and OpenVINO suppresses one. No single value serves both, so the
    graph tries the node on such a pair. If one box is lost, it passes the next float32 up instead.
    The trial's cap is made from `positive`, which can be any positive integer that depends on the
    data. Without that, an optimizer would run the trial itself and store its own answer.
    """
    graph = positive.graph
    trial = _non_max_suppression(
        graph.constant([[[0, 0, 2, 1], [0, 0, 1, 1]]], torch.float32),
        graph.constant([[[2, 1]]], torch.float32),
        graph.constant(0.5, torch.float32),
        positive + 1,
    )
    next_up = np.nextafter(np.float32(threshold), np.float32(2))
    next_up = max(next_up, np.finfo(np.float32).tiny)  # A runtime may read a subnormal value as 0.
    return graph.constant(threshold, torch.float32).where(trial.size(0) > 1, float(next_up))


def _select_by_loop(groups: Groups, boxes: Value, fmt: str, threshold: float, most: Value) -> Value:
    """The positions of the members that are kept. See Note [Integer boxes].

    Each step keeps the best undecided member of every group, and drops what that one suppresses.
    """
    graph = boxes.graph
    member_boxes = boxes[groups.members]
    group_of_member = groups.number

    def step(fates: Value) -> tuple[Value, Value]:
        undecided = fates.equals(_UNDECIDED).true_positions()
        remaining = Groups(undecided, changes(group_of_member[undecided]))
        leader = undecided[remaining.first][remaining.number]
        overlaps = iou(member_boxes[leader], member_boxes[undecided], fmt)
        new_fates = graph.constant(_SUPPRESSED).where(overlaps > threshold, _UNDECIDED)
        new_fates = graph.constant(_KEPT).where(remaining.starts, new_fates)
        go_on = new_fates.equals(_UNDECIDED).count(0) > 0
        return go_on, fates.scatter(0, undecided, new_fates)

    all_undecided = graph.full(groups.members.shape(), _UNDECIDED, torch.int64)
    fates = graph.loop(most, groups.members.size(0) > 0, all_undecided, step)
    return groups.members[fates.equals(_KEPT).true_positions()]
