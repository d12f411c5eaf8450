"""Exported to ONNX, saved, and run in onnxruntime on other sizes and on odd input."""

import numpy as np
import pytest
import torch

import torchnms

from .cases import ODD, assert_same
from .models import Batched, Flat, dynamic_shapes, inputs, leaves


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, boxes, scores, labels):
        return self.function(boxes, scores, labels)


def spoiled(example, seed):
    """With non-finite, inverted and empty boxes, NaN and tied scores, and extreme labels."""
    rng = np.random.default_rng(seed)
    boxes, scores, labels = (x.numpy().copy() for x in example)
    scores = scores.round(1)
    with np.errstate(over="ignore"):
        for values in (boxes, scores):
            odd = rng.random(values.shape) < 0.04
            values[odd] = rng.choice(ODD, odd.sum())
    flipped = rng.random(boxes.shape[:-1]) < 0.1
    boxes[flipped] = boxes[flipped][:, [2, 3, 0, 1]]
    return torch.tensor(boxes), torch.tensor(scores), torch.tensor((labels - 1) * 2**40)


def check_export(module, model, tmp_path, convert=lambda example: example):
    import onnx
    import onnxruntime

    path = tmp_path / "model.onnx"
    torch.onnx.export(
        module.eval(),
        convert(inputs(model, 50)),
        path,
        dynamic_shapes=dynamic_shapes(model),
        verbose=False,
    )
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    session = onnxruntime.InferenceSession(path)
    others = [inputs(model, count, images) for count, images in ((333, 3), (1, 1), (0, 2))]
    others += [spoiled(inputs(model, 150, 2), seed) for seed in range(5)]
    others.append((others[0][0], others[0][1] * torch.nan, others[0][2]))
    for example in map(convert, others):
        feed = {
            name: x.numpy() for name, x in zip(("boxes", "scores", "labels"), example, strict=True)
        }
        actual = session.run(None, {arg.name: feed[arg.name] for arg in session.get_inputs()})
        assert_same([torch.tensor(x) for x in actual], leaves(module(*example)))


@pytest.mark.parametrize("model", [Flat, Batched])
def test_models(model, tmp_path):
    check_export(model(), model, tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"class_agnostic": True, "max_per_class": 4, "fmt": "cxcywh"},
        {
            "multi_label": False,
            "max_candidates": 30,
            "class_mask": torch.tensor([True, False, True]),
        },
        {"max_per_class": 5, "score_threshold": None, "fmt": "xywh", "iou_threshold": 0.0},
    ],
    ids=lambda options: "-".join(options),
)
def test_class_options(options, tmp_path):
    options = {"iou_threshold": 0.5, "score_threshold": 0.3, "max_output": 20, **options}
    check_export(
        Calling(lambda b, s, _: torchnms.multiclass_nms(b, s, **options)), Batched, tmp_path
    )


def test_boxes_for_each_class_in_half_precision(tmp_path):
    def convert(example):
        boxes, scores, labels = example
        return torch.stack([boxes, boxes + 3, boxes * 2], 2).half(), scores.half(), labels

    module = Calling(lambda b, s, _: torchnms.multiclass_nms(b, s, 0.5, 0.3, 20))
    check_export(module, Batched, tmp_path, convert)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int32], ids=str)
def test_scores_keep_their_precision(dtype, tmp_path):
    def convert(example):
        boxes, scores, labels = example
        scores = (
            0.1 + (scores.double() - 0.5) * 1e-12
            if dtype.is_floating_point
            else (scores.nan_to_num(0, 0, 0).clamp(-1, 1) * 9 - 3)
        )
        return boxes, scores.to(dtype), labels

    check_export(Calling(lambda b, s, c: torchnms.nms(b, s, 0.5, c, 0.1)), Flat, tmp_path, convert)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda b, s, _: torchnms.nms(b.double(), s, 0.5), "float64 boxes"),
        (lambda b, s, _: torchnms.nms(b, s, 0.5, offset=1.0), "offset=1"),
        (lambda b, s, _: torchnms.nms_padded(b, s, 0.5, 5, metric="ios"), "metric=ios"),
        (lambda b, s, _: torchnms.box_iou(b, b, metric="giou"), "metric=giou"),
        (lambda b, s, _: torchnms.nms(b.repeat(1, 2)[:, :5], s, 0.5, fmt="cxcywhr"), "fmt=cxcywhr"),
        (lambda b, s, _: torchnms.soft_nms(b, s), "soft_nms"),
    ],
)
def test_what_onnx_cannot_express_is_named(function, named):
    with pytest.raises(torch.onnx.OnnxExporterError, match=f"ONNX export does not support {named}"):
        torch.onnx.export(Calling(function).eval(), inputs(Flat, 20), verbose=False)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, s, _: torchnms.nms(b, s[:5], 0.5), "scores must have shape"),
        (lambda b, s, _: torchnms.nms_padded(b, s, 0.5, 5, s), "labels must have an integer dtype"),
        (
            lambda b, s, _: torchnms.multiclass_nms(b[None], b.T[None], 0.5, 0.1, 5),
            "scores must have shape",
        ),
    ],
)
def test_export_refuses_what_eager_refuses(function, message):
    with pytest.raises(torch.onnx.OnnxExporterError, match=message):
        torch.onnx.export(Calling(function).eval(), inputs(Flat, 20), verbose=False)
