import os
import zlib

import pytest
import torch

from .emulation import BACKENDS, using

# The manual's snippets run in processes of their own, which inherit these.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1", YOLO_OFFLINE="1")


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        help=f"test only these back ends, with skips as failures: {','.join(BACKENDS)}",
    )


def backend_of(item):
    if "needs_cuda" in item.fixturenames:
        return "cuda"
    return item.callspec.params.get("device") if hasattr(item, "callspec") else None


@pytest.hookimpl(tryfirst=True)  # This runs before pytest chooses tests by their marks.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("slow_if_emulated") and backend_of(item).startswith("emulated"):
            item.add_marker(pytest.mark.slow)
    if chosen := config.getoption("--backends"):
        items[:] = [item for item in items if backend_of(item) in chosen.split(",")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--backends"):
        report.outcome, report.longrepr = "failed", f"was asked for, but {report.longrepr[2]}"
    return report


@pytest.fixture
def needs_cuda():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(params=BACKENDS)
def device(request):
    """Selects a back end and gives the device for its tensors."""
    if request.param == "cuda":
        request.getfixturevalue("needs_cuda")
    seed = zlib.crc32(request.node.name.encode())
    with using(request.param, seed, multiprocessors=1 + seed % 7):
        yield "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
