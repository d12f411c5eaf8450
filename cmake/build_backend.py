"""scikit-build-core, asking for torch (gigabytes, for its headers) only if the target has none."""

from typing import Any

from find_torch import REQUIREMENT, find_torch
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403


def _torch() -> list[str]:
    return [] if find_torch() else [REQUIREMENT]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return [*build.get_requires_for_build_wheel(config_settings), *_torch()]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    return [*build.get_requires_for_build_editable(config_settings), *_torch()]
