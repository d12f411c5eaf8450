"""Finds and loads the native libraries."""

import ctypes
from importlib import metadata
from pathlib import Path
from typing import NoReturn

import torch

OPERATORS = (
    "nms",
    "box_iou",
    "nms_padded",
    "multiclass_nms",
    "soft_nms",
    "nms_groups",
    "nms_from_overlaps",
)

# Through the installation, not __file__: a checkout's torchnms/ has no libraries.
_distribution = metadata.distribution("torchnms")
__version__ = _distribution.version
_FOLDER = Path(str(_distribution.locate_file("torchnms/lib"))).absolute()
_CPU = _FOLDER / "libboxnms.so"
_CUDA = _FOLDER / "libboxnms_cuda.so"

# The CUDA library cannot load beside a CPU-only torch.
HAS_CUDA = _CUDA.exists() and torch.version.cuda is not None


def library_paths() -> list[str]:
    """The loaded libraries, in the order in which a C++ program should load them."""
    return [str(_CPU), str(_CUDA)] if HAS_CUDA else [str(_CPU)]


def cmake_prefix_path() -> str:
    """The folder to put on `CMAKE_PREFIX_PATH` for `find_package(torchnms)`."""
    return str(_FOLDER / "cmake")


def _ask(library: Path, name: str) -> str:
    function = getattr(ctypes.CDLL(str(library)), name)
    function.restype = ctypes.c_char_p
    return (function() or b"none").decode()


def instruction_set() -> str:
    return _ask(_CPU, "boxnms_instruction_set")


def cuda_architectures() -> str:
    if HAS_CUDA:
        return _ask(_CUDA, "boxnms_cuda_architectures")
    return "built, but this torch has no CUDA" if _CUDA.exists() else "none"


def _refuse_cuda(*args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError(
        "torchnms got a CUDA tensor but was built without CUDA. Put nvcc on PATH and rebuild it "
        "from its source folder: pip install --force-reinstall --no-deps --no-cache-dir ."
    )


for _path in library_paths():
    torch.ops.load_library(_path)

library = torch.library.Library("boxnms", "FRAGMENT")
for _name in OPERATORS:
    library.impl(_name, torch.library.fallthrough_kernel, "Autograd")
    if not HAS_CUDA:
        library.impl(_name, _refuse_cuda, "CUDA")
