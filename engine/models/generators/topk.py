"""One TopK node, with both of its outputs."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from .design import Array, Design, floats, make_model
from .params import TopK


def design(params: TopK, seed: int) -> Design:
    return Design(build=partial(_build, params), oracle=partial(_oracle, params))


def _build(params: TopK) -> ModelProto:
    shape = list(params.shape)
    shape[params.axis] = params.k
    node = helper.make_node(
        "TopK", ["x", "k"], ["values", "indices"], "topk", axis=params.axis, largest=int(params.largest)
    )
    outputs = [floats("values", shape), helper.make_tensor_value_info("indices", TensorProto.INT64, shape)]
    k = numpy_helper.from_array(np.array([params.k], np.int64), "k")
    return make_model(helper.make_graph([node], "topk", [floats("x", params.shape)], outputs, [k]))


def _oracle(params: TopK, inputs: Mapping[str, Array]) -> dict[str, Array]:
    x = inputs["x"]
    # ONNX breaks ties by the lower index, as a stable sort does.
    order = np.argsort(-x if params.largest else x, axis=params.axis, kind="stable")
    indices = order.take(range(params.k), axis=params.axis).astype(np.int64)
    return {"values": np.take_along_axis(x, indices, params.axis), "indices": indices}
