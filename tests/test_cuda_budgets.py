"""The CUDA engine's launches, waits, pair tests and scratch, as the emulator counts them."""

import re
import shutil

import pytest
import torch

import torchnms
from benchmarks.scenes import RECORDINGS, dense_head, hard_scenes, ordinary, proposals, recordings

from .emulation import COUNTERS, H100, ROOT, emulator, run_tool
from .smoke import piles


def counted(function, *arguments, multiprocessors=6, **options):
    with emulator("shipped").installed(multiprocessors=multiprocessors) as machine:
        function(*arguments, **options)
        return machine.counters


@pytest.mark.parametrize("cap", [None, 100])
@pytest.mark.parametrize(
    ("count", "launches"),
    [(1, 2), (1000, 2), (4096, 2), (4097, 8), pytest.param(32_768, 8, marks=pytest.mark.slow)],
)
def test_nms_launches_and_syncs(count, launches, cap):
    scene = ordinary(count, 80)
    counters = counted(torchnms.nms, scene.boxes, scene.scores, 0.5, scene.labels, max_output=cap)
    assert (counters["launches"], counters["syncs"]) == (launches, 1)
    assert counters["barriers"] < 250


@pytest.mark.parametrize(
    ("shape", "launches"), [((1, 50, 1), 3), ((1, 900, 80), 5), ((3, 900, 3), 5), ((8, 900, 3), 3)]
)
def test_a_head_takes_five_launches_at_most_and_no_sync(shape, launches):
    head = dense_head(shape[0], shape[1], max(shape[2], 2))
    counters = counted(
        torchnms.multiclass_nms, head.boxes, head.scores[..., : shape[2]], 0.5, 0.001, 300
    )
    assert (counters["launches"], counters["syncs"]) == (launches, 0)


@pytest.mark.slow
def test_proposals_take_no_more_launches_in_a_larger_batch():
    batch = proposals(16, 4200)
    two, all_images = (
        counted(torchnms.nms_padded, batch.boxes[:n], batch.scores[:n], 0.7, 2000) for n in (2, 16)
    )
    assert (
        (two["launches"], two["syncs"]) == (all_images["launches"], all_images["syncs"]) == (8, 0)
    )
    # The longest run of barriers is that of the image with the most leftovers, not their sum.
    assert all_images["barriers"] < 2 * two["barriers"]


SCENES = {
    "all pairs": lambda: recordings(RECORDINGS)["crowd-2k"],
    "tree": lambda: recordings(RECORDINGS)["coco-large-1"],
    "a cap that is never reached": lambda: piles(6000, 300),
}


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.slow
def test_no_cap_or_option_gives_one_block_the_pair_tests(name):
    scene = SCENES[name]()

    def most(function, **options):
        arguments = (scene.boxes, scene.scores, 0.5)
        counters = counted(
            function, *arguments, labels=scene.labels, multiprocessors=H100, **options
        )
        return counters["most_pair_tests"], counters["pair_tests"]

    plain, total = most(torchnms.nms)
    assert 0 < plain < total / 30
    for cap in (1, 100, 1000, 5000):
        assert most(torchnms.nms, max_output=cap)[0] <= plain
        assert most(torchnms.nms_padded, max_output=cap)[0] <= plain
    assert most(torchnms.nms, score_threshold=0.01)[0] <= 1.2 * plain
    assert most(torchnms.nms_groups)[0] <= 1.2 * plain


@pytest.mark.parametrize(
    "options",
    [
        {"max_output": 1},
        {"max_output": 300},
        {"max_output": 1000},
        {"max_output": 5000},
        {"max_per_class": 2},
        {"max_per_class": 2, "class_agnostic": True},
        {"max_per_class": 20, "max_output": 5000},
        {"max_candidates": 3000},
        {"class_agnostic": True},
        {"multi_label": False},
        {"iou_threshold": 0.1},
    ],
    ids=str,
)
@pytest.mark.slow
def test_no_cap_or_option_gives_one_block_a_heads_pair_tests(options):
    """The head is a recording with 13,068 candidates, each at an anchor of its own."""
    scene = recordings(RECORDINGS)["coco-large-1"]
    scores = torch.zeros(1, len(scene), 80)
    scores[0, torch.arange(len(scene)), scene.labels] = scene.scores
    defaults = {"iou_threshold": 0.5, "score_threshold": 0.0, "max_output": 300}
    counters = counted(
        torchnms.multiclass_nms,
        scene.boxes[None],
        scores,
        multiprocessors=32,
        **{**defaults, **options},
    )
    # Of 32 blocks, none makes even an eighth. A small total is spread less evenly.
    assert 0 < counters["most_pair_tests"] < max(counters["pair_tests"] / 8, 5000)


def test_hidden_boxes_do_not_make_a_head_quadratic():
    scene = hard_scenes(20_000)["all disjoint"]()
    head = (scene.boxes[None], scene.scores[None, :, None], 0.5, None, 300)
    for agnostic in (False, True):
        counters = counted(torchnms.multiclass_nms, *head, agnostic, max_per_class=1)
        assert counters["pair_tests"] < 50 * len(scene)


def test_a_large_batch_of_heads_takes_little_scratch():
    head = dense_head(12, 256, 8)
    counters = counted(torchnms.multiclass_nms, head.boxes, head.scores, 0.5, 0.001, 300)
    assert counters["scratch_bytes"] < 60 * head.scores.numel()


@pytest.mark.slow
def test_work_and_scratch_follow_the_boxes():
    scene = ordinary(70_000)
    counters = counted(torchnms.nms, scene.boxes, scene.scores, 0.5)
    assert counters["scratch_bytes"] < 160 * len(scene)
    assert counters["pair_tests"] < 150 * len(scene)


def test_identical_boxes_do_not_list_all_their_neighbours():
    scene = hard_scenes(20_000)["all identical"]()
    assert counted(torchnms.nms, scene.boxes, scene.scores, 0.5)["pair_tests"] < 100 * len(scene)


def test_nothing_is_searched_at_a_threshold_of_1():
    scene = hard_scenes(5000)["all identical"]()
    assert counted(torchnms.nms, scene.boxes, scene.scores, 1.0)["pair_tests"] == 0


def test_soft_nms_makes_many_picks_between_two_barriers():
    scene = ordinary(5000)
    picks = len(torchnms.soft_nms(scene.boxes, scene.scores)[0])
    counters = counted(torchnms.soft_nms, scene.boxes, scene.scores)
    assert counters["barriers"] < picks / 2
    assert counters["syncs"] == 1


def test_a_matrix_is_one_launch():
    boxes = torch.rand(3, 200, 4)
    assert counted(torchnms.box_iou, boxes, boxes) == {
        **dict.fromkeys(COUNTERS, 0),
        "launches": 1,
        "barriers": 2,
    }


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
@pytest.mark.slow
def test_no_kernel_has_over_8000_instructions(tmp_path):
    sources = [
        path for path in (ROOT / "csrc" / "cuda").glob("*.cu") if "__global__" in path.read_text()
    ]
    flags = ["-std=c++17", "--fmad=false", "--expt-relaxed-constexpr", "-arch=compute_75"]
    run_tool("nvcc", *flags, "-I", ROOT / "csrc", "-ptx", "-odir", tmp_path, *sources)
    sizes = {
        name: len(re.findall(r"^\s+[@a-z].*;", body, re.MULTILINE))
        for path in tmp_path.iterdir()
        for name, body in re.findall(r"\.entry (\w+)\((.*?)\n}\n", path.read_text(), re.DOTALL)
    }
    assert len(sizes) > len(sources)
    assert {name: size for name, size in sizes.items() if not 0 < size <= 8000} == {}
