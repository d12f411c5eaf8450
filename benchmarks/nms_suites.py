"""Cases for `nms` itself."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import torchnms

from .checks import check_greedy
from .harness import Case, Prepare
from .peers import nms_peers
from .scenes import Scene, hard_scenes, in_format, ordinary, recordings

CORES = len(os.sched_getaffinity(0))


def calling(function: Any, iou: float = 0.5, **options: Any) -> Prepare:
    return lambda s: partial(function, s.boxes, s.scores, iou, s.labels, **options)


def threaded(prepare: Prepare) -> Prepare:
    """The same call on all cores, in a case of one thread."""

    def prepared(scene: Scene) -> Any:
        call = prepare(scene)

        def run() -> None:
            torch.set_num_threads(CORES)
            call()
            torch.set_num_threads(1)

        return run

    return prepared


def nms_case(name: str, scene: Scene, iou: float = 0.5, **options: Any) -> Case:
    return Case(
        name,
        lambda: scene,
        calling(torchnms.nms, iou, **options),
        lambda s, keep: check_greedy(s, keep, iou, **options),
    )


def converted(case: Case, convert: Any) -> Case:
    """Runs our side on convert(scene), which is not timed."""
    return replace(
        case,
        ours=lambda s: case.ours(convert(s)),
        check=lambda s, result: case.check(convert(s), result),
    )


def as_format(fmt: str, scene: Scene) -> Scene:
    return replace(scene, boxes=in_format(scene.boxes, fmt))


def recorded(data: Path, device: str) -> Iterator[Case]:
    for name, scene in recordings(data).items():
        for iou in (0.3, 0.5, 0.7):
            case = nms_case(f"{name}, IoU {iou}", scene, iou)
            yield replace(case, peers=nms_peers(scene, iou, device))


def interfaces(data: Path, device: str) -> Iterator[Case]:
    scripted, raw = torch.jit.script(torchnms.nms), calling(torch.ops.boxnms.nms)

    def one_box(s: Scene) -> Any:
        return raw(Scene(s.boxes[:1], s.scores[:1], None if s.labels is None else s.labels[:1]))

    for name, scene in list(recordings(data).items())[:4]:
        others = {"operator": raw, "TorchScript": calling(scripted), "operator, one box": one_box}
        yield replace(nms_case(name, scene), yardsticks=others)


def scaling(data: Path, device: str) -> Iterator[Case]:
    for count in (10**k for k in range(1, 8)):
        scene = ordinary(count)
        yield replace(nms_case(f"{count:,}", scene), peers=nms_peers(scene, 0.5, device))


def shapes(data: Path, device: str) -> Iterator[Case]:
    for name, make in hard_scenes(200_000).items():
        others = {f"IoU {iou}": calling(torchnms.nms, iou) for iou in (0.0, 0.4, 0.7, 0.95)}
        others["ios"] = calling(torchnms.nms, metric="ios")
        yield replace(nms_case(name, make()), yardsticks=others)


def options(data: Path, device: str) -> Iterator[Case]:
    def typed(dtype: torch.dtype, s: Scene) -> Scene:
        scores = s.scores * (1 if dtype.is_floating_point else 1e6)
        return Scene(s.boxes.to(dtype), scores.to(dtype))

    def strided(s: Scene) -> Scene:
        rows = torch.cat([s.boxes, s.scores[:, None]], 1)
        return Scene(rows[:, :4], rows[:, 4])

    scene = ordinary(20_000)
    yield nms_case("float32, xyxy, iou", scene)
    for classes in (80, 1203):
        yield nms_case(f"{classes} classes", ordinary(len(scene), classes))
    yield nms_case("max_output=300", scene, max_output=300)
    for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.int32):
        yield converted(nms_case(str(dtype).removeprefix("torch."), scene), partial(typed, dtype))
    yield converted(nms_case("columns of one [N, 5] tensor", scene), strided)
    for fmt in ("xywh", "cxcywh", "xyzxyz", "cxcywhr"):
        yield converted(nms_case(fmt, scene, fmt=fmt), partial(as_format, fmt))
    for metric in ("ios", "diou"):
        yield nms_case(metric, scene, metric=metric)
    yield nms_case("offset=1", scene, offset=1.0)
