"""Where the nodes ran, and whether what stayed on the CPU is real work."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..adapter import Refusal
from .trace import Event

_CPU = "CPUExecutionProvider"
_COPIES = {"MemcpyFromHost", "MemcpyToHost"}
# These compute nothing, whatever their tensors' size. The nodes of a subgraph are judged by themselves.
_NO_ARITHMETIC = {
    *("Shape", "Size", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Constant"),
    *("If", "Loop", "Scan"),
}
# What exporters use to work out shapes, masks and positions, which providers leave on the CPU on purpose.
_BOOKKEEPING = {
    *(
        "Gather",
        "Slice",
        "Concat",
        "Split",
        "Transpose",
        "Cast",
        "Range",
        "ConstantOfShape",
        "Expand",
        "Tile",
    ),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Min", "Max", "Floor", "Ceil", "Sqrt", "Pow", "Clip"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or", "Where", "Reciprocal"),
    *("ReduceProd", "ReduceSum", "ReduceMin", "ReduceMax", "CumSum", "ScatterND", "ScatterElements"),
}
MAX_FLOATS = 16
"""A node that reads more floats than a tensor's scales or sizes would hold is computing on data."""
MAX_ELEMENTS = 65_536
"""A mask of 128 sequences of 512 tokens."""


def summarise(nodes: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Fields of the record `Placement`, from each node's provider and operator type."""
    work = [(provider, op_type) for provider, op_type in nodes if op_type not in _COPIES]
    on_cpu = Counter(op_type for provider, op_type in work if provider == _CPU)
    return {"device_nodes": len(work) - sum(on_cpu.values()), "cpu_nodes": dict(on_cpu)}


def assigned_nodes(session: Any) -> list[tuple[str, str]] | None:
    """Each node's provider and operator type, on releases that can tell without a run."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    parts = session.get_provider_graph_assignment_info()
    return [(part.ep_name, node.op_type) for part in parts for node in part.get_nodes()]


def traced_nodes(kernels: list[Event]) -> list[tuple[str, str]]:
    return list({event["name"]: _placed(event) for event in kernels}.values())


def refuse_cpu_work(provider: str, kernels: list[Event]) -> None:
    """Raise `fallback` unless the traced run did its real work with `provider`."""
    work = Counter(
        op_type for _, op_type in traced_nodes([event for event in kernels if _is_cpu_work(event)])
    )
    if work:
        listed = ", ".join(f"{op_type} ({count})" for op_type, count in work.most_common(6))
        raise Refusal(
            "fallback",
            f"{provider} left real work on the CPU: {listed}. Its time would not be the device's. "
            "Replace those operators, or measure this model on a CPU target.",
        )
    # TensorRT is given the copies to and from CUDA's nodes, even when it has none of its own.
    if not any(ran_on == provider and op_type not in _COPIES for ran_on, op_type in traced_nodes(kernels)):
        raise Refusal("fallback", f"{provider} took none of the model's nodes.")


def _placed(event: Event) -> tuple[str, str]:
    return event["args"]["provider"], event["args"]["op_name"]


def _is_cpu_work(event: Event) -> bool:
    provider, op_type = _placed(event)
    if provider != _CPU or op_type in _NO_ARITHMETIC | _COPIES:
        return False
    inputs, outputs = _tensors(event, "input_type_shape"), _tensors(event, "output_type_shape")
    reads_data = any(
        size > MAX_FLOATS for kind, size in inputs if "float" in kind.lower() or kind == "double"
    )
    return (
        op_type not in _BOOKKEEPING or reads_data or any(size > MAX_ELEMENTS for _, size in inputs + outputs)
    )


def _tensors(event: Event, key: str) -> list[tuple[str, int]]:
    return [(kind, math.prod(shape)) for each in event["args"].get(key, []) for kind, shape in each.items()]
