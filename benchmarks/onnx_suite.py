"""A YOLO head's post-processing as an exported graph, beside one written with torchvision."""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor, nn

import torchnms

from .checks import require
from .harness import Case
from .other_suites import KEPT, _heads_in
from .runtimes import onnxruntime_session, openvino_request
from .scenes import Scene

IOU = 0.5
CLASS_SPACING = 4096.0  # Boxes of different classes are moved this far apart, as YOLO's code does.

# Takes a model's inputs by name, and returns its outputs.
Run = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


def in_onnxruntime(model: bytes) -> Run:
    return functools.partial(onnxruntime_session(model).run, None)


def in_openvino(model: bytes) -> Run:
    request = openvino_request(model)
    return lambda inputs: list(request.infer(inputs, share_inputs=True).to_tuple())


RUNTIMES = {"onnxruntime": in_onnxruntime, "OpenVINO": in_openvino}


class WithTorchnms(nn.Module):
    """Takes a head [B, 4 + C, A]."""

    def __init__(self, score_threshold: float, multi_label: bool) -> None:
        super().__init__()
        self.score_threshold = score_threshold
        self.multi_label = multi_label

    def forward(self, head: Tensor) -> Any:
        rows = head.transpose(1, 2)
        boxes, scores = rows[..., :4], rows[..., 4:]
        return torchnms.multiclass_nms(
            boxes, scores, IOU, self.score_threshold, KEPT, multi_label=self.multi_label
        )


class WithTorchvision(WithTorchnms):
    """Returns boxes, scores and labels for each image in turn, without padding them."""

    def forward(self, head: Tensor) -> Any:
        return [self.of_image(rows[:, :4], rows[:, 4:]) for rows in head.transpose(1, 2)]

    def of_image(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.multi_label:
            anchors, labels = (scores > self.score_threshold).nonzero().unbind(1)
            scores = scores[anchors, labels]
        else:
            scores, labels = scores.max(1)
            anchors = (scores > self.score_threshold).nonzero()[:, 0]
            scores, labels = scores[anchors], labels[anchors]
        boxes = boxes[anchors]
        keep = torchvision.ops.nms(boxes + labels[:, None] * CLASS_SPACING, scores, IOU)[:KEPT]
        return boxes[keep], scores[keep], labels[keep]


def _as_head(scene: Scene) -> Tensor:
    return torch.cat([scene.boxes, scene.scores], 2).transpose(1, 2).contiguous()


@functools.cache
def _exported(module: nn.Module, shape: torch.Size) -> bytes:
    program = torch.onnx.export(module.eval(), (torch.zeros(shape),), verbose=False)
    assert program is not None
    return program.model_proto.SerializeToString()


@functools.cache
def _loaded(runtime: str, model: bytes) -> Run:
    return RUNTIMES[runtime](model)


def _prepare(runtime: str, module: nn.Module, scene: Scene) -> Callable[[], Any]:
    head = _as_head(scene)
    run = _loaded(runtime, _exported(module, head.shape))
    return functools.partial(run, {"head": head.numpy()})


def _check(module: nn.Module, scene: Scene, results: list[np.ndarray]) -> None:
    pairs = zip(results, module(_as_head(scene)), strict=True)
    require(all(np.array_equal(*pair) for pair in pairs), "the graph differs from eager mode")


def _same_counts(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    return ours[-1].tolist() == [len(boxes) for boxes in theirs[::3]]


def onnx(data: Path, device: str) -> Iterator[Case]:
    if device != "cpu":
        return
    for name, batch in _heads_in(data).items():
        for images, multi_label, score in itertools.product((1, 8), (False, True), (0.25, 0.001)):
            ours = WithTorchnms(score, multi_label)
            theirs = WithTorchvision(score, multi_label)
            classes = "every class" if multi_label else "best class"
            for runtime in RUNTIMES:
                yield Case(
                    f"{runtime}, {images} of {name}, {classes}, score {score}",
                    functools.partial(Scene, batch.boxes[:images], batch.scores[:images]),
                    functools.partial(_prepare, runtime, ours),
                    functools.partial(_check, ours),
                    {"torchvision": functools.partial(_prepare, runtime, theirs)},
                    _same_counts,
                )
