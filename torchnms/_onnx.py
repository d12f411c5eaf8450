"""The operators in terms of standard ONNX ones.

NonMaxSuppression has no labels, caps each class and not the whole, repairs inverted corners, and
leaves ties and NaN to the runtime. So it is given only what it cannot get wrong: each (image,
label) is a batch entry of its own, with ranks for scores and with odd boxes made empty.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._arguments import formats, metrics

_UNLIMITED = 2**31 - 1


def lower(name: str, *args: Any, **kwargs: Any) -> Any:
    lowerings: dict[str, Any] = {f.__name__: f for f in (nms, nms_padded, multiclass_nms, box_iou)}
    if name not in lowerings:
        raise ValueError(f"ONNX export does not support {name}")
    return lowerings[name](*args, **kwargs)


def _check_shape(name: str, tensor: Tensor, expected: Sequence[Any]) -> None:
    """The exported graph has no native kernel to refuse a mismatch."""
    message = f"{name} must have shape {list(expected)}, got {list(tensor.shape)}"
    torch._check_value(tensor.dim() == len(expected), lambda: message)
    for size, wanted in zip(tensor.shape, expected, strict=True):
        torch._check_value(size == wanted, lambda: message)


def _check_flat(boxes: Tensor, scores: Tensor, labels: Tensor | None) -> None:
    _check_shape("scores", scores, boxes.shape[:-1])
    if labels is not None:
        _check_shape("labels", labels, boxes.shape[:-1])
        if labels.is_floating_point() or labels.dtype == torch.bool:
            raise ValueError(f"labels must have an integer dtype, got {labels.dtype}")


def _corners(boxes: Tensor, fmt: int, metric: int, offset: float) -> tuple[Tensor, Tensor]:
    """Float32 corners [..., 4] and areas [...]. An invalid box has a NaN area."""
    for refused, what in (
        (boxes.dtype == torch.float64, "float64 boxes"),
        (offset != 0, f"offset={offset:g}"),
        (metric != 0, f"metric={dict(enumerate(metrics())).get(metric, metric)}"),
        (fmt not in (0, 1, 2), f"fmt={dict(enumerate(formats())).get(fmt, fmt)}"),
    ):
        if refused:
            raise ValueError(f"ONNX export does not support {what}")
    if boxes.shape[-1] != 4:
        raise ValueError(f"boxes must have shape [..., 4], got {list(boxes.shape)}")
    lo, hi = boxes[..., :2].float(), boxes[..., 2:].float()
    if formats()[fmt] == "xywh":
        hi = lo + hi
    elif formats()[fmt] == "cxcywh":
        lo, hi = lo - 0.5 * hi, lo + 0.5 * hi
    area = _area(lo, hi)
    corners = torch.cat([lo, hi], -1)
    valid = (corners.abs() < math.inf).all(-1) & (area < math.inf)
    return corners, torch.where(valid, area, math.nan)


def _area(lo: Tensor, hi: Tensor) -> Tensor:
    sides = (hi - lo).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def _comparable(scores: Tensor) -> Tensor:
    """The same order, in a dtype that runtimes sort."""
    if scores.dtype == torch.uint64:
        raise ValueError("ONNX export does not support uint64 scores")
    if scores.is_floating_point():
        return scores if scores.dtype == torch.float64 else scores.float()
    return scores.long()


def _passing(scores: Tensor, threshold: float | None) -> Tensor:
    if threshold is None:
        return scores == scores
    if math.isnan(threshold):
        raise ValueError("score_threshold must be a number, got NaN")
    limit = _float64(threshold)
    if scores.dtype != torch.float64:
        limit = limit.float()
    return scores > limit if scores.is_floating_point() else scores.double() > limit.double()


def _float64(value: float) -> Tensor:
    """Built from integers, since the exporter rounds a Python float to float32."""
    if math.isinf(value):
        return torch.full((), value).double()
    fraction, exponent = math.frexp(value)
    digits, two, power = (
        torch.full((), n).double() for n in (int(fraction * 2**53), 2, exponent - 1)
    )
    return digits / 2**52 * two.pow(power)


def _order(keys: Tensor, largest: bool = False) -> Tensor:
    """A stable argsort: ONNX's TopK breaks ties by index."""
    return keys.topk(keys.shape[0], largest=largest).indices


def _extended(values: Tensor, last: Any) -> Tensor:
    return torch.cat([values, values.new_full((1, *values.shape[1:]), last)])


def _groups(*keys: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers the distinct tuples of keys. Returns each entry's number and place among equals."""
    positions = torch.arange(keys[0].shape[0])
    order = positions
    for key in keys:
        order = order[_order(key[order])]
    previous = order[(positions - 1).clamp(min=0)]
    starts = positions == 0
    for key in keys:
        starts = starts | (key[order] != key[previous])
    group = starts.long().cumsum(0) - 1
    place = positions - starts.nonzero()[:, 0][group]
    return positions.scatter(0, order, group), positions.scatter(0, order, place)


class _Candidates:
    """All images' candidates in one list, best first.

    The list ends with a stand-in, in an image of its own, so that no tensor is ever empty.
    """

    def __init__(self, scores: Tensor, passing: Tensor) -> None:  # [B, N] each
        self.images, count = scores.shape
        image, index = passing.nonzero().unbind(1)
        lowest = -math.inf if scores.is_floating_point() else torch.iinfo(torch.int64).min
        order = _order(_extended(scores.flatten()[image * count + index], lowest), largest=True)
        self.image = torch.cat([image, image.new_full((1,), self.images)])[order]
        self.index = _extended(index, 0)[order]

    def lookup(self, table: Tensor, index: Tensor) -> Tensor:
        """Each candidate's entry of a table [B, N, ...]; zeros for the stand-in."""
        return _extended(table.flatten(0, 1), 0)[self.image * table.shape[1] + index]

    def retain(self, mask: Tensor) -> None:
        at = (mask | (self.image == self.images)).nonzero()[:, 0]
        self.image, self.index = self.image[at], self.index[at]

    def limit(self, most: int | None, *keys: Tensor) -> None:
        """Retains the best `most` of each image, or of each of its `keys`."""
        if most is not None:
            self.retain(_groups(*keys, self.image)[1] < _checked_cap(most))

    def suppress(
        self,
        corners: Tensor,
        area: Tensor,
        labels: list[Tensor],
        threshold: float,
        most: int | None,
    ) -> None:
        if not 0 <= threshold <= 1:
            raise ValueError(f"iou_threshold must be in [0, 1], got {threshold}")
        group, place = _groups(*labels, self.image)
        groups, width = (_size_from(x.max() + 1) for x in (group, place))
        at = group * width + place
        boxes = corners.new_zeros((groups * width, 4))
        boxes = boxes.index_put((at,), torch.where(area[:, None] > 0, corners, 0))
        ranks = corners.new_zeros(groups * width).scatter(0, at, (width - place).float())
        selected = torch.onnx.ops.symbolic(
            "NonMaxSuppression",
            [
                boxes.view(groups, width, 4),
                ranks.view(groups, 1, width),
                torch.full((1,), _UNLIMITED if most is None else _checked_cap(most)),
                torch.full((1,), threshold, dtype=torch.float32),
                torch.zeros(1, dtype=torch.float32),
            ],
            dtype=torch.int64,
            shape=(_size_from(place.sum()), 3),
        )
        kept = at.new_zeros(groups * width).scatter(0, selected[:, 0] * width + selected[:, 2], 1)
        self.retain(kept[at] > 0)

    def padded(self, slots: int) -> Tensor:
        """Indices [B, slots], padded with -1."""
        place = _groups(self.image)[1]
        at = (place < _checked_cap(slots)).nonzero()[:, 0]
        table = self.index.new_full(((self.images + 1) * slots,), -1)
        table = table.scatter(0, (self.image * slots + place)[at], self.index[at])
        return table.view(self.images + 1, slots)[:-1]


def _size_from(scalar: Tensor) -> Any:
    value = scalar.item()
    torch._check(value >= 0)
    return value


def _checked_cap(cap: int) -> int:
    if cap < 0:
        raise ValueError(f"a cap such as max_output must not be negative, got {cap}")
    return cap


def _select(
    boxes: Tensor,  # [B, N, 4]
    scores: Tensor,  # [B, N]
    iou_threshold: float,
    max_output: int | None,
    labels: Tensor | None,
    score_threshold: float | None,
    *geometry: Any,
) -> _Candidates:
    scores = _comparable(scores)
    found = _Candidates(scores, _passing(scores, score_threshold))
    keys = [] if labels is None else [found.lookup(labels.long(), found.index)]
    corners, area = _corners(found.lookup(_widened(boxes), found.index), *geometry)
    found.suppress(corners, area, keys, iou_threshold, max_output)
    return found


def _widened(values: Tensor) -> Tensor:
    """Without the half-precision and small integer dtypes, which runtimes cover only in part."""
    return values.long() if values.dtype == torch.uint64 else _comparable(values)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
    fmt: int = 0,
    metric: int = 0,
    offset: float = 0.0,
) -> Tensor:
    _check_shape("boxes", boxes, (boxes.shape[0], boxes.shape[-1]))
    _check_flat(boxes, scores, labels)
    labels = None if labels is None else labels[None]
    found = _select(
        boxes[None],
        scores[None],
        iou_threshold,
        max_output,
        labels,
        score_threshold,
        fmt,
        metric,
        offset,
    )
    found.limit(max_output)
    return found.index[(found.image == 0).nonzero()[:, 0]]


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    labels: Tensor | None = None,
    score_threshold: float | None = None,
    fmt: int = 0,
    metric: int = 0,
    offset: float = 0.0,
) -> tuple[Tensor, Tensor]:
    _check_flat(boxes, scores, labels)
    *batch, count = scores.shape
    shape = (math.prod(batch), count)
    labels = None if labels is None else labels.reshape(shape)
    found = _select(
        boxes.reshape(*shape, boxes.shape[-1]),
        scores.reshape(shape),
        iou_threshold,
        max_output,
        labels,
        score_threshold,
        fmt,
        metric,
        offset,
    )
    indices = found.padded(max_output).reshape(*batch, max_output)
    return indices, (indices >= 0).sum(-1)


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
    fmt: int = 0,
    metric: int = 0,
    offset: float = 0.0,
) -> tuple[Tensor, ...]:
    classes = boxes.shape[2] if boxes.dim() == 4 else scores.shape[-1]
    _check_shape("scores", scores, (*boxes.shape[:2], classes))
    values = _comparable(scores)
    passing = _passing(values, score_threshold)
    if not multi_label:
        lowest = -math.inf if values.is_floating_point() else torch.iinfo(torch.int64).min
        best = passing & (values == torch.where(passing, values, lowest).amax(2, keepdim=True))
        passing = best & (best.int().cumsum(2, dtype=torch.int32) == 1)
    if class_mask is not None:
        _check_shape("class_mask", class_mask, (classes,))
        passing = passing & class_mask
    found = _Candidates(values.flatten(1), passing.flatten(1))
    found.limit(max_candidates)

    table = _widened(boxes).flatten(1, -2)
    step = classes if boxes.dim() == 3 else 1
    corners, area = _corners(found.lookup(table, found.index // step), fmt, metric, offset)
    labels = [] if class_agnostic else [found.index % classes]
    found.suppress(
        corners, area, labels, iou_threshold, max_output if max_per_class is None else None
    )
    found.limit(max_per_class, found.index % classes)

    index = found.padded(max_output)
    valid = index >= 0
    images = torch.arange(scores.shape[0])[:, None]

    def gather(source: Tensor, at: Tensor) -> Tensor:  # Padding reads the zeros at the end.
        return _extended(source.flatten(0, 1), 0)[
            torch.where(valid, images * source.shape[1] + at, -1)
        ]

    return (
        gather(table, index // step).to(boxes.dtype),
        gather(values.flatten(1), index).to(scores.dtype),
        torch.where(valid, index % classes, -1),
        torch.where(valid, index // classes, -1),
        valid.sum(1),
    )


def box_iou(
    boxes1: Tensor,
    boxes2: Tensor,
    fmt: int = 0,
    metric: int = 0,
    offset: float = 0.0,
    aligned: bool = False,
) -> Tensor:
    if aligned:
        _check_shape("boxes2", boxes2, (*boxes2.shape[:-2], *boxes1.shape[-2:]))
    else:
        boxes1, boxes2 = boxes1[..., :, None, :], boxes2[..., None, :, :]
    (first, area1), (second, area2) = (_corners(b, fmt, metric, offset) for b in (boxes1, boxes2))
    inter = _area(first[..., :2].maximum(second[..., :2]), first[..., 2:].minimum(second[..., 2:]))
    union = (area1 + area2) - inter
    return torch.where(union == 0, 0, inter / union)
