"""Tells torch's two ONNX exporters how to translate the operators.

The translation itself is in `_onnx`, which is imported only when an export needs it.

Note [Reaching the default exporter]
The default exporter translates an operator with the function that onnxscript's library holds for
it. Its only other source is an argument of each export call, which tools that export on a user's
behalf do not pass. But onnxscript is optional and slow to import, so our functions cannot be added
when torchnms is imported. They are added when that library is loaded, which the exporter does as it
starts. Nothing in torch is replaced, and a program that never exports runs none of this.
"""

import functools
import importlib.abc
import sys
from collections.abc import Callable
from typing import Any

import torch.onnx

from ._native import OPERATORS

_OLDEST_OPSET = 11
_ONNXSCRIPT_LIBRARY = "onnxscript.function_libs.torch_lib.ops"


def _translate_torchscript(name: str, context: Any, *arguments: Any) -> Any:
    from ._onnx.exporters import TorchScriptGraph

    return TorchScriptGraph(context).translate(name, arguments, {})


def _boxnms_operator():  # type: ignore[no-untyped-def]
    """Lends its signature to the translations.

    onnxscript parses a registered function's signature at each export, and logs errors for variadic
    parameters and for annotations that are not ONNX types. It does not use it to make the call.
    """


def _dynamo_translation(name: str) -> Callable[..., Any]:
    @functools.wraps(_boxnms_operator)
    def translate(*arguments: Any, **keywords: Any) -> Any:
        from ._onnx.exporters import DynamoGraph

        return DynamoGraph().translate(name, arguments, keywords)

    return translate


@functools.cache
def _register_with_onnxscript() -> None:
    from onnxscript.function_libs.torch_lib.registration import torch_op

    for name in OPERATORS:
        torch_op(f"boxnms::{name}", trace_only=True)(_dynamo_translation(name))


class _OnnxscriptWatcher(importlib.abc.MetaPathFinder):
    """Sees the import of onnxscript's library, and leaves the importing to Python's own finders."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> None:
        if fullname == _ONNXSCRIPT_LIBRARY:
            _register_with_onnxscript()


if _ONNXSCRIPT_LIBRARY in sys.modules:
    _register_with_onnxscript()
else:
    sys.meta_path.insert(0, _OnnxscriptWatcher())

for _name in OPERATORS:
    torch.onnx.register_custom_op_symbolic(
        f"boxnms::{_name}", functools.partial(_translate_torchscript, _name), _OLDEST_OPSET
    )
