"""Which of torchvision's calls our `nms` operator can answer, and how it gives the same answer.

These are the rules of torchvision's kernels, `csrc/ops/*/nms_kernel.*` in its source:

- Both take boxes in the order of a stable, descending `torch.sort` of the scores, NaN included.
- The CPU kernel takes float32 or float64, the same for boxes and scores. It computes the IoU as we
  do, and compares it with the threshold in float64.
- The CUDA kernel rounds the threshold to the nearest float32, as we do for float32 boxes. It adds
  the two areas with a fused multiply-add, which we cannot follow. Float32 calls are answered all
  the same, and docs/migration.md states the difference. All other dtypes stay with torchvision.

Odd boxes need no rule. Where we give an IoU of 0 or NaN so does torchvision, and neither of those
values is above a threshold of 0 or more.
"""

import functools
import math
import struct
from numbers import Real

import torch
from torch import Tensor

from ._native import HAS_CUDA, cuda_obstacle

_INTEGER_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_INTEGERS_OF_SAME_WIDTH = {
    torch.float16: torch.int16,
    torch.bfloat16: torch.int16,
    torch.float32: torch.int32,
    torch.float64: torch.int64,
}
_HALF_DTYPES = (torch.float16, torch.bfloat16)
_CPU_DTYPES = (torch.float32, torch.float64)
_NUMBERS = (float, Real)  # Naming float first spares most calls the slow check for Real.
_ZERO = torch.zeros((), dtype=torch.float32, device="cpu")  # Adding 0.0 would make it each time.

# The operator without its Python wrapper, which takes a tenth of a call on 100 boxes.
_our_nms = torch.ops.boxnms.nms.op

_usable_gpus: set[int] = set()


def nms(boxes: Tensor | None, scores: Tensor | None, iou_threshold: float) -> Tensor | None:
    """What torchvision's kernel returns, or None to leave the call to that kernel."""
    if boxes is None or scores is None:  # Torch lets None through to a kernel, as a tensor.
        return None
    if not _can_answer(boxes, scores, iou_threshold):
        return None
    return _suppress(boxes, scores, iou_threshold, None)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor | None:
    """The boxes that torchvision's loop over classes keeps, or None to leave the call to it."""
    # A subclass may give torchvision's steps a meaning of its own, and may not know ours.
    if not type(boxes) is type(scores) is type(idxs) is Tensor:
        return None
    if not boxes.layout is scores.layout is idxs.layout is torch.strided:
        return None
    if not isinstance(iou_threshold, _NUMBERS):
        return None
    if boxes.dtype in _HALF_DTYPES or scores.dtype in _HALF_DTYPES:
        boxes, scores = _autocast(boxes), _autocast(scores)
    if not _can_answer(boxes, scores, iou_threshold):
        return None
    labels = _labels(idxs, scores)
    if labels is None:
        return None
    return _suppress(boxes, scores, float(iou_threshold), labels)


def _suppress(boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None) -> Tensor:
    """Calls our operator with the scores and the threshold that make it decide as torchvision."""
    if _has_nan(scores):
        scores = _ranks(scores)
    if iou_threshold > 1.0:  # No IoU is above 1, which is the most that our operator takes.
        iou_threshold = 1.0
    if boxes.is_cpu and boxes.dtype is torch.float32:
        iou_threshold = _round_down_to_float32(iou_threshold)
    return _our_nms(boxes, scores, iou_threshold, labels)


def _can_answer(boxes: Tensor, scores: Tensor, iou_threshold: float) -> bool:
    """False for every call that torchvision refuses, so that the error is its own."""
    if not iou_threshold >= 0:  # This is also true of NaN.
        return False
    count = scores.numel()
    if count == 0 or scores.ndim != 1 or boxes.shape != (count, 4):
        return False
    dtype = boxes.dtype
    if scores.dtype is not dtype:
        return False
    if boxes.is_cpu:
        return scores.is_cpu and dtype in _CPU_DTYPES
    if boxes.is_cuda and HAS_CUDA:
        same_gpu = scores.device == boxes.device
        return same_gpu and dtype is torch.float32 and _is_usable_gpu(boxes.get_device())
    return False


def _is_usable_gpu(index: int) -> bool:
    """A GPU is asked at its first call, since asking while patching would start CUDA."""
    if index not in _usable_gpus and not cuda_obstacle(index):
        _usable_gpus.add(index)
    return index in _usable_gpus


def _has_nan(values: Tensor) -> bool:
    """Whether any of at least one value is NaN. On a GPU this costs a wait."""
    if values.is_cpu:
        # A tensor that holds NaN equals nothing. This is quicker than a reduction on few values.
        return not values.equal(values)
    return math.isnan(values.max().item())


def _ranks(scores: Tensor) -> Tensor:
    """Integer scores in torchvision's order. Our operator would drop the boxes that score NaN."""
    order = scores.argsort(stable=True, descending=True)
    places = order.argsort()
    return -places


@functools.lru_cache
def _round_down_to_float32(threshold: float) -> float:
    """The greatest float32 that is not above a threshold in [0, 1].

    A float32 IoU is above this number exactly if it is above the threshold itself.
    """
    packed = struct.pack("f", threshold)
    (nearest,) = struct.unpack("f", packed)
    if nearest <= threshold:
        return nearest
    # Positive floats are in the same order as their bits, read as integers.
    (bits,) = struct.unpack("I", packed)
    (previous,) = struct.unpack("f", struct.pack("I", bits - 1))
    return previous


def _autocast(tensor: Tensor) -> Tensor:
    """The tensor as it would reach torchvision's kernel, whose input autocast widens."""
    if tensor.dtype in _HALF_DTYPES and torch.is_autocast_enabled(tensor.device.type):
        return tensor.float()
    return tensor


def _labels(idxs: Tensor, scores: Tensor) -> Tensor | None:
    """Integers [N] beside `scores` that are equal where `idxs` are, or None if there are none."""
    shape = idxs.shape
    count = scores.numel()
    if shape != (count,):
        if shape != (count, 1):
            return None
        idxs = idxs.squeeze(1)
    if idxs.device != scores.device:
        if not idxs.is_cpu:  # Torchvision's loop takes indices from no other device.
            return None
        idxs = idxs.to(scores.device)
    dtype = idxs.dtype
    if dtype in _INTEGER_DTYPES:
        return idxs
    if dtype is torch.bool:
        return idxs.view(torch.uint8)
    if dtype not in _INTEGERS_OF_SAME_WIDTH:
        return None
    # Any floats name classes, so their bits serve as labels. Equal bits mean equal numbers unless
    # they are NaN, and equal numbers have equal bits once adding zero has turned -0.0 into 0.0.
    if _has_nan(idxs):
        return None
    return (idxs + _ZERO).view(_INTEGERS_OF_SAME_WIDTH[dtype])
