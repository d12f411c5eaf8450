"""Devices without a usable kernel, and failures on a GPU. None of this needs one.

Most tests run a scenario of tests/mock_gpu/scenarios.py under a mock of the CUDA runtime.
"""

import fcntl
import os
import shutil
import sys

import pytest
import torch

import torchnms

from .emulation import ROOT, run_tool
from .processes import run_code, run_python

BUILD = ROOT / "build" / "mock-gpu"
CPU_LIBRARY = torchnms.library_paths()[0]


@pytest.fixture(scope="module")
def mock_runtime():
    """Builds tests/mock_gpu, and gives the library to preload."""
    if torch.version.cuda is None or not shutil.which("nvcc"):
        pytest.skip("the mock needs nvcc and a torch for CUDA")
    BUILD.mkdir(parents=True, exist_ok=True)
    with open(BUILD / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        settings = [f"-DPython_EXECUTABLE={sys.executable}", f"-DBOXNMS_CPU_LIBRARY={CPU_LIBRARY}"]
        run_tool("cmake", "-S", ROOT / "tests" / "mock_gpu", "-B", BUILD, "-G", "Ninja", *settings)
        run_tool("cmake", "--build", BUILD)
    return str(BUILD / "libcuda.so.1")


def install(folder, *libraries):
    """Makes torchnms find only these libraries in `folder`. Returns the PYTHONPATH for that."""
    (folder / "torchnms-0.dist-info").mkdir()
    (folder / "torchnms-0.dist-info" / "METADATA").write_text("Name: torchnms\nVersion: 0\n")
    (folder / "torchnms" / "lib").mkdir(parents=True)
    for library in libraries:
        shutil.copy(library, folder / "torchnms" / "lib")
    return os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))


def run_scenario(name, **environment):
    run_python("-m", "tests.mock_gpu.scenarios", name, **environment)


@pytest.mark.slow
def test_a_build_without_cuda(mock_runtime, tmp_path):
    path = install(tmp_path, CPU_LIBRARY)
    run_scenario("no_cuda_library", LD_PRELOAD=mock_runtime, PYTHONPATH=path)


@pytest.mark.slow
def test_rocm_is_not_told_to_rebuild(mock_runtime, tmp_path):
    preload = f"{mock_runtime} {BUILD / 'libtorch_hip.so'}"
    run_scenario("rocm", LD_PRELOAD=preload, PYTHONPATH=install(tmp_path, CPU_LIBRARY))


@pytest.mark.skipif(len(torchnms.library_paths()) == 1, reason="built without CUDA")
@pytest.mark.slow
def test_the_shipped_library_without_a_driver(mock_runtime):
    run_scenario("driver_too_old", LD_PRELOAD=mock_runtime)


@pytest.mark.parametrize(
    ("scenario", "no_caching"),
    [
        ("one_gpu_has_no_kernel_image", "0"),
        ("a_passing_error_does_not_disable_a_gpu", "0"),
        ("float_labels_are_checked_unless_the_call_must_not_wait", "0"),
        ("nothing_starts_cuda_before_a_call", "0"),
        ("failures_keep_their_cause", "0"),
        ("scratch_shares_a_slab_with_caching", "0"),
        ("scratch_is_exact_without_caching", "1"),
    ],
)
@pytest.mark.slow
def test_with_stand_ins_for_the_kernels(mock_runtime, tmp_path, scenario, no_caching):
    run_scenario(
        scenario,
        LD_PRELOAD=mock_runtime,
        PYTHONPATH=install(tmp_path, CPU_LIBRARY, BUILD / "libboxnms_cuda.so"),
        PYTORCH_NO_CUDA_MEMORY_CACHING=no_caching,
    )


def test_a_device_that_is_not_cuda():
    """Torch's lazy device needs no hardware, and its tensors have no memory that we could read."""
    run_code("""
        import torch._lazy.ts_backend
        from tests.mock_gpu.scenarios import check_every_operator, our_warnings

        torch._lazy.ts_backend.init()
        with our_warnings() as caught:
            check_every_operator("lazy:0")
        assert not caught
    """)
