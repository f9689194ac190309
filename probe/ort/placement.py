"""Where the nodes ran, and whether what stayed on the CPU is real work."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..adapter import Refusal
from .trace import Event

Tensor = tuple[str, tuple[int, ...]]
"""An element type and a shape."""

_CPU = "CPUExecutionProvider"
_COPIES = {"MemcpyFromHost", "MemcpyToHost"}
# These compute nothing, whatever their tensors' size. The nodes of a subgraph are judged by themselves.
_NO_ARITHMETIC = {
    *("Shape", "Size", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Constant"),
    *("If", "Loop", "Scan"),
}
# What exporters use to work out masks and positions from the inputs.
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
SMALL = 100
"""The most elements of a constant that onnxruntime lets a shape calculation take to the CPU."""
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


def cpu_work(kernels: list[Event]) -> dict[str, int]:
    """The operators that computed on data on the CPU, with their counts.

    onnxruntime keeps a node there on purpose, whatever its operator, if it reads only what follows from
    shapes, and small tensors (fallback_cpu_capability.cc). A trace doesn't name tensors, so what follows
    from a shape is known here by its type and its own shape.
    """
    derived: set[Tensor] = set()
    work = []
    for event in kernels:
        provider, op_type = _placed(event)
        inputs, outputs = _tensors(event, "input_type_shape"), _tensors(event, "output_type_shape")
        data = [each for each in inputs if each not in derived and math.prod(each[1]) > SMALL]
        from_shapes = provider == _CPU and not data and not derived.isdisjoint(inputs)
        if op_type in ("Shape", "Size") or from_shapes:
            derived.update(outputs)
        else:
            derived -= {each for each in outputs if math.prod(each[1]) > SMALL}
        if provider == _CPU and op_type not in _NO_ARITHMETIC | _COPIES:
            on_masks = op_type in _BOOKKEEPING and not any(_is_float(kind) for kind, _ in data)
            large = any(math.prod(shape) > MAX_ELEMENTS for _, shape in inputs + outputs)
            if large or not (from_shapes or on_masks):
                work.append(event)
    return dict(Counter(op_type for _, op_type in traced_nodes(work)).most_common())


def refuse_cpu_work(provider: str, kernels: list[Event], allowed: bool = False) -> None:
    """Raise `fallback` unless the traced run did its real work with `provider`; if `allowed`, some of it."""
    if not allowed and (work := cpu_work(kernels)):
        listed = ", ".join(f"{op_type} ({count})" for op_type, count in list(work.items())[:6])
        raise Refusal(
            "fallback",
            f"{provider} left real work on the CPU: {listed}. Its time would not be the device's. "
            "Replace those operators or, if the model is served so, set  options.allow_cpu_nodes = true.",
        )
    # TensorRT is given the copies to and from CUDA's nodes, even when it has none of its own.
    if not any(ran_on == provider and op_type not in _COPIES for ran_on, op_type in traced_nodes(kernels)):
        raise Refusal("fallback", f"{provider} took none of the model's nodes.")


def _placed(event: Event) -> tuple[str, str]:
    return event["args"]["provider"], event["args"]["op_name"]


def _is_float(kind: str) -> bool:
    return "float" in kind.lower() or kind == "double"


def _tensors(event: Event, key: str) -> list[Tensor]:
    return [(kind, tuple(shape)) for each in event["args"].get(key, []) for kind, shape in each.items()]
