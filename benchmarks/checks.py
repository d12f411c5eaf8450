"""Is a timed result right? Ours must be exactly; peers break ties and round in their own ways."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import torchnms

from .scenes import Scene


class WrongResult(Exception):
    pass


def require(condition: Any, what: str) -> None:
    if not condition:
        raise WrongResult(what)


def check_greedy(
    scene: Scene, keep: Tensor, iou_threshold: float, max_output: int | None = None, **geometry: Any
) -> None:
    """The definition itself: a box is kept if and only if no better kept box suppresses it.

    Tests every box, or on large scenes as many as make 50 million pairs.
    """
    order = scene.scores.argsort(descending=True, stable=True)
    rank = order.argsort()
    require((rank[keep].diff() > 0).all(), "kept boxes are out of order")
    require(max_output is None or len(keep) <= max_output, "more boxes than the cap")
    decided = order[: rank[keep[-1]] + 1] if len(keep) == max_output else order
    sample = decided[:: max(1, len(decided) * len(keep) // 50_000_000)]
    hits = torchnms.box_iou(scene.boxes[sample], scene.boxes[keep], **geometry) > iou_threshold
    hits &= rank[keep] < rank[sample, None]
    if scene.labels is not None:
        hits &= scene.labels[keep] == scene.labels[sample, None]
    require(torch.equal(~hits.any(1), torch.isin(sample, keep)), "not the greedy result")


def as_array(values: Any) -> np.ndarray:
    return values.cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)


def same_boxes(ours: Any, theirs: Any) -> bool:
    """`theirs` is indices, or a list of (indices into a part, that part's own indices)."""
    if isinstance(theirs, list):
        theirs = np.concatenate(
            [as_array(part)[as_array(keep).astype(int)] for keep, part in theirs]
        )
    ours = as_array(ours)
    return len(np.setxor1d(ours, as_array(theirs).astype(int))) <= 0.01 * len(ours)


def same_values(ours: Tensor, theirs: Any) -> bool:
    return bool(np.allclose(as_array(ours[:2000]), as_array(theirs[:2000]), atol=1e-3))
