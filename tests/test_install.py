"""An sdist builds, away from the checkout and without nvcc, into a package that works."""

import sys
import tarfile

import pytest

from .emulation import run_tool
from .processes import run_code


@pytest.mark.slow
def test_an_sdist_installs_without_cuda_and_says_so(tmp_path):
    code = """
        import sys
        sys.path.insert(0, "cmake")
        import build_backend
        print(build_backend.build_sdist(sys.argv[1]))
    """
    with tarfile.open(tmp_path / run_code(code, tmp_path).split()[-1]) as archive:
        archive.extractall(tmp_path, filter="data")
    (source,) = (path for path in tmp_path.iterdir() if path.is_dir())
    run_tool(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-build-isolation",
        "--no-deps",
        "--target",
        tmp_path / "site",
        source,
        "--config-settings=cmake.define.CMAKE_CUDA_COMPILER=NOTFOUND",
        "--config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0",
    )
    assert (tmp_path / "site" / "torchnms" / "py.typed").exists()
    code = """
        import torch, torchnms
        from torchnms.__main__ import self_check
        self_check("cpu")
        print(*torchnms.library_paths())
        print(torchnms._native.cuda_obstacle(0))
    """
    libraries, message = run_code(code, PYTHONPATH=str(tmp_path / "site")).splitlines()
    assert libraries == str(tmp_path / "site" / "torchnms" / "lib" / "libboxnms.so")
    assert "built without CUDA" in message
    assert "rebuild" in message
