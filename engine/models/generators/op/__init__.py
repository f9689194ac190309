"""Any single operator. It has no oracle of its own, so it is judged as a user's model is."""

from functools import partial

from onnx import GraphProto, ModelProto, ValueInfoProto, helper, shape_inference
from onnx.checker import ValidationError

from ....core.errors import UserError
from ..design import Design, Generator
from ..graph import make_model
from .params import Op
from .plan import NodeInput, NodePlan, plan_node
from .tensors import make_constant


def design(params: Op, seed: int) -> Design:
    return Design(build=partial(_build, params, plan_node(params), seed))


def _build(params: Op, plan: NodePlan, seed: int) -> ModelProto:
    try:
        model = make_model(_graph(params, plan, seed), plan.signature.opset, params.domain)
        # This gives the outputs their types and shapes.
        return shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (shape_inference.InferenceError, ValidationError, ValueError, TypeError, OverflowError) as error:
        cause = str(error).strip().rpartition("Error] ")[2].rstrip(".")
        raise UserError(
            f"The shapes, constants and attributes in params don't make a valid {params.op}: {cause}."
        ) from error


def _graph(params: Op, plan: NodePlan, seed: int) -> GraphProto:
    node = helper.make_node(params.op, _input_names(plan), plan.outputs, params.op, domain=params.domain)
    node.attribute.extend(plan.attributes)
    fed = [_declare(given, plan.data_types[given.name]) for given in plan.inputs if not given.constant]
    constants = [
        make_constant(given.tensor, plan.data_types[given.name], (seed, index, 1), given.name)
        for index, given in enumerate(plan.inputs)
        if given.constant
    ]
    return helper.make_graph(
        [node], params.op, fed, [ValueInfoProto(name=n) for n in plan.outputs], constants
    )


def _input_names(plan: NodePlan) -> list[str]:
    """An optional input that is skipped has an empty name."""
    names: list[str] = []
    for given in plan.inputs:
        names += [""] * (plan.signature.inputs.index(given.formal) - len(names))
        names.append(given.name)
    return names


def _declare(given: NodeInput, data_type: int) -> ValueInfoProto:
    declare = (
        helper.make_tensor_sequence_value_info if given.formal.sequence else helper.make_tensor_value_info
    )
    return declare(given.name, data_type, given.tensor.shape)


GENERATOR = Generator("op", Op, design)
