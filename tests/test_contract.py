"""Each documented rule, on an input small enough to work out by hand."""

import math

import numpy as np
import pytest
import torch

import torchnms

from .cases import assert_same, check, scene

NAN, INF = math.nan, math.inf
UNIT = [0, 0, 10, 10]
APART = [[20 * k, 0, 20 * k + 10, 10] for k in range(6)]
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES += [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture
def tensor(device):
    return lambda values, dtype=torch.float32: torch.as_tensor(values, dtype=dtype, device=device)


@pytest.fixture
def kept(tensor):
    def run(boxes, scores=None, threshold=0.5, **options):
        scores = range(len(boxes), 0, -1) if scores is None else scores
        boxes, scores = (x if torch.is_tensor(x) else tensor(list(x)) for x in (boxes, scores))
        return torchnms.nms(boxes, scores, threshold, **options).tolist()

    return run


def test_a_suppressed_box_suppresses_nothing(kept):
    assert kept([UNIT, [3, 0, 13, 10], [6, 0, 16, 10]]) == [0, 2]


def test_equal_scores_go_by_index_and_zeros_are_equal(kept):
    assert kept(APART, [-0.0, 0.0, 1, -0.0, 1, -1]) == [2, 4, 0, 1, 3, 5]


def test_scores_rank_in_their_own_precision(kept, tensor):
    assert kept([UNIT] * 2, tensor([1, 1 + 1e-15], torch.float64)) == [1]
    assert kept([UNIT] * 2, tensor([2**62, 2**62 + 1], torch.int64)) == [1]
    assert kept([UNIT] * 2, tensor([2**30, 2**30 + 1], torch.int32)) == [1]


def test_candidates_are_strictly_above_the_threshold_and_never_nan(kept, tensor):
    scores = [0.1, NAN, -INF, INF, 0.5, -NAN]
    assert kept(APART, scores) == [3, 4, 0, 2]
    assert kept(APART, scores, score_threshold=-INF) == [3, 4, 0]
    assert kept(APART, scores, score_threshold=0.1) == [3, 4]  # float32(0.1) is above 0.1.
    assert kept(APART, tensor(scores).double(), score_threshold=0.1) == [3, 4, 0]
    assert kept(APART, scores, score_threshold=INF) == []
    assert kept([UNIT], tensor([0.3], torch.float16), score_threshold=0.3) == [0]


def test_iou_equal_to_the_threshold_keeps_both(kept, tensor):
    for k in range(1, 100):
        for dtype, real in ((torch.float32, np.float32), (torch.float64, np.float64)):
            boxes = tensor([[0, 0, 100, 1], [0, 0, k, 1]], dtype)
            assert kept(boxes, threshold=k / 100) == [0, 1]
            assert kept(boxes, threshold=float(np.nextafter(real(k / 100), real(0)))) == [0]


def test_thresholds_0_and_1(kept):
    assert kept([UNIT, [10, 0, 20, 10], [9.99, 9.99, 20, 20]], threshold=0.0) == [0, 1]
    assert kept([UNIT, UNIT], threshold=1.0) == [0, 1]


@pytest.mark.parametrize("scale", [1.0, 1e-20, 2e-23, 3e15, 1.3e17])
def test_close_calls_across_blocks(device, scale):
    """Pairs at and within an ulp of the threshold, down to denormal areas and up to overflow."""
    left = torch.arange(40.0)[:, None] * torch.tensor([0, 128, 0, 128])
    wide, narrow = left + torch.tensor([0, 0, 120, 120]), left + torch.tensor([0, 0, 60, 120])
    narrow[:, 2] += (torch.arange(40) % 5 - 2) * 2.0**-18
    boxes, scores = torch.cat([wide, narrow]) * scale, -torch.arange(80.0)
    for k in range(-2, 3):
        check("nms", device, boxes=boxes, scores=scores, iou_threshold=0.5 + k * 2.0**-24)


def test_an_iou_that_underflows_does_not_exceed_0(kept):
    assert kept([[0, 0, 1e15, 1e15]] * 16 + [[0, 0, 1e-9, 1e-9]], threshold=0.0) == [0, 16]


def test_labels_compare_as_integers(kept, tensor):
    labels = tensor([2**63 - 1, 2**63 - 2, -(2**63), 0, 2**32, 2**63 - 1], torch.int64)
    assert kept([UNIT] * 6, labels=labels) == [0, 1, 2, 3, 4]


def test_batched_nms_takes_whole_floats(tensor):
    det = tensor([[*UNIT, 0.9, 0], [*UNIT, 0.8, 1], [*UNIT, 0.7, 1]])
    assert torchnms.batched_nms(det[:, :4], det[:, 4], det[:, 5], 0.5).tolist() == [0, 1]


def test_labels_may_be_bools_and_the_two_float_zeros_are_one_label(kept, tensor):
    assert kept([UNIT] * 3, labels=tensor([True, False, True], torch.bool)) == [0, 1]
    assert kept([UNIT] * 4, labels=tensor([0.0, -0.0, -1.0, 2.0**40])) == [0, 2, 3]


def test_an_empty_list_is_no_boxes(tensor):
    nothing, one = tensor([]), tensor([UNIT])
    assert torchnms.nms(nothing, nothing, 0.5, nothing, fmt="xyzxyz").shape == (0,)
    assert torchnms.batched_nms(nothing, nothing, nothing, 0.5).shape == (0,)
    assert torchnms.nms_groups(nothing, nothing, 0.5).shape == (0,)
    assert torchnms.nms_from_overlaps(nothing, nothing, 0.5).shape == (0,)
    assert [x.shape for x in torchnms.soft_nms(nothing, nothing)] == [(0,), (0,)]
    assert [x.tolist() for x in torchnms.nms_padded(nothing, nothing, 0.5, 2)] == [[-1, -1], 0]
    assert torchnms.box_iou(nothing, one).shape == (0, 1)
    assert torchnms.box_iou(one[None], nothing).shape == (1, 1, 0)
    assert torchnms.box_iou(nothing, nothing, aligned=True).shape == (0,)


def test_empty_and_inverted_boxes_overlap_nothing(kept, tensor):
    boxes = [UNIT, [5, 5, 5, 9], [5, 5, 5, 9], [10, 10, 0, 0], [10, 10, 0, 0]]
    assert kept(boxes, threshold=0.0) == [0, 1, 2, 3, 4]
    assert not torchnms.box_iou(tensor(boxes[1:]), tensor(boxes)).any()
    assert kept([[-10, -10, -1, -1], [-10, -9, -1, -1]]) == [0]


@pytest.mark.parametrize(
    "bad", [[NAN, 0, 10, 10], [0, 0, INF, 10], [0, 0, -INF, 10], [0, 0, 1e30, 1e30]]
)
def test_non_finite_boxes_are_kept_and_affect_nothing(kept, tensor, bad):
    for metric in ("iou", "ios", "diou"):
        assert kept([bad, UNIT, bad, UNIT], threshold=0.0, metric=metric) == [0, 1, 2]
    for metric in ("iou", "ios", "diou", "giou", "ciou", "iof"):
        overlaps = torchnms.box_iou(*[tensor([bad, UNIT])] * 2, metric=metric)
        assert_same(overlaps, tensor([[NAN, NAN], [NAN, 1]]))


def test_offset_counts_pixels_inclusively(kept, tensor):
    assert torchnms.box_iou(
        tensor([[0, 0, 9, 9]]), tensor([[9, 0, 18, 9]]), offset=1.0
    ) == np.float32(10 / 190)
    assert kept([[3, 3, 3, 3]] * 2, offset=1.0) == [0]


def test_max_output(kept):
    assert [kept(APART[:3], max_output=cap) for cap in (0, 2, 2**62)] == [[], [0, 1], [0, 1, 2]]


DIOU, TURN = 1 / 16 - 8.5 / 52, (2 * (math.atan(2) - math.atan(1)) / math.pi) ** 2


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        ("iou", 1 / 16),
        ("ios", 1 / 8),
        ("iof", 1 / 9),
        ("giou", 1 / 16 - 8 / 24),
        ("diou", DIOU),
        ("ciou", DIOU - TURN**2 / (15 / 16 + TURN)),
    ],
)
def test_metrics(tensor, metric, value):
    """A 4 x 2 box and a 3 x 3 one, which meet in 1 x 1."""
    a, b = tensor([[0, 0, 4, 2]], torch.float64), tensor([[3, 1, 6, 4]], torch.float64)
    assert torchnms.box_iou(b, a, metric=metric).item() == pytest.approx(value, abs=1e-15)


@pytest.mark.parametrize("metric", ["iou", "ios", "diou", "giou", "ciou", "iof"])
def test_metrics_are_finite_up_to_1e18(tensor, metric):
    boxes = tensor([[-1e18, -1e18, 1e18, 1e18], [1e18] * 4, [0] * 4, [-1e18, 0, 0, 1e-30]])
    assert torchnms.box_iou(boxes, boxes, metric=metric).isfinite().all()


def test_formats_name_the_same_boxes(tensor):
    for fmt, boxes in {
        "xyxy": [[0, 0, 4, 2], [3, 1, 6, 4]],
        "xywh": [[0, 0, 4, 2], [3, 1, 3, 3]],
        "cxcywh": [[2, 1, 4, 2], [4.5, 2.5, 3, 3]],
        "cxcywhr": [[2, 1, 2, 4, 90], [4.5, 2.5, 3, 3, -180]],
        "xyzxyz": [[0, 0, -1e12, 4, 2, 1e12], [3, 1, -1e12, 6, 4, 1e12]],
    }.items():
        assert torchnms.box_iou(*[tensor(boxes)] * 2, fmt)[0, 1].item() == pytest.approx(1 / 16)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(kept, device, dtype):
    def typed(values):
        return torch.tensor(values).to(dtype).to(device)

    boxes = [UNIT, [1, 0, 11, 10], [0, 0, 120, 120]]
    assert kept(typed(boxes), [1, 2, 3]) == kept(boxes, typed([1, 2, 3])) == [2, 1]
    assert kept(boxes, typed([1, 2, 3]), score_threshold=2.5) == [2]
    overlaps = torchnms.box_iou(typed(boxes), typed(boxes))
    assert overlaps.dtype == (dtype if dtype == torch.float64 else torch.float32)
    assert kept(boxes, labels=typed([0, 1, 1])) == [0, 1, 2]
    assert kept(boxes, labels=typed([1, 1, 0])) == [0, 2]


def test_inputs_may_require_grad_and_are_never_written(device):
    boxes, scores, _ = (x.to(device) for x in scene(50))
    inputs = boxes.clone().requires_grad_(), scores.clone().requires_grad_()
    expected = torchnms.box_iou(boxes, boxes)
    with torch.autocast(device):
        assert torch.equal(torchnms.box_iou(inputs[0], inputs[0]), expected)
        results = [
            torchnms.box_iou(inputs[0], inputs[0]),
            *torchnms.soft_nms(*inputs),
            *torchnms.multiclass_nms(inputs[0][None], inputs[1][None, :, None], 0.5, 0.1, 5),
        ]
    assert not any(result.requires_grad for result in results)
    assert_same(inputs, (boxes, scores))


def test_fixed_shapes_are_padded(tensor):
    boxes, scores = tensor([[UNIT, UNIT, APART[1]]] * 2), tensor([[1, 3, 2], [NAN] * 3])
    indices, counts = torchnms.nms_padded(boxes, scores, 0.5, 4)
    assert (indices.tolist(), counts.tolist()) == ([[1, 2, -1, -1], [-1] * 4], [2, 0])
    found = torchnms.multiclass_nms(boxes.half(), scores[..., None].double(), 0.5, 2.0, 2)
    assert_same(found.boxes, tensor([[UNIT, [0] * 4], [[0] * 4] * 2], torch.float16))
    assert_same(found.scores, tensor([[3, 0], [0, 0]], torch.float64))
    assert (found.labels.tolist(), found.indices.tolist()) == (
        [[0, -1], [-1, -1]],
        [[1, -1], [-1, -1]],
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0, 0), (0, 1), (1, 0), (2, 1), (3, 1)]),
        ({"class_agnostic": True}, [(0, 0), (1, 0), (3, 1)]),
        ({"multi_label": False}, [(0, 0), (1, 0), (2, 1), (3, 1)]),
        ({"multi_label": False, "class_mask": [False, True]}, [(2, 1), (3, 1)]),
        ({"class_thresholds": [0.8, 0.65]}, [(0, 0), (0, 1), (2, 1)]),
        ({"class_thresholds": [NAN, -1.0]}, [(0, 1), (2, 1), (3, 1)]),
        ({"multi_label": False, "class_thresholds": [1.0, 0.0]}, [(2, 1), (3, 1)]),
        ({"class_thresholds": [0.85, 0.0], "max_candidates": 3}, [(0, 0), (0, 1), (2, 1)]),
        ({"max_candidates": 2}, [(0, 0), (0, 1)]),
        ({"class_agnostic": True, "max_per_class": 1}, [(0, 0), (3, 1)]),  # (1, 0) hides (2, 1).
    ],
)
def test_class_options(tensor, options, expected):
    boxes = tensor([[APART[0], APART[1], APART[1], APART[2]]])
    scores = tensor([[[0.9, 0.9], [0.8, 0], [NAN, 0.7], [0, 0.6]]])
    if "class_mask" in options:
        options = {**options, "class_mask": tensor(options["class_mask"], torch.bool)}
    if "class_thresholds" in options:
        options = {**options, "class_thresholds": tensor(options["class_thresholds"])}
    found = torchnms.multiclass_nms(boxes, scores, 0.5, 0.1, 9, **options)
    assert_same(torchnms.multiclass_nms(boxes[:, :, None], scores, 0.5, 0.1, 9, **options), found)
    pairs = list(zip(found.indices[0].tolist(), found.labels[0].tolist(), strict=True))
    assert pairs[: found.counts[0]] == expected


def test_soft_nms_decays(tensor):
    boxes, scores = tensor([UNIT, [0, 0, 10, 5], APART[1], [NAN] * 4]), tensor([0.9, 0.8, 0.5, 0.1])
    picks, decayed = torchnms.soft_nms(boxes, scores)
    assert picks.tolist() == [0, 2, 1, 3]
    assert decayed.tolist() == pytest.approx([0.9, 0.5, 0.8 * math.exp(-0.5), 0.1])
    picks, decayed = torchnms.soft_nms(boxes, scores, "linear", score_threshold=0.2)
    assert decayed.tolist() == pytest.approx([0.9, 0.5, 0.4])
    assert torchnms.soft_nms(boxes, scores, "linear", iou_threshold=0.5)[0].tolist() == [0, 1, 2, 3]


def test_groups_name_the_best_suppressor(tensor):
    boxes = tensor([UNIT, [8, 0, 18, 10], [5, 0, 15, 10], UNIT])
    assert torchnms.nms_groups(boxes, tensor([0.9, 0.8, 0.7, NAN]), 0.2).tolist() == [0, 1, 0, -1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bool])
def test_overlaps_are_read_from_the_kept_row(tensor, dtype):
    overlaps = tensor([[1, 1, 0], [0, 1, 1], [1, 0, 1]], dtype)
    assert torchnms.nms_from_overlaps(overlaps, tensor([3, 2, 1]), 0.5).tolist() == [0, 2]
