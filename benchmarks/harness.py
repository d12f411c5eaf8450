"""Checks, then times, the contenders of one case."""

import gc
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .checks import same_boxes
from .scenes import Scene

OURS = "torchnms"

# Does the work that is not timed, such as converting a scene, and returns the call that is.
Prepare = Callable[[Scene], Callable[[], Any]]


@dataclass
class Case:
    """`ours` beside peers, which do the same job, and yardsticks, which need not.

    A name such as "OpenCV: by class" is one strategy of a peer, whose best one is reported.
    """

    name: str
    scene: Callable[[], Scene]
    ours: Prepare
    check: Callable[[Scene, Any], None]
    peers: dict[str, Prepare] = field(default_factory=dict)
    agrees: Callable[[Any, Any], bool] = same_boxes
    yardsticks: dict[str, Prepare] = field(default_factory=dict)


@dataclass
class Row:
    name: str
    count: int
    seconds: dict[str, float]
    peers: list[str]
    notes: list[str]
    kernels: dict[str, float]


def time_round(calls: Sequence[Callable[[], Any]], seconds: float, device: str) -> float:
    """Mean wall time of a call, the wait for the GPU included."""
    done, start = 0, time.perf_counter()
    while True:
        for call in calls:
            call()
            if device == "cuda":
                torch.cuda.synchronize()
        done += len(calls)
        if (elapsed := time.perf_counter() - start) >= seconds:
            return elapsed / done


def kernel_times(call: Callable[[], Any], repeats: int = 5) -> dict[str, float]:
    """Seconds on the GPU for each kernel of one call."""
    with torch.profiler.profile() as profile:
        for _ in range(repeats):
            call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    return {
        event.key: event.self_device_time_total / repeats / 1e6
        for event in profile.key_averages()
        if event.device_type == torch.autograd.DeviceType.CUDA
    }


def run(case: Case, device: str, seconds: float, with_kernels: bool = False) -> Row:
    """Contenders take turns for five rounds, and each gets its median."""
    torch.set_num_threads(1)
    scenes = [scene.to(device) for scene in case.scene().variants()]
    calls: dict[str, list[Callable[[], Any]]] = {}
    notes, ours = set(), None
    for name, prepare in {OURS: case.ours, **case.peers, **case.yardsticks}.items():
        for scene in scenes:
            call, start = prepare(scene), time.perf_counter()
            try:
                result = call()
            except BaseException as error:  # powerboxes panics on some rotated boxes.
                if name not in case.peers or isinstance(error, KeyboardInterrupt):
                    raise
                notes.add(f"{name} fails on some inputs, which are left out of its time")
                continue
            slow = time.perf_counter() - start > seconds
            calls.setdefault(name, []).append(call)
            if scene is scenes[0] and name == OURS:
                case.check(scene, ours := result)
            elif scene is scenes[0] and name in case.peers and not case.agrees(ours, result):
                notes.add(f"{name} gives another result")
            if slow and name != OURS:  # Too long for a branch predictor to learn.
                break
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    gc.disable()
    for _ in range(5):
        for name, times in rounds.items():
            if len(times) < 2 or min(times) < 20 * seconds:
                times.append(time_round(calls[name], seconds / 5, device))
    gc.enable()
    best: dict[str, float] = {}
    for name, times in rounds.items():
        peer = name.split(":")[0]
        best[peer] = min(best.get(peer, float("inf")), statistics.median_low(times))
    peers = list(dict.fromkeys(name.split(":")[0] for name in case.peers if name in calls))
    kernels = kernel_times(calls[OURS][0]) if with_kernels else {}
    return Row(case.name, len(scenes[0]), best, peers, sorted(notes), kernels)
