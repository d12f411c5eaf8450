"""Hands the operators to their ONNX lowering during an export."""

from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

from . import _onnx
from ._native import OPERATORS, library


def _lower_for_onnx(mode: Any, operator: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """The ONNX exporter retraces a program under this mode. Swapping the operators there reaches
    wrappers, raw operator calls and exported programs alike, and costs eager calls nothing."""
    if not torch.onnx.is_in_onnx_export():
        return mode.__torch_dispatch__(operator, types, args, kwargs)
    with mode:
        return _onnx.lower(operator.name().split("::")[1], *args, **kwargs)


for _name in OPERATORS:
    torch.library.register_torch_dispatch(
        f"boxnms::{_name}", FunctionalTensorMode, _lower_for_onnx, lib=library
    )
