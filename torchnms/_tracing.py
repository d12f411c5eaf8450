"""What torch.compile, torch.export and vmap need to know of the operators.

Fake kernels only derive shapes and dtypes. Arguments are validated when the real kernel runs.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from ._functions import Detections
from ._native import library

_pytree._register_namedtuple(Detections, serialized_type_name="torchnms.Detections")


def _fake(shapes: Callable[..., Any]) -> None:
    def kernel(*args: Any) -> Any:
        devices = {str(arg.device) for arg in args if isinstance(arg, Tensor)}
        if len(devices) > 1:
            raise ValueError(f"all tensors must be on the same device, got {sorted(devices)}")
        return shapes(*args)

    torch.library.register_fake(f"boxnms::{shapes.__name__}", kernel, lib=library)


def _indices(like: Tensor, *shape: Any) -> Tensor:
    return like.new_empty(shape, dtype=torch.int64)


def _float_dtype(*inputs: Tensor) -> torch.dtype:
    return torch.float64 if any(x.dtype == torch.float64 for x in inputs) else torch.float32


def _count(boxes: Tensor) -> Any:
    """Boxes of one dimension can only be torch.tensor([])."""
    return 0 if boxes.dim() == 1 else boxes.shape[-2]


def _kept(like: Tensor) -> Tensor:
    return _indices(like, torch.library.get_ctx().new_dynamic_size())


@_fake
def nms(boxes: Tensor, *_: Any) -> Tensor:
    return _kept(boxes)


@_fake
def nms_from_overlaps(overlaps: Tensor, *_: Any) -> Tensor:
    return _kept(overlaps)


@_fake
def nms_groups(boxes: Tensor, *_: Any) -> Tensor:
    return _indices(boxes, boxes.shape[0])


@_fake
def soft_nms(boxes: Tensor, scores: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    indices = _kept(boxes)
    return indices, boxes.new_empty(indices.shape, dtype=_float_dtype(boxes, scores))


@_fake
def box_iou(
    boxes1: Tensor,
    boxes2: Tensor,
    fmt: int = 0,
    metric: int = 0,
    offset: float = 0,
    aligned: bool = False,
) -> Tensor:
    batch = torch.broadcast_shapes(boxes1.shape[:-2], boxes2.shape[:-2])
    pairs = (_count(boxes1),) if aligned else (_count(boxes1), _count(boxes2))
    return boxes1.new_empty((*batch, *pairs), dtype=_float_dtype(boxes1, boxes2))


@_fake
def nms_padded(
    boxes: Tensor, scores: Tensor, iou: float, slots: int, *_: Any
) -> tuple[Tensor, Tensor]:
    return _indices(boxes, *boxes.shape[:-2], slots), _indices(boxes, *boxes.shape[:-2])


@_fake
def multiclass_nms(
    boxes: Tensor, scores: Tensor, iou: float, score: float | None, slots: int, *_: Any
) -> tuple[Tensor, ...]:
    images = boxes.shape[0]
    return (
        boxes.new_empty((images, slots, boxes.shape[-1])),
        scores.new_empty((images, slots)),
        _indices(boxes, images, slots),
        _indices(boxes, images, slots),
        _indices(boxes, images),
    )


def _mapped_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def _check_mapped_boxes(name: str, boxes: Tensor) -> None:
    """The mapped dimension must not stand in for N."""
    if boxes.dim() < 3:
        raise ValueError(f"{name} must have shape [..., N, k], got {list(boxes.shape[1:])}")


@torch.library.register_vmap("boxnms::nms_padded", lib=library)
def _map_nms_padded(info: Any, dims: tuple[int | None, ...], *args: Any) -> Any:
    moved = [
        _mapped_first(arg, dim, info.batch_size) if isinstance(arg, Tensor) else arg
        for arg, dim in zip(args, dims, strict=False)
    ]
    _check_mapped_boxes("boxes", moved[0])
    return torch.ops.boxnms.nms_padded(*moved), (0, 0)


@torch.library.register_vmap("boxnms::box_iou", lib=library)
def _map_box_iou(info: Any, dims: tuple[int | None, ...], *args: Any) -> Any:
    pair = [_mapped_first(args[k], dims[k], info.batch_size) for k in range(2)]
    for k, boxes in enumerate(pair):
        _check_mapped_boxes(f"boxes{k + 1}", boxes)
    rank = max(boxes.dim() for boxes in pair)
    pair = [boxes[(slice(None), *[None] * (rank - boxes.dim()))] for boxes in pair]
    return torch.ops.boxnms.box_iou(*pair, *args[2:]), 0
