"""Inlining a model's local functions. ONNX's own inliner forgets their default attributes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx
import onnx.inliner


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Callers go before what they call, since only then is it known which attributes a call leaves out."""
    while model.functions:
        _fill_defaults(model, model.graph.node)
        called = {(node.domain, node.op_type) for each in model.functions for node in _nodes(each.node)}
        outermost = sorted({(each.domain, each.name) for each in model.functions} - called)
        flatter = onnx.inliner.inline_selected_functions(model, outermost) if outermost else model
        if len(flatter.functions) == len(model.functions):
            # The rest import another opset than the model's, and stay as calls.
            for function in model.functions:
                _fill_defaults(model, function.node)
            break
        model = flatter
    return model


def _fill_defaults(model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto]) -> None:
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    for node in _nodes(nodes):
        given = {attribute.name for attribute in node.attribute}
        own: Iterable[onnx.AttributeProto] = defaults.get((node.domain, node.op_type, node.overload), [])
        node.attribute.extend(default for default in own if default.name not in given)


def _nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nodes(graph.node)
