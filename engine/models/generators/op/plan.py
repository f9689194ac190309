"""Fitting the params of `op` to the operator's signature. Every mistake names its key."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from onnx import AttributeProto, GraphProto, TensorProto, helper, parser

from ....core.errors import UserError, suggest
from .params import Op
from .signature import Formal, Signature, signature_of
from .tensors import DATA_TYPES, Tensor, make_constant, parse_constant, parse_data_type, parse_typed_shape

_USUAL_TYPES = [DATA_TYPES[name] for name in ("float32", "int64", "uint8", "int32", "bool", "string")]


@dataclass(frozen=True)
class NodeInput:
    name: str
    formal: Formal
    tensor: Tensor
    constant: bool


@dataclass(frozen=True)
class NodePlan:
    signature: Signature
    inputs: list[NodeInput]
    data_types: dict[str, int]
    """By input name."""
    outputs: list[str]
    attributes: list[AttributeProto]


def plan_node(params: Op) -> NodePlan:
    signature = signature_of(params)
    inputs = _inputs(params, signature)
    names = {given.name for given in inputs}
    outputs = [f"{name}_out" if name in names else name for name in signature.output_names(params.outputs)]
    return NodePlan(signature, inputs, _data_types(params, inputs), outputs, _attributes(params, signature))


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"params.{key}: {cause}{'' if cause.endswith(('.', '?')) else '.'}") from None


def _inputs(params: Op, signature: Signature) -> list[NodeInput]:
    names = [formal.name for formal in signature.inputs]
    shapes = params.shapes if isinstance(params.shapes, dict) else _name_shapes(params, signature)
    for key, table in (("shapes", shapes), ("constants", params.constants)):
        for name in table.keys() - names:
            raise UserError(f'params.{key}.{name}: {params.op} has no input "{name}". {suggest(name, names)}')
    inputs = []
    for formal in signature.inputs:
        if formal.name in shapes and formal.name in params.constants:
            raise UserError(f"params.constants.{formal.name}: it is also in params.shapes. Keep one of them.")
        if formal.name in params.constants:
            with _blaming(f"constants.{formal.name}"):
                inputs.append(
                    NodeInput(formal.name, formal, parse_constant(params.constants[formal.name]), True)
                )
        elif formal.name in shapes:
            with _blaming("shapes"):
                inputs += _fed_inputs(formal, shapes[formal.name])
        elif formal.required:
            raise UserError(
                f'params.shapes: {params.op} also needs the input "{formal.name}". Give its shape, or set '
                f"constants.{formal.name}. Its inputs are: {', '.join(names)}."
            )
    return inputs


def _name_shapes(params: Op, signature: Signature) -> dict[str, str]:
    """A comma-separated list fills the inputs that aren't constants, in order."""
    shapes = [shape for shape in str(params.shapes).split(",") if shape.strip()]
    free = [formal for formal in signature.inputs if formal.name not in params.constants]
    if free and free[-1].variadic and len(shapes) > len(free):
        shapes[len(free) - 1 :] = [",".join(shapes[len(free) - 1 :])]
    if len(shapes) > len(free):
        raise UserError(
            f"params.shapes: {len(shapes)} are given, but {params.op} has room for {len(free)}: "
            f"{', '.join(formal.name for formal in free) or 'every input is a constant'}."
        )
    return {formal.name: shape for formal, shape in zip(free, shapes, strict=False)}


def _fed_inputs(formal: Formal, shapes: str) -> list[NodeInput]:
    if not formal.variadic:
        return [NodeInput(formal.name, formal, parse_typed_shape(shapes), False)]
    tensors = map(parse_typed_shape, shapes.split(","))
    return [
        NodeInput(f"{formal.name}_{index}", formal, tensor, False) for index, tensor in enumerate(tensors)
    ]


def _data_types(params: Op, inputs: list[NodeInput]) -> dict[str, int]:
    """An input's own type, else that of one that must match it, else `dtype`, else the most usual."""
    with _blaming("dtype"):
        preferred = [parse_data_type(params.dtype)] if params.dtype else []
    bound = {given.formal.type_variable: given.tensor.data_type for given in inputs if given.tensor.data_type}
    chosen = {}
    for given in inputs:
        allowed = given.formal.data_types
        if not allowed:
            raise UserError(
                f'params.op: the input "{given.name}" of {params.op} is not a tensor or a sequence.'
            )
        usual = next(code for code in (*preferred, *_USUAL_TYPES, *allowed) if code in allowed)
        chosen[given.name] = given.tensor.data_type or bound.get(given.formal.type_variable) or usual
        if chosen[given.name] not in allowed:
            raise _type_refused("constants" if given.constant else "shapes", params, given)
    if preferred and inputs and preferred[0] not in chosen.values():
        raise _type_refused("dtype", params, inputs[0])
    return chosen


def _type_refused(key: str, params: Op, given: NodeInput) -> UserError:
    allowed = [name for name, code in DATA_TYPES.items() if code in given.formal.data_types]
    return UserError(f'params.{key}: the input "{given.name}" of {params.op} takes {", ".join(allowed)}.')


def _attributes(params: Op, signature: Signature) -> list[AttributeProto]:
    declared = signature.schema.attributes if signature.schema else {}
    for name in (name for name, attribute in declared.items() if attribute.required):
        if name not in params.attributes and params.attributes.keys() <= declared.keys():
            raise UserError(f'params.attributes: {params.op} needs the attribute "{name}".')
    attributes = []
    for name, value in sorted(params.attributes.items()):
        with _blaming(f"attributes.{name}"):
            if signature.schema and name not in declared:
                raise ValueError(
                    f"{params.op} has no such attribute at opset {signature.opset}. {suggest(name, declared)}"
                )
            kind: Any = declared[name].type if declared else None
            attributes.append(_attribute(name, value, kind and int(kind)))
    return attributes


def _attribute(name: str, value: Any, kind: Any) -> AttributeProto:
    match kind, value:
        case AttributeProto.FLOAT, int():
            value = float(value)
        case AttributeProto.FLOATS, list():
            value = [float(item) for item in value]
        case AttributeProto.INT, str() if name == "to" or name.endswith("type"):
            value = parse_data_type(value)
        case AttributeProto.GRAPH, str():
            value = _graph(value)
        case AttributeProto.TENSOR, _:
            tensor = parse_constant(value)
            value = make_constant(tensor, tensor.data_type or TensorProto.FLOAT, [0], name)
    try:
        return helper.make_attribute(name, value, attr_type=kind)
    except (TypeError, ValueError, AssertionError):
        wanted = AttributeProto.AttributeType.Name(kind).lower() if kind else "a number, a string or a list"
        raise ValueError(f"it takes {wanted}, not {value!r}") from None


def _graph(text: str) -> GraphProto:
    try:
        return parser.parse_graph(text)
    except parser.ParseError:
        raise ValueError(
            'it takes a graph in ONNX\'s text syntax, like "body (float[2] a) => (float[2] b) { b = Neg(a) }"'
        ) from None
