"""The child process that makes another form of a model, with onnxruntime's own tools.

It reads one request as JSON from standard input. A crash here is only a candidate's status.
"""

import json
import platform
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx
from onnxruntime import quantization

from ....probe import chunks
from ....probe.values import Value, read_values

_PER_CHANNEL_OPSET = 13
"""The first in which DequantizeLinear takes a scale for each channel."""


def simplify(source: str, result: str, sizes: Mapping[str, int]) -> None:
    """Fold constants, once the dims in `sizes` are fixed. Every node gets a name of its own."""
    from onnxruntime.tools.onnx_model_utils import iterate_graph_per_node_func, make_dim_param_fixed

    model = onnx.load(source)
    for name, size in sizes.items():
        make_dim_param_fixed(model.graph, name, size)
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if (unnamed := f"{value.name}:{axis}") in sizes:
                dim.dim_value = sizes[unnamed]
    onnx.save(model, result)
    quantization.quant_pre_process(result, result, skip_symbolic_shape=True)
    model, seen = onnx.load(result), Counter[str]()

    def name_node(node: onnx.NodeProto) -> None:
        name = node.name or f"{node.op_type}_{node.output[0]}"
        node.name = f"{name}_{seen[name]}" if seen[name] else name
        seen[name] += 1

    iterate_graph_per_node_func(model.graph, name_node)
    onnx.save(model, result)


def dynamic_int8(source: str, result: str, nodes: Sequence[str], op_types: Sequence[str]) -> None:
    quantization.quantize_dynamic(
        source,
        result,
        # It first rewrites each Gemm as a MatMul, under this name.
        op_types_to_quantize=[*({*op_types} - {"Gemm"}), "MatMul"],
        nodes_to_quantize=[*nodes, *(f"{name}_MatMul" for name in nodes)],
        per_channel=True,
        reduce_range=_saturates(),
        extra_options={"EnableSubgraph": True},
    )


def static_int8(
    source: str,
    result: str,
    nodes: Sequence[str],
    op_types: Sequence[str],
    batches: Sequence[str],
    rows: int | None,
) -> None:
    """`rows` is the batch size of a model that takes no other."""
    calls, model = _calls(batches, rows), onnx.load(source)
    if (
        next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        < _PER_CHANNEL_OPSET
    ):
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    quantization.quantize_static(
        model,
        result,
        SimpleNamespace(get_next=lambda: next(calls, None)),
        op_types_to_quantize=op_types,
        nodes_to_quantize=nodes,
        per_channel=True,
        reduce_range=_saturates(),
        activation_type=quantization.QuantType.QUInt8,
        calibration_cache_path=Path(result).with_name(f"{Path(source).stem}.ranges.json"),
        # A product can give floats at no cost, and logits in eight bits would tie.
        extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]},
    )


def float16(source: str, result: str, float_nodes: Sequence[str]) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(source, keep_io_types=True, node_block_list=float_nodes))
    # The casts that it adds stand at the end of the graph, which breaks ONNX's rule of order.
    model.topological_sort(is_deterministic=True)
    onnx.save(model.model, result)


def _calls(batches: Sequence[str], rows: int | None) -> Iterator[Mapping[str, Value]]:
    for path in batches:
        for part in chunks.split(read_values(Path(path)), rows):
            yield {
                name: value.take(range(rows), axis=0, mode="wrap") if rows and value.ndim else value
                for name, value in part.items()
            }


def _saturates() -> bool:
    """Without VNNI, x86 adds pairs of 8-bit products in 16 bits."""
    return platform.machine() == "x86_64" and not re.search(r"_vnni\b", Path("/proc/cpuinfo").read_text())


if __name__ == "__main__":
    request: dict[str, Any] = json.load(sys.stdin)
    globals()[request.pop("function")](**request)
