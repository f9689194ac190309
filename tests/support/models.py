"""Small ONNX models, built in code."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def tensor(name, shape, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def save_model(path, nodes, inputs, outputs, weights=None, *, opset=17, ir_version=8, **save_options):
    """Write a model from nodes, `tensor`s and a dict of NumPy weights, and return its path."""
    initializers = [numpy_helper.from_array(np.asarray(v), name) for name, v in (weights or {}).items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **save_options)
    return path


def dense(path, layers=2, width=16, batch="batch", seed=0):
    """MatMul and Tanh, `layers` times, from `x` to `y`."""
    random = np.random.default_rng(seed)
    nodes, weights, previous = [], {}, "x"
    for layer in range(layers):
        result = "y" if layer == layers - 1 else f"h{layer}"
        weights[f"w{layer}"] = (random.standard_normal((width, width)) / width**0.5).astype(np.float32)
        nodes.append(helper.make_node("MatMul", [previous, f"w{layer}"], [f"m{layer}"], f"matmul{layer}"))
        nodes.append(helper.make_node("Tanh", [f"m{layer}"], [result], f"tanh{layer}"))
        previous = result
    return save_model(path, nodes, [tensor("x", [batch, width])], [tensor("y", [batch, width])], weights)
