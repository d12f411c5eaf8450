"""The emulator notices faults."""

import re

import pytest

import torchnms
from benchmarks.scenes import ordinary

from .emulation import ROOT, emulator
from .smoke import SMALL, calls

SOURCES = {path.name: path.read_text() for path in sorted((ROOT / "csrc" / "cuda").iterdir())}
EXEMPT = "Exempt from the removal test"
BARRIERS = [
    f"{name}:{number}"
    for name, text in SOURCES.items()
    for number, line in enumerate(text.splitlines(), 1)
    if "__syncthreads();" in line and EXEMPT not in line
]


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
        ("warp race", "race between threads"),
        ("warp barrier", "^$"),
        ("two warps", "race between threads"),
        ("host", "host code touches device memory"),
    ],
)
def test_faulty_kernels_are_caught(fault, message):
    assert re.search(message, emulator("small").commit_fault(fault))


@pytest.mark.parametrize("barrier", BARRIERS)
def test_a_removed_barrier_is_caught(barrier):
    with (
        emulator("small").installed(removed_barrier=barrier),
        pytest.raises(RuntimeError, match=r"race between threads|uninitialised"),
    ):
        for call in calls("cpu", SMALL):
            call()


def test_only_the_barriers_that_the_manual_names_are_exempt():
    exempt = [name for name, text in SOURCES.items() for _ in range(text.count(EXEMPT))]
    assert exempt == ["collectives.cuh", "matrix.cu", "sort.cuh"]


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
