"""The reference evaluator, less the places where it is known to be silently wrong."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import load_op

from .contrib import CONTRIB_OPERATORS, HALF_TYPES
from .functions import inlined
from .operators import OPERATORS, FirstLabelEncoder

Run = Callable[..., tuple[Any, ...]]

# The evaluator applies an operator's newest rules to older opsets, and from here on they agree.
SOUND_OPSET = 21
# NumPy would add these up in 16 bits, slowly and with a larger error than any runtime's.
SUMMING = {
    "AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "CumSum", "Einsum", "GRU", "Gemm",
    "GlobalAveragePool", "InstanceNormalization", "LSTM", "LogSoftmax",
    "LpNormalization", "LpPool", "MatMul", "RNN", "ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceMean",
    "ReduceSum", "ReduceSumSquare", "Resize", "Softmax",
}  # fmt: skip
DEFAULT_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
SEQUENCE_LENS = 4
LARGE_WEIGHT_VALUES = 2**16


def patched_evaluator(model: onnx.ModelProto, path: Path, *, widened: bool) -> ReferenceEvaluator:
    """`model` has been read from `path` without its external data."""
    parts: list[Any] = [*model.opset_import, *model.graph.node]
    for part in parts:
        # The standard domain has two spellings, and the evaluator knows one.
        part.domain = "" if part.domain == "ai.onnx" else part.domain
    # The converter raises all kinds of errors, and has no rule for some operators.
    with suppress(Exception):
        model = inlined(model)
        if any(opset.domain == "" and opset.version < SOUND_OPSET for opset in model.opset_import):
            model = _converted(model)
    onnx.load_external_data_for_model(model, str(path.parent))
    return (Widened if widened else Patched)(model, new_ops=[*OPERATORS, *CONTRIB_OPERATORS])


def _converted(model: onnx.ModelProto) -> onnx.ModelProto:
    """The converter copies a model several times over, so the large weights pass for external meanwhile."""
    weights = {}
    for tensor in model.graph.initializer:
        if tensor.HasField("raw_data") and math.prod(tensor.dims) >= LARGE_WEIGHT_VALUES:
            weights[tensor.name], tensor.data_location = tensor.raw_data, onnx.TensorProto.EXTERNAL
            tensor.ClearField("raw_data")
    try:
        model = onnx.version_converter.convert_version(model, SOUND_OPSET)
    finally:
        for tensor in model.graph.initializer:
            if tensor.name in weights:
                tensor.raw_data, tensor.data_location = weights.pop(tensor.name), onnx.TensorProto.DEFAULT
    return model


class Patched(ReferenceEvaluator):
    """Subgraphs and functions are run by evaluators of the same class."""

    def _init(self) -> None:
        super()._init()
        for node in self.rt_nodes_:
            if node.onnx_node.domain == "":
                node.run = _patched(node, self.opsets[""])

    def _load_impl(self, node: onnx.NodeProto, input_types: Any = None) -> Any:
        if node.op_type == "DequantizeLinear" and self.opsets.get("", SOUND_OPSET) < SOUND_OPSET:
            return load_op("", node.op_type, SOUND_OPSET)
        if node.op_type == "LabelEncoder" and any(a.name == "classes_strings" for a in node.attribute):
            return FirstLabelEncoder
        return super()._load_impl(node, input_types)


class Widened(Patched):
    """Rounds to 16 bits only at a Cast, as runtimes do on a processor with no 16-bit arithmetic."""

    def _init(self) -> None:
        super()._init()
        for node in self.rt_nodes_:
            node.run = partial(_on_float32, node.run)


def _patched(node: Any, opset: int) -> Run:
    op_type, run = node.onnx_node.op_type, node.run
    if op_type in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        axis = next((a.i for a in node.onnx_node.attribute if a.name == "axis"), 1)
        node.axis = -1
        run = partial(_flattened, run, axis)
    elif op_type == "BatchNormalization" and len(node.onnx_node.output) == 1 and 7 <= opset < 14:
        # It takes a momentum for a sign of training.
        node.momentum = None
    elif op_type == "ConvTranspose" and not node.has_linked_attribute and node.group > 1:
        run, node.group = partial(_by_group, run, node.group), 1
    elif op_type == "MaxPool" and not node.has_linked_attribute and node.auto_pad == "NOTSET":
        # Its other path, for a stride of 1, forgets the padding unless there are two axes.
        node._run = node._max_pool
    elif op_type in DEFAULT_ACTIVATIONS:
        _refuse_ignored_attributes(node.onnx_node)
        run = partial(_by_length, run, bool(node.layout))
    # LayerNormalization's other outputs have a type of their own.
    single = op_type == "LayerNormalization" and len(node.onnx_node.output) == 1
    return partial(_in_float32, run) if op_type in SUMMING or single else run


def _flattened(run: Run, axis: int, x: Any) -> tuple[Any, ...]:
    """Before opset 13, the softmax family works on everything from the axis on."""
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return (run(rows)[0].reshape(x.shape),)


def _by_group(run: Run, groups: int, x: Any, weights: Any, bias: Any = None) -> tuple[Any, ...]:
    """The evaluator's own grouping fails unless each group has one output channel."""
    biases = [None] * groups if bias is None else np.split(bias, groups)
    parts = zip(np.split(x, groups, axis=1), np.split(weights, groups), biases, strict=True)
    return (np.concatenate([run(*part)[0] for part in parts], axis=1),)


def _in_float32(run: Run, *inputs: Any, **options: Any) -> tuple[Any, ...]:
    half = inputs[0].dtype
    if half.name not in HALF_TYPES:
        return run(*inputs, **options)
    return tuple(output.astype(half) for output in _on_float32(run, *inputs, **options))


def _on_float32(run: Run, *inputs: Any, **options: Any) -> tuple[Any, ...]:
    halves = [hasattr(x, "dtype") and x.dtype.name in HALF_TYPES for x in inputs]
    return run(*(x.astype(np.float32) if halves[i] else x for i, x in enumerate(inputs)), **options)


def _refuse_ignored_attributes(node: onnx.NodeProto) -> None:
    given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    usual = DEFAULT_ACTIVATIONS[node.op_type]
    activations = [name.decode().lower() for name in given.get("activations", [])]
    given["activations"] = activations not in ([], usual, 2 * usual)
    for name in ("activations", "clip", "input_forget"):
        if given.get(name):
            raise NotImplementedError(f"It ignores the {name} of {node.op_type}.")


def _by_length(run: Run, batch_first: bool, *inputs: Any) -> tuple[Any, ...]:
    """The evaluator ignores sequence_lens, so give it each sequence alone, cut to its length."""
    if len(inputs) <= SEQUENCE_LENS or inputs[SEQUENCE_LENS] is None:
        return run(*inputs)
    x, weights, lengths = inputs[0], inputs[1:SEQUENCE_LENS], inputs[SEQUENCE_LENS]
    states, peepholes = inputs[SEQUENCE_LENS + 1 : SEQUENCE_LENS + 3], inputs[SEQUENCE_LENS + 3 :]
    batch_axis, time_axis = (0, 1) if batch_first else (1, 0)
    outputs = tuple(np.array(output) for output in run(x, *weights, None, *states, *peepholes))
    # Views with the batch first: Y is [sequence, direction, batch, hidden] unless it has it first already.
    axes = [0 if batch_first else 2, batch_axis, batch_axis]
    by_row = [np.moveaxis(output, axes[index], 0) for index, output in enumerate(outputs)]
    for row in np.flatnonzero(lengths < x.shape[time_axis]):
        for output in by_row:
            output[row] = 0
        if lengths[row]:
            cut = x.take([row], batch_axis).take(range(lengths[row]), time_axis)
            starts = [None if state is None else state.take([row], batch_axis) for state in states]
            for index, own in enumerate(run(cut, *weights, None, *starts, *peepholes)):
                filled = own.take(0, axes[index])
                by_row[index][row, : len(filled)] = filled
    return outputs
