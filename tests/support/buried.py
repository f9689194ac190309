"""Networks with a fault in the middle, as net.onnx in the working folder."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from nightlap.tests.support.models import save_model, tensor


def buried(middle, weights=None, opset=17, channels=4, side=12):
    """`middle` reads "a" and writes "b", between three convolutions on each side."""
    random, nodes, weights, previous = np.random.default_rng(0), [], dict(weights or {}), "x"
    for layer, result in enumerate(["h0", "h1", "a", "h3", "h4", "y"]):
        if layer == 3:
            nodes, previous = nodes + middle, "b"
        size = (channels, channels, 3, 3)
        weights[f"w{layer}"] = (random.standard_normal(size) / (9 * channels) ** 0.5).astype(np.float32)
        nodes.append(helper.make_node("Conv", [previous, f"w{layer}"], [f"c{layer}"], pads=[1] * 4))
        nodes.append(helper.make_node("LeakyRelu", [f"c{layer}"], [result], alpha=0.9))
        previous = result
    inputs, outputs = [tensor("x", [1, channels, side, side])], [tensor("y", [1, channels, None, None])]
    return save_model(Path("net.onnx"), nodes, inputs, outputs, weights, opset=opset, ir_version=9)


def buried_gelu():
    """onnxruntime fuses these into Gelu, which it may then approximate."""
    steps = [("Div", "a root2", "d"), ("Erf", "d", "e"), ("Add", "e one", "s"), ("Mul", "a s", "m")]
    nodes = [
        helper.make_node(op, read.split(), [made]) for op, read, made in [*steps, ("Mul", "m half", "b")]
    ]
    constants = {"root2": 2**0.5, "one": 1, "half": 0.5}
    nodes = [
        helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.float32(value)))
        for name, value in constants.items()
    ] + nodes
    # It only approximates a Gelu that follows a MatMul, or whose input has a known last size.
    buried([helper.make_node("MatMul", ["a", "mix"], ["p"]), *renamed(nodes)], {"mix": np.eye(12, dtype="f")})


def renamed(nodes):
    for node in nodes:
        node.input[:] = ["p" if name == "a" else name for name in node.input]
    return nodes
