"""Cases for dense heads, matrices and the variants of NMS."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor

import torchnms

from . import peers
from .checks import check_greedy, require, same_boxes, same_values
from .harness import Case, Prepare
from .nms_suites import CORES, as_format, calling, converted, nms_case, threaded
from .scenes import Scene, dense_head, in_format, ordinary, recordings

KEPT = 300


def _heads_in(data: Path) -> dict[str, Scene]:
    return recordings(data, dense=True) or {"generated head": dense_head()}


def _head_case(name: str, scene: Scene, score: float, iou: float = 0.5) -> Case:
    def check(s: Scene, found: torchnms.Detections) -> None:
        for image, count in enumerate(found.counts.tolist()):
            anchors, labels = (s.scores[image] > score).nonzero(as_tuple=True)
            flat = Scene(s.boxes[image, anchors], s.scores[image, anchors, labels], labels)
            classes = s.scores.shape[2]
            kept = (found.indices * classes + found.labels)[image, :count]
            check_greedy(flat, torch.searchsorted(anchors * classes + labels, kept), iou, KEPT)

    def agrees(ours: torchnms.Detections, theirs: Any) -> bool:
        if isinstance(theirs, list):
            return ours.counts.tolist() == [len(boxes) for boxes, _, _ in theirs]
        counts = torch.tensor(theirs[:, 0]).bincount(minlength=len(ours.counts))
        return torch.equal(ours.counts, counts.clamp(max=KEPT))

    def ours(s: Scene) -> Any:
        return partial(torchnms.multiclass_nms, s.boxes, s.scores, iou, score, KEPT)

    return Case(name, lambda: scene, ours, check, agrees=agrees)


class GraphReplay:
    """A call captured in a CUDA graph. The replayed result is checked against the call's own."""

    def __init__(self, prepare: Prepare, scene: Scene) -> None:
        # A graph keeps only addresses. The call owns its inputs, which `prepare` may have made just
        # for it, so the call must live as long as the graph. So must the outputs.
        self.call = prepare(scene)
        expected = self.call()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.outputs = self.call()
        for output in self.outputs:
            output.fill_(-7)  # No result is all -7, so a replay that writes nothing is caught.
        self.graph.replay()
        same = all(map(torch.equal, self.outputs, expected))
        require(same, "the replayed graph gives another result than the call")

    def __call__(self) -> None:
        self.graph.replay()


def heads(data: Path, device: str) -> Iterator[Case]:
    def transposed(s: Scene) -> Scene:
        head = torch.cat([s.boxes, s.scores], 2).mT.contiguous().mT
        return Scene(head[..., :4], head[..., 4:])

    def finished(case: Case, score: float | None) -> Case:
        others: dict[str, Prepare] = {"one read": lambda s: s.scores.sum}
        if device == "cuda":
            others["graph replay"] = partial(GraphReplay, case.ours)
        rivals = {} if score is None else peers.head_peers(0.5, score, KEPT, device)
        return replace(case, peers=rivals, yardsticks=others)

    for name, scene in _heads_in(data).items():
        first = Scene(scene.boxes[:1], scene.scores[:1])
        for score in (0.25, 0.001):
            yield finished(_head_case(f"{name}, score {score}", scene, score), score)
            yield finished(
                converted(_head_case(f"transposed, score {score}", scene, score), transposed), score
            )
            yield finished(_head_case(f"batch 1, score {score}", first, score), score)
        halved = converted(
            _head_case("float16, score 0.25", scene, 0.25),
            lambda s: Scene(s.boxes, s.scores.half()),
        )
        yield finished(halved, None)
        yield finished(_head_case("all pass, cap reached", scene, -1), None)
        # Three boxes, repeated: a class keeps at most three.
        few = Scene(scene.boxes[:, torch.arange(scene.boxes.shape[1]) % 3 * 100], scene.scores)
        yield finished(_head_case("all pass, cap never reached", few, -1), None)


def _plain_iou(a: Tensor, b: Tensor) -> Tensor:
    sides = (a[:, None, 2:].minimum(b[:, 2:]) - a[:, None, :2].maximum(b[:, :2])).clamp(min=0)
    inter = sides[..., 0] * sides[..., 1]
    first, second = ((x[:, 2] - x[:, 0]) * (x[:, 3] - x[:, 1]) for x in (a, b))
    return inter / (first[:, None] + second - inter)


def _pairwise(function: Any, fmt: str = "xyxy") -> Prepare:
    return lambda s: partial(function, *[in_format(s.boxes, fmt)] * 2)


def _matrix_case(name: str, scene: Scene, fmt: str = "xyxy", metric: str = "iou") -> Case:
    def check(s: Scene, matrix: Tensor) -> None:
        require(
            same_values(matrix.diagonal(), torch.ones(len(s))), "a box must overlap itself by 1"
        )
        if (fmt, metric) == ("xyxy", "iou"):
            require(
                torch.equal(matrix[:500].cpu(), _plain_iou(s.boxes[:500].cpu(), s.boxes.cpu())),
                "wrong IoU",
            )

    ours = _pairwise(partial(torchnms.box_iou, fmt=fmt, metric=metric), fmt)
    return Case(name, lambda: scene, ours, check, agrees=same_values)


def _distances_agree(ours: Tensor, theirs: Any) -> bool:
    """powerboxes returns 1 - IoU."""
    return same_values(ours, theirs if isinstance(theirs, Tensor) else 1 - theirs)


def matrices(data: Path, device: str) -> Iterator[Case]:
    rivals = {"torchvision": _pairwise(torchvision.ops.box_iou)}
    if device == "cpu":
        rivals["powerboxes"] = lambda s: peers.powerboxes_iou("iou_distance", s.boxes)
        rivals["torch.compile"] = _pairwise(torch.compile(_plain_iou, dynamic=False))
    floors: dict[str, Prepare] = {
        "fill": lambda s: partial(torch.ones, len(s), len(s), device=device),
        "copy": lambda s: torch.ones(len(s), len(s), device=device).clone,
    }
    for count in (100, 1000, 4000 if device == "cpu" else 16384):
        case = _matrix_case(f"{count} x {count}", ordinary(count))
        yield replace(case, peers=rivals, yardsticks=floors, agrees=_distances_agree)
    for metric, function in (("giou", "generalized"), ("diou", "distance"), ("ciou", "complete")):
        case = _matrix_case(f"{metric}, 1000 x 1000", ordinary(1000), metric=metric)
        yield replace(
            case, peers={"torchvision": _pairwise(getattr(torchvision.ops, f"{function}_box_iou"))}
        )


def _crowds(data: Path) -> dict[str, Scene]:
    return {name: scene for name, scene in recordings(data).items() if scene.labels is None}


def rotated(data: Path, device: str) -> Iterator[Case]:
    def clockwise(s: Scene) -> Scene:  # powerboxes turns the other way.
        return replace(s, boxes=in_format(s.boxes, "cxcywhr") * torch.tensor([1, 1, 1, 1, -1]))

    def powerboxes_nms(name: str, s: Scene) -> Any:
        return peers.powerboxes_nms(name, 0.5, clockwise(s))

    def powerboxes_iou(s: Scene) -> Any:
        return peers.powerboxes_iou("rotated_iou_distance", clockwise(s).boxes.double())

    for name, scene in _crowds(data).items():
        nms = converted(
            nms_case(f"nms, {name}", scene, fmt="cxcywhr"), partial(as_format, "cxcywhr")
        )
        step = -(-len(scene) // 2000)
        part = Scene(scene.boxes[::step], scene.scores[::step])
        iou = replace(
            _matrix_case(f"box_iou, {len(part)} of {name}", part, "cxcywhr"),
            agrees=_distances_agree,
        )
        if device == "cpu":
            nms.peers = {
                f"powerboxes: {f}": partial(powerboxes_nms, f)
                for f in ("rotated_nms", "rtree_rotated_nms")
            }
            iou.peers = {
                "torchvision": _pairwise(
                    partial(torchvision.ops.box_iou, fmt="cxcywhr"), "cxcywhr"
                ),
                "powerboxes": powerboxes_iou,
            }
        yield from (nms, iou)


def soft(data: Path, device: str) -> Iterator[Case]:
    def check(s: Scene, result: tuple[Tensor, Tensor]) -> None:
        picks, scores = result
        last = picks[-200:]
        iou = torchnms.box_iou(s.boxes[last], s.boxes[picks]).tril(len(picks) - len(last) - 1)
        expected = s.scores[last] * (-iou.square().sum(1) / 0.5).exp()
        require(torch.allclose(scores[-200:], expected, rtol=1e-3), "wrong decayed scores")
        require((scores.diff() <= 0).all(), "picks are out of order")

    def opencv(s: Scene) -> Any:
        import cv2

        boxes = in_format(s.boxes, "xywh").round().int().numpy()
        return partial(cv2.dnn.softNMSBoxes, boxes, s.scores.numpy(), 0.001, 0.3)  # type: ignore[arg-type]

    for name, scene in _crowds(data).items():
        yield Case(
            name,
            partial(replace, scene, boxes=scene.boxes.round()),  # OpenCV takes whole pixels only.
            lambda s: partial(torchnms.soft_nms, s.boxes, s.scores),
            check,
            {"OpenCV": opencv} if device == "cpu" else {},
            lambda ours, theirs: same_boxes(ours[0], theirs[1]),
        )


def variants(data: Path, device: str) -> Iterator[Case]:
    def padded(s: Scene) -> Any:
        return partial(torchnms.nms_padded, s.boxes, s.scores, 0.5, len(s))

    def from_overlaps(s: Scene) -> Any:
        return partial(
            torchnms.nms_from_overlaps, torchnms.box_iou(s.boxes, s.boxes), s.scores, 0.5
        )

    for name, scene in _crowds(data).items():
        others = {
            "nms_groups": calling(torchnms.nms_groups),
            "3D": lambda s: calling(torchnms.nms, fmt="xyzxyz")(as_format("xyzxyz", s)),
            "nms_padded": padded,
        }
        if len(scene) < 8000:
            others["nms_from_overlaps"] = from_overlaps
        yield replace(nms_case(name, scene), yardsticks=others)


def threads(data: Path, device: str) -> Iterator[Case]:
    if device != "cpu":
        return
    cases = [
        nms_case(
            f"nms, {count:,} boxes, {classes} class{'es' * (classes > 1)}", ordinary(count, classes)
        )
        for count in (200, 5000, 100_000, 1_000_000)
        for classes in (1, 80)
    ]
    cases += [
        _head_case(f"multiclass_nms, {name}", head, 0.001) for name, head in _heads_in(data).items()
    ]
    cases += [_matrix_case(f"box_iou, {n} x {n}", ordinary(n)) for n in (2000, 4000)]
    for case in cases:
        yield replace(case, yardsticks={f"{CORES} threads": threaded(case.ours)})
