"""One small call down each CUDA path, for compute-sanitizer: `python -m tests.smoke cuda`."""

import sys

import torchnms
from benchmarks.scenes import dense_head, hard_scenes, in_format, ordinary

from .cases import assert_same


def every_path(device):
    scene, head = ordinary(4200, 3), dense_head(2, 700, 5).to(device)
    boxes, scores, labels = (x.to(device) for x in (scene.boxes, scene.scores, scene.labels))
    chain = hard_scenes(4200)["one long chain"]().to(device)
    turned = in_format(scene.boxes, "cxcywhr").to(device)
    results = [torchnms.nms(boxes[:n], scores[:n], 0.5, labels[:n]) for n in (100, 700, 1100, 4200)]
    return [
        *results,
        torchnms.nms(chain.boxes, chain.scores, 0.5),
        torchnms.nms(turned[:200], scores[:200], 0.5, fmt="cxcywhr"),
        torchnms.nms_groups(boxes, scores, 0.5),
        torchnms.multiclass_nms(head.boxes, head.scores, 0.5, None, 300, max_per_class=50),
        torchnms.multiclass_nms(head.boxes, head.scores, 0.5, 0.01, 30, multi_label=False),
        torchnms.soft_nms(boxes[:100], scores[:100], "linear"),
        torchnms.nms_from_overlaps(torchnms.box_iou(boxes[:132], boxes[:132]), scores[:132], 0.5),
        torchnms.box_iou(boxes[:70], boxes[:131]),
        torchnms.box_iou(boxes[:70], boxes[70:140], aligned=True),
    ]


if __name__ == "__main__":
    assert_same(every_path(sys.argv[1]), every_path("cpu"))
    print("every path agrees with the CPU")
