"""Builds tests/emulator, and puts its engines behind `torch.ops.boxnms` for CPU tensors."""

import contextlib
import ctypes
import fcntl
import functools
import os
import subprocess
import sys
import warnings
from pathlib import Path

import torch

from torchnms._native import OPERATORS

ROOT = Path(__file__).parent.parent
BUILD = Path(os.environ.get("TORCHNMS_EMULATOR_DIR", ROOT / "build" / "emulator"))
BACKENDS = ("cpu", "cpu-small", "emulated-small", "emulated-shipped", "cuda")
H100 = 132  # Multiprocessors.


class Settings(ctypes.Structure):
    _fields_ = (
        ("seed", ctypes.c_int64),
        ("multiprocessors", ctypes.c_int64),
        ("scratch_shortfall", ctypes.c_int64),
        ("removed_barrier", ctypes.c_char * 64),
    )


COUNTERS = (
    "launches",
    "syncs",
    "pair_tests",
    "most_pair_tests",
    "warp_operations",
    "barriers",
    "scratch_bytes",
)


def run_tool(*command):
    """Runs a build tool, preferring the one beside this Python."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def build():
    """Brings the emulator up to date, unless the caller has named a build of its own."""
    if "TORCHNMS_EMULATOR_DIR" in os.environ:
        return
    BUILD.mkdir(parents=True, exist_ok=True)
    with open(BUILD / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        python = f"-DPython_EXECUTABLE={sys.executable}"
        run_tool("cmake", "-S", ROOT / "tests" / "emulator", "-B", BUILD, "-G", "Ninja", python)
        run_tool("cmake", "--build", BUILD)


class OperatorLibrary:
    """A library that has the operators in a namespace of its own."""

    def __init__(self, name, namespace):
        build()
        path = str(BUILD / f"lib{name}.so")
        torch.ops.load_library(path)
        self.library = ctypes.CDLL(path)
        self.operators = getattr(torch.ops, namespace)
        self.fallthroughs = torch.library.Library(namespace, "IMPL")
        for operator in OPERATORS:
            self.fallthroughs.impl(operator, torch.library.fallthrough_kernel, "Autograd")

    @contextlib.contextmanager
    def installed(self):
        kernels = torch.library.Library("boxnms", "IMPL")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name in OPERATORS:
                kernels.impl(name, getattr(self.operators, name), "CPU", allow_override=True)
        try:
            yield self
        finally:
            kernels._destroy()


class SmallCpu(OperatorLibrary):
    """The CPU engine with tiny limits."""

    def __init__(self):
        super().__init__("small_cpu", "boxnms_small_cpu")

    @contextlib.contextmanager
    def without_tiles(self):
        """Puts any number of boxes in one tree."""
        limit = ctypes.c_int64.in_dll(self.library, "kMaxUntiled")
        before, limit.value = limit.value, 2**62
        try:
            with self.installed():
                yield
        finally:
            limit.value = before


class Emulator(OperatorLibrary):
    def __init__(self, limits):
        super().__init__(f"emulator_{limits}", f"boxnms_{limits}")
        self.library.emulator_settings.restype = ctypes.POINTER(Settings)
        self.library.emulator_counters.restype = ctypes.POINTER(ctypes.c_int64)

    @property
    def counters(self):
        """Of the last call."""
        return dict(zip(COUNTERS, self.library.emulator_counters()[: len(COUNTERS)], strict=True))

    def installed(self, seed=0, multiprocessors=6, scratch_shortfall=0, removed_barrier=""):
        """Few multiprocessors keep the emulation quick, because some grids grow with them."""
        self.library.emulator_settings()[0] = (
            seed,
            multiprocessors,
            scratch_shortfall,
            removed_barrier.encode(),
        )
        return super().installed()

    def commit_fault(self, fault):
        message = ctypes.create_string_buffer(200)
        self.library.commit_fault(fault.encode(), message, ctypes.c_size_t(len(message)))
        return message.value.decode()


@functools.cache
def emulator(limits):
    """`limits` is "shipped" or "small"."""
    return Emulator(limits)


@functools.cache
def small_cpu():
    return SmallCpu()


def using(backend, seed, multiprocessors):
    """A context in which calls go to one of BACKENDS. The other arguments are the emulator's."""
    if backend == "cpu-small":
        return small_cpu().installed()
    if backend.startswith("emulated-"):
        return emulator(backend.removeprefix("emulated-")).installed(seed, multiprocessors)
    return contextlib.nullcontext()
