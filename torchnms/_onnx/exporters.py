"""Puts the nodes of an operator into the graph of either of torch's exporters."""

import dataclasses
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .checks import unsupported
from .graph import ONNX_TYPES, Graph, LoopBody, Value
from .operators import LOWERINGS

_TORCH_TYPES = {number: dtype for dtype, number in ONNX_TYPES.items()}


class _ExporterGraph(Graph):
    def translate(self, name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Adds the nodes for one call of an operator. Takes and returns the exporter's handles."""
        if name not in LOWERINGS:
            raise unsupported(name)
        schema = getattr(torch.ops.boxnms, name).default._schema
        parameters = {parameter.name: parameter for parameter in schema.arguments}
        given = dict(zip(parameters, arguments, strict=False)) | keywords
        converted = {key: self.argument(parameters[key], value) for key, value in given.items()}
        defaults = {key: parameter.default_value for key, parameter in parameters.items()}
        results = LOWERINGS[name](**(defaults | converted))
        if isinstance(results, Value):
            return results.handle
        return tuple(result.handle for result in results)

    @abstractmethod
    def argument(self, parameter: torch.Argument, given: Any) -> Any:
        """A Value for a tensor or a computed integer. Any other option is plain Python."""


class DynamoGraph(_ExporterGraph):
    """For the default exporter, which records the calls that are made to onnxscript's operators."""

    _serial_numbers = itertools.count()

    def __init__(self) -> None:
        import onnxscript  # The other exporter works without it.

        # The exporter converts the finished graph to the opset that the user asked for.
        super().__init__(onnxscript.opset18.version)
        self.ir = onnxscript.ir
        self.onnxscript = onnxscript
        self.body_nodes: list[Any] | None = None  # This is a list while a loop's body is built.

    def argument(self, parameter: torch.Argument, given: Any) -> Any:
        if given is None or isinstance(given, int | float):
            return given
        if given.dtype not in _TORCH_TYPES:
            raise unsupported(f"{parameter.name} of dtype {given.dtype}")
        shape = tuple(size if isinstance(size, int) else None for size in given.shape)
        return _argument(Value(self, given, _TORCH_TYPES[given.dtype], shape), shape)

    def add_node(self, kind: str, inputs: list[Any], outputs: int, **attributes: Any) -> list[Any]:
        for key, attribute in attributes.items():
            if isinstance(attribute, np.ndarray):
                attributes[key] = self.ir.tensor(attribute)
        if self.body_nodes is None:
            results = getattr(self.onnxscript.opset18, kind)(*inputs, **attributes)
            return [results] if outputs == 1 else list(results)
        results = [self._body_value() for _ in range(outputs)]
        self.body_nodes.append(self.ir.node(kind, inputs, attributes, outputs=results))
        return results

    def _body_value(self) -> Any:
        """A name in a loop's body must differ from every name in the graph around it."""
        return self.ir.Value(name=f"boxnms_loop_{next(self._serial_numbers)}")

    def _declared(self, handle: Any, dtype: torch.dtype, rank: int) -> Any:
        handle.dtype = self.ir.DataType(ONNX_TYPES[dtype])
        handle.shape = self.ir.Shape([None] * rank)
        return handle

    def add_loop(self, most: Value, start: Value, state: Value, body: LoopBody) -> Value:
        step = self._declared(self._body_value(), torch.int64, 0)
        condition = self._declared(self._body_value(), torch.bool, 0)
        before = self._declared(self._body_value(), state.dtype, 1)
        nodes = self.body_nodes = []
        go_on, after = body(Value(self, before, state.dtype))
        self.body_nodes = None
        self._declared(go_on.handle, torch.bool, 0)
        self._declared(after.handle, state.dtype, 1)
        subgraph = self.ir.Graph(
            [step, condition, before], [go_on.handle, after.handle], nodes=nodes, name="boxnms_loop"
        )
        # Given by position, the first two inputs would also be recorded among the variadic ones.
        record_loop = self.onnxscript.values.Op(self.onnxscript.opset18, "Loop")
        result = record_loop(
            M=most.handle, cond=start.handle, v_initial=[state.handle], body=subgraph
        )
        return Value(self, result, state.dtype)


class TorchScriptGraph(_ExporterGraph):
    """For `dynamo=False`, which gives each symbolic function a context to add nodes to."""

    def __init__(self, context: Any) -> None:
        super().__init__(context.opset)
        self.context = context

    def argument(self, parameter: torch.Argument, given: Any) -> Any:
        source = given.node()
        if source.mustBeNone():
            return None
        declared_type = str(parameter.type)
        if "Tensor" in declared_type:
            dtype, rank = given.type().dtype(), given.type().dim()
            if dtype is None or rank is None:
                raise unsupported(f"{parameter.name} whose dtype or rank the exporter has lost")
            # The exporter may report a traced size for an axis that is dynamic, so none is used.
            value = Value(self, given, dtype, (None,) * rank)
            return _argument(value, given.type().varyingSizes())
        if source.kind() == "onnx::Constant":
            return source.t("value").item()
        if "int" in declared_type:
            return Value(self, given, torch.int64)
        raise unsupported(f"{parameter.name} that is not a constant")

    def add_node(self, kind: str, inputs: list[Any], outputs: int, **attributes: Any) -> list[Any]:
        typed: dict[str, Any] = {}  # The end of an attribute's name gives its type.
        for key, attribute in attributes.items():
            if isinstance(attribute, np.ndarray):
                typed[f"{key}_t"] = torch.from_numpy(attribute)
            else:
                typed[f"{key}_i"] = attribute
        results = self.context.op(kind, *inputs, outputs=outputs, **typed)
        return [results] if outputs == 1 else list(results)

    @staticmethod
    def _declared(handle: Any, dtype: torch.dtype, rank: int) -> Any:
        return handle.setType(torch.TensorType.get().with_dtype(dtype).with_sizes([None] * rank))

    def add_loop(self, most: Value, start: Value, state: Value, body: LoopBody) -> Value:
        result = self.node("Loop", state.dtype, most, start, state)
        self._declared(result.handle, state.dtype, 1)
        block = result.handle.node().addBlock()
        self._declared(block.addInputToBlock(), torch.int64, 0)  # This is the number of the step.
        self._declared(block.addInputToBlock(), torch.bool, 0)  # This is whether to go on.
        before = self._declared(block.addInputToBlock(), state.dtype, 1)
        outer_context = self.context
        self.context = dataclasses.replace(outer_context, block=block)
        go_on, after = body(Value(self, before, state.dtype))
        self.context = outer_context
        block.registerOutput(go_on.handle)
        block.registerOutput(after.handle)
        return result


def _argument(value: Value, reported_shape: Sequence[int | None]) -> Value:
    """Hides that a tensor is empty. See Note [What a runtime may do]."""
    if 0 not in reported_shape:
        return value
    # OpenVINO drops the reshaping of a vector into a vector, so an axis is added for it.
    hidden = value.unsqueeze(0).with_hidden_shape()[0]
    return dataclasses.replace(value, handle=hidden.handle)
