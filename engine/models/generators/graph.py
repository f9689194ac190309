"""Building an ONNX graph. Loading a suite needn't wait for onnx, so generators import this only to build."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from .design import Array

OPSET = 19
"""The newest that onnxruntime 1.16 loads."""
_IR_VERSION = 9
"""The newest that onnxruntime 1.16 loads."""


def make_model(graph: GraphProto, opset: int = OPSET, domain: str = "") -> ModelProto:
    """It names no release of nightlap or ONNX: an upgrade must not look like a change of model."""
    opsets = [helper.make_opsetid(domain, opset), *([helper.make_opsetid("", OPSET)] if domain else [])]
    ir_version = max(_IR_VERSION, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    return ModelProto(ir_version=ir_version, producer_name="nightlap", graph=graph, opset_import=opsets)


def floats(name: str, shape: Sequence[int | str]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


class Graph:
    """Appends to a graph. Each method returns the name of what it added, which starts with `prefix`."""

    def __init__(self, proto: GraphProto, prefix: str) -> None:
        self.proto = proto
        self.prefix = prefix

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.node_with_outputs(1, op_type, *inputs, **attributes)[0]

    def node_with_outputs(self, count: int, op_type: str, *inputs: str, **attributes: Any) -> list[str]:
        name = f"{self.prefix}_{op_type}_{len(self.proto.node)}"
        outputs = [f"{name}_{index}" for index in range(count)]
        self.proto.node.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return outputs

    def constant(self, array: Array) -> str:
        name = f"{self.prefix}_constant_{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name

    def integers(self, values: int | list[int]) -> str:
        return self.constant(np.array(values, np.int64))
