"""Routes torchvision's NMS to torchnms."""

import contextlib
import warnings
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from ._native import HAS_CUDA, cuda_obstacle

_DEVICES = ("cpu", "cuda") if HAS_CUDA else ("cpu",)
_undo = contextlib.ExitStack()
_usable_gpus: set[int] = set()


def _has_kernels_for(boxes: Tensor) -> bool:
    """A GPU is asked at its first call, since asking while patching would start CUDA."""
    if not (HAS_CUDA and boxes.is_cuda):
        return boxes.is_cpu
    index = boxes.get_device()
    if index not in _usable_gpus and not cuda_obstacle(index):
        _usable_gpus.add(index)
    return index in _usable_gpus


def _handles(boxes: Tensor, iou_threshold: float) -> bool:
    return _has_kernels_for(boxes) and not boxes.is_quantized and iou_threshold >= 0


def _nms_kernel(
    original: Any, keys: Any, boxes: Tensor, scores: Tensor, threshold: float
) -> Tensor:
    if not _handles(boxes, threshold):
        return original.call_boxed(keys, boxes, scores, threshold)
    return torch.ops.boxnms.nms(boxes, scores, min(threshold, 1.0))


def _routed_batched_nms(original: Any) -> Any:
    @wraps(original)
    def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
        recording = torch.jit.is_tracing() or torch.compiler.is_compiling()
        if recording or boxes.numel() == 0 or not _handles(boxes, iou_threshold):
            return original(boxes, scores, idxs, iou_threshold)
        if idxs.is_floating_point():  # Any floats name classes there, so compare their bits.
            idxs = (idxs.double() + 0.0).view(torch.int64)
        return torch.ops.boxnms.nms(
            boxes, scores, min(iou_threshold, 1.0), idxs.to(boxes.device, torch.int64)
        )

    # Scripted, traced and compiled code records torchvision's own function, which reaches us
    # through the kernel. So no cache or saved file keeps the patch after it is undone.
    batched_nms.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
    return batched_nms


def patch_torchvision() -> None:
    """Makes `torchvision.ops.nms` and `batched_nms` run on torchnms, in this process.

    It replaces the kernel of `torchvision::nms`, so it also reaches earlier imports and scripted
    models. A device on which our kernels cannot run keeps torchvision's. Calling it again changes
    nothing.
    """
    import torchvision

    unpatch_torchvision()
    kernels = torch.library.Library("torchvision", "IMPL")
    _undo.callback(kernels._destroy)
    for key in map(str.upper, _DEVICES):
        if not torch._C._dispatch_has_kernel_for_dispatch_key("torchvision::nms", key):
            continue
        kernel = partial(_nms_kernel, torch.library.get_kernel("torchvision::nms", key))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Torch warns that a kernel is being replaced.
            kernels.impl("nms", kernel, key, with_keyset=True, allow_override=True)
    routed = _routed_batched_nms(torchvision.ops.batched_nms)
    for module in (torchvision.ops, torchvision.ops.boxes):
        _undo.callback(setattr, module, "batched_nms", module.batched_nms)
        module.batched_nms = routed


def unpatch_torchvision() -> None:
    """Undoes `patch_torchvision`, if it is in force."""
    _undo.close()
