"""What an operator takes and gives, from ONNX's schema."""

from dataclasses import dataclass
from functools import cache

from onnx import TensorProto, defs

from ....core.errors import UserError, suggest
from ..graph import OPSET
from .params import Op
from .tensors import DATA_TYPES

_DEFAULT_OPSETS = {"": OPSET, "ai.onnx.ml": 3}
"""The newest that onnxruntime 1.16 loads. ONNX has the schemas of these domains."""
_UNKNOWN_INPUTS = 32
_Option = defs.OpSchema.FormalParameterOption


@dataclass(frozen=True)
class Formal:
    """One input, as the operator declares it."""

    name: str
    type_variable: str
    """Inputs that share it have one type."""
    data_types: tuple[int, ...]
    required: bool = False
    variadic: bool = False
    sequence: bool = False


@dataclass(frozen=True)
class Signature:
    opset: int
    inputs: tuple[Formal, ...]
    schema: defs.OpSchema | None
    """None for a runtime's own operators, which can't be checked until the runtime loads them."""

    def output_names(self, count: int | None) -> list[str]:
        if self.schema is None:
            return [f"output_{index}" for index in range(count or 1)]
        count = count or max(self.schema.min_output, 1)
        if not self.schema.min_output <= count <= self.schema.max_output:
            raise UserError(f"params.outputs: {self.schema.name} can't have {count} outputs.")
        *names, last = (formal.name for formal in self.schema.outputs)
        variadic = self.schema.outputs[-1].option == _Option.Variadic
        return [*names, *([f"{last}_{index}" for index in range(count)] if variadic else [last])][:count]


def signature_of(params: Op) -> Signature:
    if params.domain not in _DEFAULT_OPSETS:
        names = (f"input_{index}" for index in range(_UNKNOWN_INPUTS))
        formals = tuple(Formal(name, name, tuple(DATA_TYPES.values())) for name in names)
        return Signature(params.opset or 1, formals, None)
    first_opsets = _first_opsets(params.domain)
    if params.op not in first_opsets:
        raise UserError(f'params.op: ONNX has no operator "{params.op}". {suggest(params.op, first_opsets)}')
    opset = params.opset or max(_DEFAULT_OPSETS[params.domain], first_opsets[params.op])
    if opset < first_opsets[params.op]:
        raise UserError(f"params.opset: {params.op} needs opset {first_opsets[params.op]} or later.")
    schema = defs.get_schema(params.op, opset, params.domain)
    if schema.deprecated and params.opset is None:
        return signature_of(params.model_copy(update={"opset": _working_opset(schema)}))
    return Signature(opset, tuple(map(_formal, schema.inputs)), schema)


def _working_opset(deprecated: defs.OpSchema) -> int:
    """Where the operator came back (GroupNormalization), or else the last opset before it went."""
    newest = defs.get_schema(deprecated.name, deprecated.domain)
    return deprecated.since_version - 1 if newest.deprecated else newest.since_version


@cache
def _first_opsets(domain: str) -> dict[str, int]:
    schemas = sorted(defs.get_all_schemas_with_history(), key=lambda schema: -schema.since_version)
    return {schema.name: schema.since_version for schema in schemas if schema.domain == domain}


def _formal(declared: defs.OpSchema.FormalParameter) -> Formal:
    tensors, sequences = (_data_types(declared, kind) for kind in ("tensor({})", "seq(tensor({}))"))
    return Formal(
        name=declared.name,
        type_variable=declared.type_str,
        data_types=tensors or sequences,
        required=declared.option != _Option.Optional and declared.min_arity > 0,
        variadic=declared.option == _Option.Variadic,
        sequence=not tensors,
    )


def _data_types(declared: defs.OpSchema.FormalParameter, spelling: str) -> tuple[int, ...]:
    codes = TensorProto.DataType.items()
    return tuple(code for name, code in codes if spelling.format(name.lower()) in declared.types)
