"""Other libraries' NMS, on one thread. Each gets its own input format ready-made."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchvision
from torchvision.ops import boxes as vision

from .harness import Prepare
from .runtimes import onnxruntime_session, openvino_request
from .scenes import Scene, in_format

Call = Callable[[], Any]
NO_CAP = 2**31 - 1


def _onnx_model(iou: float, score: float, cap: int) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    constants = {
        "cap": np.array([cap]),
        "iou": np.array([iou], "f4"),
        "score": np.array([score], "f4"),
    }
    graph = helper.make_graph(
        [helper.make_node("NonMaxSuppression", ["boxes", "scores", *constants], ["kept"])],
        "nms",
        [
            helper.make_tensor_value_info("boxes", TensorProto.FLOAT, ["B", "N", 4]),
            helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["B", "C", "N"]),
        ],
        [helper.make_tensor_value_info("kept", TensorProto.INT64, ["K", 3])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    return model.SerializeToString()


@functools.cache
def onnxruntime_nms(iou: float, score: float = -1, cap: int = NO_CAP) -> Callable[..., Any]:
    session = onnxruntime_session(_onnx_model(iou, score, cap))
    return lambda boxes, scores: session.run(None, {"boxes": boxes, "scores": scores})[0]


@functools.cache
def openvino_nms(iou: float, score: float = -1, cap: int = NO_CAP) -> Callable[..., Any]:
    request = openvino_request(_onnx_model(iou, score, cap))
    return lambda boxes, scores: request.infer([boxes, scores], share_inputs=True)[0]


def _runtime(make: Callable[..., Any], iou: float, scene: Scene) -> Call:
    run, boxes, scores = make(iou), scene.boxes.numpy()[None], scene.scores.numpy()[None, None]
    return lambda: run(boxes, scores)[:, 2]


def _opencv(iou: float, scene: Scene) -> Call:
    import cv2

    cv2.setNumThreads(1)
    boxes = in_format(scene.boxes, "xywh").double().numpy()
    return functools.partial(cv2.dnn.NMSBoxes, boxes, scene.scores.numpy(), 0, iou)  # type: ignore[arg-type]


def powerboxes_nms(name: str, iou: float, scene: Scene) -> Call:
    import powerboxes

    boxes = scene.boxes.double() if "rotated" in name else scene.boxes
    return functools.partial(
        getattr(powerboxes, name), boxes.numpy(), scene.scores.double().numpy(), iou, 0
    )


def powerboxes_iou(name: str, boxes: torch.Tensor) -> Call:
    import powerboxes

    return functools.partial(getattr(powerboxes, name), boxes.numpy(), boxes.numpy())


def _lsnms(iou: float, scene: Scene) -> Call:
    import lsnms

    boxes = scene.boxes.double()
    labels = None if scene.labels is None else scene.labels.numpy()
    return functools.partial(
        lsnms.nms,
        (boxes - boxes.min()).numpy(),
        scene.scores.double().numpy(),
        iou,
        class_ids=labels,
    )


def _shifted(prepare: Prepare, scene: Scene) -> Call:
    """Classes moved apart on a grid, which loses less precision than a diagonal."""
    assert scene.labels is not None
    side = int(scene.labels.max() ** 0.5) + 1
    cell = torch.stack([scene.labels % side, scene.labels // side], 1).repeat(1, 2)
    return prepare(
        Scene(scene.boxes + cell * (scene.boxes.max() - scene.boxes.min() + 1), scene.scores)
    )


def _by_class(prepare: Prepare, scene: Scene) -> Call:
    """Classes split beforehand and never merged."""
    assert scene.labels is not None
    parts = [(scene.labels == label).nonzero()[:, 0] for label in scene.labels.unique()]
    calls = [(prepare(Scene(scene.boxes[part], scene.scores[part])), part) for part in parts]
    return lambda: [(call(), part) for call, part in calls]


def nms_peers(scene: Scene, iou: float, device: str) -> dict[str, Prepare]:
    """Leaves out the strategies whose quadratic cost would take minutes."""
    partial = functools.partial
    labelled = scene.labels is not None
    largest = len(scene) if scene.labels is None else int(scene.labels.bincount().max())
    limit = 40_000 if device == "cpu" else 250_000
    peers: dict[str, Prepare] = {}

    def batched(function: Any) -> Prepare:
        return lambda s: partial(function, s.boxes, s.scores, s.labels, iou)

    if labelled and len(scene) <= 1000:  # Here torchvision's own choice is the better one.
        peers["torchvision"] = batched(torchvision.ops.batched_nms)
    if labelled and len(scene) > 1000 and largest <= limit:
        peers["torchvision: by class"] = batched(vision._batched_nms_vanilla)
    if labelled and 1000 < len(scene) <= limit:
        peers["torchvision: shifted"] = batched(vision._batched_nms_coordinate_trick)
    if not labelled and len(scene) <= limit:
        peers["torchvision"] = lambda s: partial(torchvision.ops.nms, s.boxes, s.scores, iou)
    if device == "cuda":
        return peers
    single: dict[str, tuple[Prepare, int]] = {
        "OpenVINO:": (partial(_runtime, openvino_nms, iou), 3 * limit),
        "onnxruntime:": (partial(_runtime, onnxruntime_nms, iou), limit),
        "OpenCV:": (partial(_opencv, iou), limit),
        "powerboxes: plain": (partial(powerboxes_nms, "nms", iou), limit),
        "powerboxes: rtree": (partial(powerboxes_nms, "rtree_nms", iou), 1_000_000),
    }
    for name, (prepare, most) in single.items():
        if len(scene) <= most:
            peers[f"{name} whole"] = partial(_shifted, prepare) if labelled else prepare
        if labelled and largest <= most:
            peers[f"{name} by class"] = partial(_by_class, prepare)
    if len(scene) <= 1_000_000:
        peers["lsnms"] = partial(_lsnms, iou)
    return peers


def _first(prepare: Prepare, cap: int, scene: Scene) -> Call:
    call = prepare(scene)
    return lambda: call()[:cap]


def capped_peers(scene: Scene, iou: float, cap: int, device: str) -> dict[str, Prepare]:
    """Torchvision has no cap, so its users take the first so many of its result."""
    return {
        name: functools.partial(_first, prepare, cap)
        for name, prepare in nms_peers(scene, iou, device).items()
        if name.startswith("torchvision")
    }


def torchvision_proposals(scene: Scene, iou: float, cap: int) -> list[torch.Tensor]:
    """One call an image, as in torchvision's own region proposal network."""
    images = zip(scene.boxes, scene.scores, strict=True)
    return [torchvision.ops.nms(boxes, scores, iou)[:cap] for boxes, scores in images]


def torchvision_loop(scene: Scene, iou: float, score: float, cap: int) -> list[tuple[Any, ...]]:
    """The post-processing that detectors usually have."""
    results = []
    for boxes, scores in zip(scene.boxes, scene.scores, strict=True):
        anchors, labels = (scores > score).nonzero(as_tuple=True)
        boxes, scores = boxes[anchors], scores[anchors, labels]
        keep = torchvision.ops.batched_nms(boxes, scores, labels, iou)[:cap]
        results.append((boxes[keep], scores[keep], labels[keep]))
    return results


def head_peers(iou: float, score: float, cap: int, device: str) -> dict[str, Prepare]:
    """The runtimes get scores as [B, C, A], cap each class, and neither merge nor gather."""

    def runtime(make: Callable[..., Any]) -> Prepare:
        return lambda s: functools.partial(
            make(iou, score, cap), s.boxes.contiguous().numpy(), s.scores.mT.contiguous().numpy()
        )

    loop: dict[str, Prepare] = {
        "torchvision": lambda s: lambda: torchvision_loop(s, iou, score, cap)
    }
    if device == "cuda":
        return loop
    return {**loop, "onnxruntime": runtime(onnxruntime_nms), "OpenVINO": runtime(openvino_nms)}
