"""Exported graphs give eager mode's results: by either exporter, in every runtime."""

import numpy as np
import onnx
import pytest
import torch

import torchnms
from benchmarks import onnx_suite

from .cases import ODD
from .models import Batched, Flat, inputs
from .onnx_tools import ROUTES, Calling, check_model, export, feed, runtimes, with_scrambled_ties

every_route = pytest.mark.parametrize("route", ROUTES, ids=str)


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


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_static_count_of_zero(dynamo):
    def detect(boxes, scores, labels):
        return (
            torchnms.nms(boxes[0], scores[0, :, 0], 0.5, labels[0]),
            torchnms.nms_padded(boxes, scores[..., 0], 0.5, 3),
            torchnms.multiclass_nms(boxes, scores, 0.5, 0.1, 3, multi_label=False),
            torchnms.box_iou(boxes, torch.ones(2, 4)),
        )

    example = inputs(Batched, 0)
    check_model(export(Calling(detect).eval(), example, dynamo), detect, [example])
