"""The emulator notices faults, and the CUDA engine stays within its budgets."""

import re

import pytest
import torch

import torchnms
from benchmarks.scenes import dense_head, hard_scenes, ordinary

from .emulation import COUNTERS, ROOT, emulator

SOURCES = {path.name: path.read_text() for path in sorted((ROOT / "csrc" / "cuda").iterdir())}
# Without those that only guard a reuse, which tiny inputs may not reach; they have a comment.
BARRIERS = [
    f"{name}:{number}"
    for name, text in SOURCES.items()
    for number, line in enumerate(text.splitlines(), 1)
    if line.endswith("__syncthreads();")
]


def run_every_path():
    scene, chain = ordinary(1100, 3), hard_scenes(300)["one long chain"]()
    torchnms.nms(scene.boxes[:190], scene.scores[:190], 0.5)
    torchnms.nms(chain.boxes, chain.scores, 0.5)
    torchnms.nms(scene.boxes, scene.scores, 0.5)
    head = dense_head(1, 100, 4)
    torchnms.multiclass_nms(head.boxes, head.scores, 0.5, None, 150, max_per_class=30)
    torchnms.nms_padded(scene.boxes[:90], scene.scores[:90], 0.5, 90)
    torchnms.box_iou(scene.boxes[:40], scene.boxes[:40])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("none", "^$"),
        ("empty grid", "empty grid"),
        ("tall grid", "grid is too large"),
        ("deep grid", "grid is too large"),
        ("threads", "too many threads"),
        ("blocks", "race between blocks"),
        ("overrun", "out-of-bounds write"),
        ("uninitialised", "uninitialised"),
        ("shared", "over 48 KB"),
        ("misaligned", "misaligned"),
        ("mask", "mask is not the whole warp"),
        ("lanes", "mask names a lane that does not execute it"),
        ("barrier", "divergent barrier"),
        ("host", "host code touches device memory"),
    ],
)
def test_faulty_kernels_are_caught(fault, message):
    assert re.search(message, emulator("small").commit_fault(fault))


def test_a_removed_barrier_is_caught():
    missed = []
    for barrier in BARRIERS:
        with emulator("small").installed(removed_barrier=barrier):
            try:
                run_every_path()
                missed.append(barrier)
            except RuntimeError as error:
                assert re.search("race between threads|uninitialised", str(error))
    assert BARRIERS
    assert missed == []


def test_an_out_of_bounds_write_in_a_shipped_kernel_is_caught():
    scene = ordinary(150)
    with (
        emulator("small").installed(scratch_shortfall=4),
        pytest.raises(RuntimeError, match="out-of-bounds write"),
    ):
        torchnms.nms(scene.boxes, scene.scores, 0.5)


def test_every_kernel_has_launch_bounds():
    kernels = [
        head for text in SOURCES.values() for head in re.findall(r"__global__\s+void\s+(\w+)", text)
    ]
    assert set(kernels) == {"__launch_bounds__"}


def counted(function, *arguments, **options):
    with emulator("shipped").installed() as machine:
        function(*arguments, **options)
        return machine.counters


@pytest.mark.parametrize(("count", "launches"), [(256, 1), (1024, 3), (4096, 4), (9000, 17)])
def test_nms_launches_and_syncs(count, launches):
    scene = ordinary(count, 80)
    counters = counted(torchnms.nms, scene.boxes, scene.scores, 0.5, scene.labels)
    assert (counters["launches"], counters["syncs"]) == (launches, 1)
    assert counters["barriers"] < 250


@pytest.mark.parametrize("shape", [(1, 50, 1), (1, 900, 80), (5, 900, 3)])
def test_a_head_takes_three_launches_and_no_sync(shape):
    head = dense_head(shape[0], shape[1], max(shape[2], 2))
    counters = counted(
        torchnms.multiclass_nms, head.boxes, head.scores[..., : shape[2]], 0.5, 0.001, 300
    )
    assert (counters["launches"], counters["syncs"]) == (3, 0)


@pytest.mark.parametrize("cap", [100, 5000])
def test_nms_padded_never_syncs(cap):
    scene = ordinary(10_000)
    assert (
        counted(
            torchnms.nms_padded, scene.boxes.view(2, -1, 4), scene.scores.view(2, -1), 0.5, cap
        )["syncs"]
        == 0
    )


def test_work_and_scratch_follow_the_boxes():
    scene = ordinary(70_000)
    counters = counted(torchnms.nms, scene.boxes, scene.scores, 0.5)
    assert counters["scratch_bytes"] < 100 * len(scene)
    assert counters["pair_tests"] < 150 * len(scene)
    capped = counted(torchnms.nms, scene.boxes, scene.scores, 0.5, max_output=100)
    assert capped["pair_tests"] < len(scene)


def test_nothing_is_searched_at_a_threshold_of_1():
    scene = hard_scenes(5000)["all identical"]()
    assert counted(torchnms.nms, scene.boxes, scene.scores, 1.0)["pair_tests"] == 0


def test_a_matrix_is_one_launch():
    boxes = torch.rand(3, 200, 4)
    assert counted(torchnms.box_iou, boxes, boxes) == {
        **dict.fromkeys(COUNTERS, 0),
        "launches": 1,
        "barriers": 2,
    }
