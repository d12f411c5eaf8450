"""patch_torchvision, in torchvision's own detectors."""

import io
import pickle

import pytest
import torch
import torchvision
from torchvision.models import detection
from torchvision.ops import batched_nms as early_batched_nms
from torchvision.ops import nms as early_nms

import torchnms

from .cases import assert_same, scene

SMALL = {"weights_backbone": None, "num_classes": 5}
SIZED = {**SMALL, "min_size": 128, "max_size": 160}
DETECTORS = {
    "faster-rcnn": lambda: detection.fasterrcnn_mobilenet_v3_large_fpn(
        **SIZED, rpn_score_thresh=0.0
    ),
    "retinanet": lambda: detection.retinanet_resnet50_fpn(**SIZED, score_thresh=0.001),
    "ssd": lambda: detection.ssdlite320_mobilenet_v3_large(**SMALL),
    "fcos": lambda: detection.fcos_resnet50_fpn(**SIZED, score_thresh=0.001),
}


@pytest.fixture(autouse=True)
def unpatched():
    yield
    torchnms.unpatch_torchvision()


def watched(run):
    """The result of run(), and whether it called our operator."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = run()
    return result, any(event.name == "boxnms::nms" for event in profile.events())


def test_early_imports_and_scripts_are_routed_and_restored(device):
    boxes, scores, labels = (x.to(device) for x in scene(200))
    scripted = torch.jit.script(torchvision.ops.batched_nms)
    calls = [
        lambda: early_nms(boxes, scores, 0.5),
        lambda: early_batched_nms(boxes, scores, labels, 0.5),
        lambda: scripted(boxes, scores, labels, 0.5),
        lambda: torchvision.ops.batched_nms(boxes, scores, labels, 0.5),
    ]
    iou, expected = torchvision.ops.box_iou, [call() for call in calls]
    torchnms.patch_torchvision()
    torchnms.patch_torchvision()
    assert_same([watched(call) for call in calls], [(keep, True) for keep in expected])
    assert torchvision.ops.box_iou is iou
    assert pickle.loads(pickle.dumps(torchvision.ops.batched_nms)) is torchvision.ops.batched_nms
    torchnms.unpatch_torchvision()
    assert_same([watched(call) for call in calls], [(keep, False) for keep in expected])
    assert torchvision.ops.batched_nms is torchvision.ops.boxes.batched_nms is early_batched_nms


def test_calls_that_torchvision_accepts_keep_working():
    boxes, scores, labels = scene(1100)
    ops = torchvision.ops
    quantized = [torch.quantize_per_tensor(x, 4.0, 20, torch.quint8) for x in (boxes, scores * 900)]

    def run():
        with torch.autocast("cpu"):
            halved = ops.nms(boxes.bfloat16(), scores, 0.5)
        return [
            halved,
            ops.nms(*quantized, 0.5),
            ops.nms(boxes.double().requires_grad_(), scores.double(), 0.5),
            ops.nms(boxes[:0], scores[:0], 0.5),
            ops.batched_nms(torch.empty(0), torch.empty(0), torch.empty(0), 0.5),
            *(ops.nms(boxes, scores, threshold) for threshold in (1.5, -1.0, float("nan"))),
            *(ops.batched_nms(boxes, scores, labels, threshold) for threshold in (1.5, -1.0)),
            *(ops.batched_nms(boxes, scores, idxs, 0.5) for idxs in (labels / 4, labels > 0)),
        ]

    expected = run()
    torchnms.patch_torchvision()
    assert_same(run(), expected)


@pytest.mark.parametrize("name", DETECTORS)
def test_detectors_give_the_same_detections(name):
    torch.manual_seed(0)
    model, images = DETECTORS[name]().eval(), [torch.rand(3, 128, 160)]
    with torch.no_grad():
        for module in model.modules():  # Untrained statistics would make all scores equal.
            if isinstance(module, torch.nn.BatchNorm2d):
                module.train().momentum = 1.0
        model(images * 2 + [torch.rand(3, 128, 160)])
        model.eval()
        expected = model(images)
        assert len(expected[0]["boxes"]) > 20
        torchnms.patch_torchvision()
        assert_same(watched(lambda: model(images)), (expected, True))
        saved = io.BytesIO(torch.jit.script(model).save_to_buffer())
        loaded = torch.jit.load(saved)
        assert_same(watched(lambda: loaded(images)[1]), (expected, True), 1e-4)
        torchnms.unpatch_torchvision()
        assert_same(watched(lambda: loaded(images)[1]), (expected, False), 1e-4)
