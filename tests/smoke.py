"""One small call down each CUDA path, for compute-sanitizer: `python -m tests.smoke cuda`."""

import sys
from functools import partial
from typing import NamedTuple

import torch

import torchnms
from benchmarks.scenes import Scene, dense_head, hard_scenes, in_format, ordinary

from .cases import assert_same


class Sizes(NamedTuple):
    """Numbers of boxes just past the limits in limits.h."""

    windows: int  # All pairs, in more than one window.
    tree: int
    rounds: int  # Several merges and several rounds.
    batch: int  # The most candidates of one pass over a head.
    tree_cap: int  # A cap that takes a small head to the tree.


SHIPPED = Sizes(windows=1100, tree=4200, rounds=33_000, batch=2048, tree_cap=600)
SMALL = Sizes(windows=150, tree=300, rounds=1100, batch=96, tree_cap=50)


def piles(count, size):
    """Piles of identical boxes, each with lower scores than the one before."""
    places = (torch.arange(count) // size * 20.0)[:, None]
    return Scene(places + torch.tensor([0, 0, 10, 10]), torch.linspace(1, 0.5, count))


def dense_chain(count):
    """Each box suppresses the hundreds after it, which is more than a list in the tree holds."""
    places = torch.arange(count)[:, None] * torch.tensor([1.0, 0, 1, 0])
    return Scene(places + torch.tensor([0, 0, count // 2, 10]), torch.linspace(1, 0.5, count))


def calls(device, sizes):
    def on_scene(function, scene, *arguments, **options):
        scene = scene.to(device)
        return partial(function, scene.boxes, scene.scores, *arguments, **options)

    def nms(scene, **options):
        return on_scene(torchnms.nms, scene, 0.5, **options)

    def multiclass(scene, *arguments, **options):
        return on_scene(torchnms.multiclass_nms, scene, 0.5, *arguments, **options)

    few, medium, large = ordinary(100, 3), ordinary(sizes.windows), ordinary(sizes.tree)
    both = ordinary(2 * sizes.tree)
    two_images = Scene(both.boxes.view(2, -1, 4), both.scores.view(2, -1))
    head = dense_head(2, sizes.batch // 3, 5)
    piled = piles(4 * sizes.batch, sizes.batch // 3)
    boxes = medium.boxes.to(device)
    return [
        nms(few, labels=few.labels.to(device)),
        nms(medium),
        nms(hard_scenes(sizes.windows)["one long chain"]()),
        nms(Scene(in_format(few.boxes, "cxcywhr"), few.scores.double()), fmt="cxcywhr"),
        on_scene(torchnms.nms_groups, medium, 0.8),
        multiclass(head, None, sizes.tree_cap // 2, max_per_class=sizes.tree_cap // 12),
        multiclass(head, 0.01, 30, multi_label=False),
        # All passes together do not reach this cap, so one block goes on alone.
        multiclass(Scene(piled.boxes[None], piled.scores[None, :, None]), None, 30),
        multiclass(head, None, sizes.tree_cap, class_agnostic=True, max_per_class=3),
        nms(large),
        nms(hard_scenes(sizes.tree)["one long chain"]()),
        nms(dense_chain(sizes.tree)),
        nms(ordinary(sizes.rounds)),
        on_scene(torchnms.nms_groups, large, 0.5),
        on_scene(torchnms.nms_padded, two_images, 0.5, sizes.tree // 2),
        on_scene(torchnms.soft_nms, few, "linear"),
        on_scene(torchnms.soft_nms, ordinary(1100), "linear"),
        on_scene(
            torchnms.nms_from_overlaps,
            Scene(torchnms.box_iou(few.boxes, few.boxes), few.scores),
            0.5,
        ),
        partial(torchnms.box_iou, boxes[:70], boxes[:131]),
        partial(torchnms.box_iou, boxes[:70], boxes[70:140], aligned=True),
    ]


def every_path(device, sizes=SHIPPED):
    return [call() for call in calls(device, sizes)]


if __name__ == "__main__":
    assert_same(every_path(sys.argv[1]), every_path("cpu"))
    print("every path agrees with the CPU")
