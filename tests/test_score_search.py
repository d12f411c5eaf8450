"""The CPU's search for the best scores, on heads large enough to make it raise its threshold."""

import numpy as np
import pytest
import torch

from .cases import check, scene

ANCHORS = 1500
LAYOUTS = {
    "contiguous": lambda x: x,
    "after-boxes": lambda x: torch.cat([torch.full_like(x[..., :1], 99), x, x + 1], 2)[
        ..., 1 : x.shape[2] + 1
    ],
    "transposed": lambda x: x.mT.contiguous().mT,
    "every-other-class": lambda x: x.repeat_interleave(2, 2)[..., ::2],
    "every-other-anchor": lambda x: x.repeat_interleave(2, 1).mT.contiguous().mT[:, ::2],
}
# Each makes scores from uniform numbers [1, A, C].
SCORES = {
    "float32": lambda x: x.float(),
    "with-nan": lambda x: x.half().masked_fill(x * 1000 % 1 < 0.3, torch.nan),
    "many-ties": lambda x: (x * 6).to(torch.int8),
    "all-equal": lambda x: (x * 0).bfloat16(),
    "equal-in-float32": lambda x: 0.5 + x * 1e-12,
    "large-integers": lambda x: (x * 500).long() + 2**60,
    "rising": lambda x: x.flatten().sort().values.view(x.shape).float(),
    "classes-far-apart": lambda x: (x + 1).float() * 0.25 ** torch.arange(x.shape[2]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", SCORES)
def test_every_layout_and_option(layout, kind):
    rng = np.random.default_rng([list(LAYOUTS).index(layout), list(SCORES).index(kind)])
    spread = scene(ANCHORS)[0][None]
    piles = spread[:, torch.arange(ANCHORS) % 2]  # Here the cap fills late, or never.
    for classes in (3, 19):
        scores = LAYOUTS[layout](SCORES[kind](torch.tensor(rng.random((1, ANCHORS, classes)))))
        mask = torch.arange(classes) % 3 == 1
        for options in (
            {},
            {"multi_label": False},
            {"multi_label": False, "class_mask": mask},
            {"class_thresholds": scores[0, 7].double()},
            {"max_candidates": 700},
            {"max_per_class": 1, "max_output": 25, "max_candidates": None},
            {"max_per_class": 2, "class_mask": mask, "multi_label": bool(rng.integers(2))},
            {"max_per_class": 1, "class_agnostic": True},
        ):
            # The reference is slow where many boxes are kept, so the larger head has only piles.
            boxes = spread if classes == 3 and rng.random() < 0.2 else piles
            case = {"boxes": boxes, "scores": scores, "max_output": 8, **options}
            check("multiclass_nms", iou_threshold=0.5, score_threshold=None, **case)


@pytest.mark.parametrize("kind", SCORES)
def test_threads_agree_on_where_to_cut(set_threads, kind):
    set_threads(3)
    count = 210_000
    scores = SCORES[kind](torch.tensor(np.random.default_rng(0).random((1, count, 1)))).flatten()
    boxes = scene(40)[0][torch.arange(count) * 40 // count]
    check("nms", boxes=boxes, scores=scores, iou_threshold=0.5, max_output=5)
