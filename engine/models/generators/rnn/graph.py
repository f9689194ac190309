"""Writing a graph as nested calls."""

from typing import Any

import numpy as np
from onnx import GraphProto, helper, numpy_helper

from ..design import Array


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
