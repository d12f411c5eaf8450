"""Exported graphs give eager mode's results: by either exporter, in every runtime."""

import numpy as np
import onnx
import pytest
import torch

import torchnms
from benchmarks import onnx_suite

from .cases import ODD
from .models import Batched, Flat, inputs
from .onnx_tools import (
    Calling,
    check_model,
    either_exporter,
    every_route,
    export,
    feed,
    runtimes,
    with_scrambled_ties,
)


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
    labels = np.array([-(2**31), 2**30, 2**30 + 1])[labels]
    return torch.tensor(boxes), torch.tensor(scores), torch.tensor(labels)


def examples_for(model):
    """An ordinary example first, then odd ones of its size, then other sizes."""
    boxes, scores, labels = ordinary = inputs(model, 150, 2)
    first_is_blank = scores.clone()
    first_is_blank[0] = torch.nan
    return [
        ordinary,
        *(spoiled(ordinary, seed) for seed in range(5)),
        (boxes, scores * torch.nan, labels),
        (boxes, first_is_blank, labels),
        (boxes, scores * 0 - torch.inf, labels),
        (boxes * 0, scores, labels),
        *(inputs(model, count, images) for count, images in ((333, 3), (1, 1), (0, 2))),
        ordinary,  # A runtime must recover from having had no boxes.
    ]


@every_route
def test_one_image(route):
    boxes, scores, labels = inputs(Flat, 150)
    wide_labels = (boxes, scores, (labels - 1) * 2**40)
    route.check(Flat(), examples_for(Flat), [wide_labels])


@every_route
def test_batches(route):
    no_images = tuple(x[:0] for x in inputs(Batched, 5))
    route.check(Batched(), [*examples_for(Batched), no_images], leading_axes=2)


@every_route
@pytest.mark.parametrize(
    "options",
    [
        {"class_agnostic": True, "max_per_class": 4, "fmt": "cxcywh"},
        {
            "multi_label": False,
            "max_candidates": 30,
            "class_mask": torch.tensor([True, False, True]),
        },
        {
            "max_per_class": 5,
            "max_candidates": 440,
            "score_threshold": None,
            "fmt": "xywh",
            "iou_threshold": 0.0,
        },
    ],
    ids=lambda options: next(iter(options)),
)
def test_class_options(options, route):
    options = {"iou_threshold": 0.5, "score_threshold": 0.3, "max_output": 20, **options}

    def detect(boxes, scores, _):
        return torchnms.multiclass_nms(boxes, scores, **options)

    route.check(detect, examples_for(Batched), leading_axes=2)


@every_route
def test_boxes_for_each_class_in_half_precision(route):
    examples = [
        (torch.stack([boxes, boxes + 3, boxes * 2], 2).half(), scores.half())
        for boxes, scores, _ in examples_for(Batched)
    ]
    route.check(lambda b, s: torchnms.multiclass_nms(b, s, 0.5, 0.3, 20), examples, leading_axes=2)


@every_route
def test_an_overlap_equal_to_the_threshold_keeps_both(route):
    boxes = torch.tensor([[0.0, 0, 12, 4], [0, 0, 6, 4], [12, 0, 20, 4], [50, 50, 60, 60]])
    scores = torch.tensor([0.9, 0.8, 0.7, 0.6])
    just_above = boxes.clone()
    just_above[1, 2] = torch.nextafter(boxes[1, 2], torch.tensor(7.0))

    def at_half_and_zero(boxes, scores):
        return torchnms.nms(boxes, scores, 0.5), torchnms.nms(boxes, scores, 0.0)

    assert [keep.tolist() for keep in at_half_and_zero(boxes, scores)] == [[0, 1, 2, 3], [0, 2, 3]]
    assert torchnms.box_iou(just_above, just_above)[0, 1] == np.nextafter(np.float32(0.5), 1)
    route.check(at_half_and_zero, [(boxes, scores), (just_above, scores)])


@every_route
def test_float64_scores_keep_their_precision(route):
    examples = [(b, s.double() + 0.125, c) for b, s, c in [inputs(Flat, 150), inputs(Flat, 9)]]
    close_together = [(b, 0.1 + (s.double() - 0.5) * 1e-12, c) for b, s, c in examples_for(Flat)]
    route.check(lambda b, s, c: torchnms.nms(b, s, 0.5, c, 0.1), examples, close_together)


@every_route
def test_integer_scores_keep_their_precision(route):
    """Float32 cannot tell these scores from each other, or from the threshold."""
    examples = [
        (boxes, (scores * 9).int() + base)
        for boxes, scores, _ in (inputs(Batched, 60), inputs(Batched, 7, 3))
        for base in (2**30 - 4, -(2**30) - 7)
    ]

    def detect(boxes, scores):
        return torchnms.multiclass_nms(
            boxes, scores, 0.5, -(2.0**30), 40, multi_label=False, max_candidates=50
        )

    route.check(detect, examples, leading_axes=2)


def test_the_scrambled_topk_reorders_ties_and_nothing_else():
    keys = torch.arange(40.0)[None] // 10
    model = export(Calling(lambda keys: tuple(keys.topk(40))), (keys,), dynamo=False)
    (values, plain), (same_values, scrambled) = (
        onnx_suite.in_onnxruntime(m.SerializeToString())(feed(model, [keys]))
        for m in (model, with_scrambled_ties(model))
    )
    assert np.array_equal(values, same_values)
    assert np.array_equal(keys[0].numpy()[scrambled], values)
    assert (plain != scrambled).sum() > 20


@every_route
def test_so_many_candidates_that_a_sort_key_would_overflow_32_bits(route):
    count = 100_000
    generator = torch.Generator().manual_seed(0)
    scores = torch.randint(60_000, (count,), generator=generator).float()
    labels = torch.randint(60_000, (count,), generator=generator)
    boxes = torch.tensor([0.0, 0, 9, 9]).repeat(count, 1)
    route.check(lambda b, s, c: torchnms.nms(b, s, 0.5, c), [(boxes, scores, labels)])


@every_route
def test_no_topk_asks_for_more_than_max_candidates(route):
    """TensorRT's TopK takes at most 3,840. Each image here has 4,500 candidates, many tied."""
    boxes, scores, _ = inputs(Batched, 1500, 3)
    example = (boxes, scores.round(decimals=2))

    def detect(boxes, scores):
        return torchnms.multiclass_nms(
            boxes, scores, 0.5, None, 100, max_per_class=50, max_candidates=3840
        )

    model = route.check(detect, [example], leading_axes=2)
    assert not [a for node in model.graph.node for a in node.attribute if a.HasField("g")]
    asked = {node.input[1] for node in model.graph.node if node.op_type == "TopK"}
    del model.graph.output[:]
    for name in asked:
        model.graph.output.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [1])
        )
    for run in runtimes(model).values():
        assert max(count.item() for count in run(feed(model, example))) == 3840


@either_exporter
def test_a_static_count_of_zero(dynamo):
    def detect(boxes, scores, head_boxes, head_scores, empty_list):
        return (
            torchnms.nms(boxes, scores, 0.5, scores),
            torchnms.nms_padded(empty_list, scores, 0.5, 3),
            torchnms.multiclass_nms(head_boxes, head_scores, 0.5, 0.1, 3, multi_label=False),
            torchnms.box_iou(head_boxes, torch.ones(2, 4)),
            torchnms.box_iou(torch.ones(2, 4), empty_list),
        )

    example = (*inputs(Flat, 0)[:2], *inputs(Batched, 0)[:2], torch.tensor([]))
    check_model(export(Calling(detect).eval(), example, dynamo), detect, [example])


@either_exporter
def test_caps_of_zero(dynamo):
    def detect(boxes, scores):
        return (
            torchnms.nms_padded(boxes, scores[..., 0], 0.5, 0),
            torchnms.multiclass_nms(boxes, scores, 0.5, 0.1, 3, max_candidates=0),
        )

    example = inputs(Batched, 9)[:2]
    check_model(export(Calling(detect).eval(), example, dynamo), detect, [example])


def test_caps_that_follow_a_dynamic_shape():
    def detect(boxes, scores):
        count = boxes.shape[1]
        return torchnms.multiclass_nms(
            boxes, scores, 0.5, 0.1, count // 2, max_per_class=count // 5, max_candidates=count
        )

    examples = [inputs(Batched, count)[:2] for count in (40, 90, 3)]
    check_model(export(Calling(detect).eval(), examples[0], True, 2), detect, examples)


@every_route
@pytest.mark.parametrize("multi_label", [True, False])
def test_a_threshold_for_each_class_with_shared_boxes(multi_label, route):
    """The scores are tenths, which are not above the same tenth once that is rounded to float32."""
    choices = torch.tensor([[0.1, 0.7, 0.3], [torch.nan, -torch.inf, 0.6]], dtype=torch.float64)
    examples = [
        (boxes[:, :, None], scores.round(decimals=1), thresholds)
        for boxes, scores, _ in examples_for(Batched)
        for thresholds in choices
    ]

    def detect(boxes, scores, thresholds):
        options = {"multi_label": multi_label, "class_thresholds": thresholds}
        return torchnms.multiclass_nms(boxes, scores, 0.5, None, 99, max_candidates=120, **options)

    route.check(detect, examples, leading_axes=2)


@every_route
def test_bool_labels_and_two_leading_dimensions(route):
    examples = [
        (
            boxes.unflatten(0, (-1, 2)),
            scores[..., 0].unflatten(0, (-1, 2)),
            labels.unflatten(0, (-1, 2)) > 0,
        )
        for boxes, scores, labels in (inputs(Batched, 30, 4), inputs(Batched, 9, 6))
    ]

    def detect(boxes, scores, labels):
        return (
            torchnms.nms_padded(boxes, scores, 0.5, 12, labels),
            torchnms.box_iou(boxes, boxes[0].flip(1), "cxcywh", aligned=True),
        )

    route.check(detect, examples, leading_axes=3)


def integer_scene(count, fmt, dtype, scale=1, shift=0):
    """Small whole boxes, so that many overlaps equal the threshold, then scaled and moved."""
    generator = torch.Generator().manual_seed(count)
    places = torch.randint(12, (count, 2), generator=generator) * scale + shift
    sides = torch.randint(-1, 9, (count, 2), generator=generator) * scale
    if scale > 1:  # Overlaps now miss the threshold by about as much as float32 rounds.
        sides += torch.randint(-1, 2, (count, 2), generator=generator)
    boxes = torch.cat([places, places + sides if fmt == "xyxy" else sides], 1)
    _, scores, labels = inputs(Flat, count)
    return boxes.to(dtype), scores, labels


@every_route
@pytest.mark.parametrize(
    ("dtype", "fmt", "far", "threshold"),
    [(torch.int32, "xyxy", -2_000_000_000, 0.5), (torch.int64, "cxcywh", 1_700_000_000_000, 1 / 3)],
    ids=["int32", "int64"],
)
def test_integer_boxes_far_from_the_origin(dtype, fmt, far, threshold, route):
    near = integer_scene(200, fmt, dtype)
    examples = [near] + [
        integer_scene(count, fmt, dtype, shift=shift)
        for count in (200, 33, 1, 0)
        for shift in (far, 500_000_001)
    ]
    if dtype == torch.int32:  # These boxes lie 2^32 apart, give or take their size.
        boxes = torch.cat([near[0][:100] + (2**31 - 21), near[0][100:] - (2**31 - 1)])
        examples.append((boxes, *near[1:]))
    large = [integer_scene(200, fmt, dtype, scale, far) for scale in (5001, 2**23 + 1, 2**25 + 1)]

    def detect(boxes, scores, labels):
        return (
            torchnms.nms(boxes, scores, threshold, labels, max_output=120, fmt=fmt),
            torchnms.box_iou(boxes, boxes, fmt),
        )

    route.check(detect, examples, large)


@either_exporter
def test_integer_boxes_in_a_head_and_beside_float_boxes(dynamo):
    def detect(boxes, scores, floats):
        found = torchnms.multiclass_nms(boxes[None], scores[None, :, None], 0.5, None, 3)
        return found, torchnms.box_iou(floats, boxes)

    boxes = torch.tensor([[0, 0, 10, 10], [1, 0, 11, 10]])
    near = (boxes, torch.tensor([0.9, 0.8]), torch.tensor([[0.0, 0, 8, 8]]))
    far = (boxes + 500_000_000, near[1], near[2])
    far_floats = (*far[:2], near[2] * 4 + 500_000_000)
    assert detect(*far)[0].counts == 1
    check_model(export(Calling(detect).eval(), near, dynamo), detect, [near, far], [far_floats])
