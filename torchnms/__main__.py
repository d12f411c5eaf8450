"""`python -m torchnms`: what was built, and a self-check on each device."""

import sys

import torch

import torchnms

from . import _native


def self_check(device: str) -> None:
    """Compares each size's path with greedy NMS on the IoU matrix, and the device with the CPU."""
    if device != "cpu" and (obstacle := _native.cuda_obstacle(torch.device(device).index)):
        raise RuntimeError(f"torchnms would compute on the CPU. {obstacle}")
    generator = torch.Generator().manual_seed(0)
    for count in (100, 2000, 5000):
        boxes = torch.rand(count, 4, generator=generator) * torch.tensor([500, 500, 40, 40]) + 8
        scores = torch.rand(count, generator=generator)
        overlaps = torchnms.box_iou(boxes, boxes, "xywh")
        expected = torchnms.nms_from_overlaps(overlaps, scores, 0.3)
        boxes, scores = boxes.to(device), scores.to(device)
        if not torch.equal(torchnms.box_iou(boxes, boxes, "xywh").cpu(), overlaps):
            raise RuntimeError(f"box_iou differs from the CPU's on {count} boxes")
        if not torch.equal(torchnms.nms(boxes, scores, 0.3, fmt="xywh").cpu(), expected):
            raise RuntimeError(f"nms differs from greedy NMS on {count} boxes")


def main() -> int:
    print(f"torchnms {torchnms.__version__}, torch {torch.__version__}")
    print(f"instruction set: {_native.instruction_set()}")
    print(f"CUDA architectures: {_native.cuda_architectures()}")
    print(f"libraries: {' '.join(torchnms.library_paths())}")
    failed = False
    for device in ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]:
        try:
            self_check(device)
            print(f"self-check on {device}: ok")
        except (RuntimeError, ValueError) as error:
            print(f"self-check on {device}: FAILED: {error}")
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
