import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper

from nightlap.engine.core.errors import NotMeasured, UserError
from nightlap.engine.core.plugins import load_plugin
from support.sources import generated

X = np.array([[3, -1, 2], [0, 5, -4]], np.float32)


def run(params, **inputs):
    return onnxruntime.InferenceSession(generated("op", **params).path).run(None, inputs)


def graph(**params):
    return onnx.load(generated("op", **params).path).graph


@pytest.mark.parametrize(
    ("params", "inputs", "expected"),
    [
        ({"op": "MatMul", "shapes": "2x3, 3x2"}, {"A": X, "B": X.T}, [X @ X.T]),
        ({"op": "Sub", "shapes": "2x3", "constants": {"A": 10}}, {"B": X}, [10 - X]),
        ({"op": "Clip", "shapes": "2x3", "constants": {"max": 1}}, {"input": X}, [np.minimum(X, 1)]),
        (
            {"op": "Clip", "shapes": {"input": "2x3", "max": "scalar"}},
            {"input": X, "max": np.array(1, "f")},
            [np.minimum(X, 1)],
        ),
        ({"op": "Reshape", "shapes": "2x3", "constants": {"shape": [3, -1]}}, {"data": X}, [X.reshape(3, 2)]),
        ({"op": "LeakyRelu", "shapes": "2x3", "attributes": {"alpha": 2}}, {"X": X}, [np.minimum(X, 2 * X)]),
        ({"op": "Cast", "shapes": "2x3", "attributes": {"to": "int8"}}, {"input": X}, [X.astype(np.int8)]),
        ({"op": "Neg", "shapes": "2x3", "dtype": "double"}, {"X": X.astype(float)}, [-X.astype(float)]),
        (
            {"op": "Where", "shapes": "2x3, 2x3", "constants": {"Y": 0}},
            {"condition": X > 0, "X": X},
            [X.clip(0)],
        ),
        (
            {"op": "Sum", "shapes": "2x3, 2x3, 3"},
            {"data_0_0": X, "data_0_1": X, "data_0_2": X[0]},
            [2 * X + X[0]],
        ),
        (
            {"op": "Split", "shapes": "2x3", "attributes": {"num_outputs": 2}, "outputs": 2},
            {"input": X},
            [X[:1], X[1:]],
        ),
        (
            {
                "op": "ConstantOfShape",
                "constants": {"input": [2]},
                "attributes": {"value": {"values": [7], "dtype": "int32"}},
            },
            {},
            [np.array([7, 7], np.int32)],
        ),
        (
            {"op": "SequenceAt", "shapes": "3", "constants": {"position": 1}},
            {"input_sequence": list(X)},
            [X[1]],
        ),
        (
            {"op": "Binarizer", "domain": "ai.onnx.ml", "shapes": "2x3", "attributes": {"threshold": 2}},
            {"X": X},
            [(X > 2).astype(np.float32)],
        ),
        (
            {
                "op": "FusedMatMul",
                "domain": "com.microsoft",
                "shapes": "2x3, 2x3",
                "attributes": {"transB": 1},
            },
            {"input_0": X, "input_1": X},
            [X @ X.T],
        ),
        (
            {
                "op": "Scan",
                "shapes": "2x3",
                "attributes": {
                    "num_scan_inputs": 1,
                    "body": "body (float[3] a) => (float[3] b) { b = Neg(a) }",
                },
            },
            {"initial_state_and_scan_inputs_0": X},
            [-X],
        ),
    ],
    ids=lambda value: value.get("op", "") if isinstance(value, dict) else "",
)
def test_an_operator_computes_what_its_params_say(params, inputs, expected):
    for actual, wanted in zip(run(params, **inputs), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_outputs_get_their_types_and_shapes():
    values, indices = graph(op="TopK", shapes="10x6", constants={"K": [2]}).output
    assert [value.type.tensor_type.elem_type for value in (values, indices)] == [1, TensorProto.INT64]
    assert [dim.dim_value for dim in indices.type.tensor_type.shape.dim] == [10, 2]


def test_inputs_that_must_match_share_a_type_and_indices_keep_theirs():
    types = [v.type.tensor_type.elem_type for v in graph(op="ScatterElements", shapes="4:int8, 2, 2").input]
    assert types == [TensorProto.INT8, TensorProto.INT64, TensorProto.INT8]


def test_a_constant_given_as_a_shape_is_seeded_and_keeps_to_its_range():
    constants = {
        "scale": "64",
        "B": "64",
        "input_mean": "64",
        "input_var": {"shape": 64, "low": 1, "high": 2},
    }
    params = {"op": "BatchNormalization", "shapes": "1x64", "constants": constants}
    scale, bias, _, variance = map(numpy_helper.to_array, graph(**params).initializer)
    assert scale.min() < 0 < scale.max()
    assert not np.array_equal(scale, bias)
    assert 1 <= variance.min() < variance.max() <= 2
    assert generated("op", **params).sha256 != generated("op", seed=1, **params).sha256


@pytest.mark.parametrize(
    ("params", "opset"),
    [
        ({"op": "Gelu"}, 20),
        ({"op": "Softmax", "opset": 11}, 11),
        ({"op": "Upsample", "constants": {"scales": [1, 2]}}, 9),
    ],
)
def test_the_opset_is_one_that_has_the_operator(params, opset):
    assert onnx.load(generated("op", shapes="2x3", **params).path).opset_import[0].version == opset


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"opp": "Relu"}, 'Did you mean "op"?'),
        ({"op": "conv"}, 'params.op: ONNX has no operator "conv". Did you mean "Conv"?'),
        ({"op": "Conv", "shapes": "1x3x8x8"}, 'also needs the input "W"'),
        ({"op": "Conv", "shapes": "1x3x8x8", "constants": {"w": "4"}}, 'Did you mean "W"?'),
        ({"op": "Relu", "shapes": "2, 2"}, "2 are given, but Relu has room for 1"),
        ({"op": "Relu", "shapes": "2by3"}, "is not a shape"),
        ({"op": "Relu", "shapes": {"X": "2"}, "constants": {"X": 1}}, "also in params.shapes"),
        ({"op": "Relu", "shapes": "2", "outputs": 2}, "can't have 2 outputs"),
        ({"op": "Sqrt", "shapes": "2", "dtype": "int32"}, "takes float32"),
        ({"op": "Sqrt", "shapes": "2:int32"}, "takes float32"),
        ({"op": "Softmax", "shapes": "2", "attributes": {"axes": 1}}, 'Did you mean "axis"?'),
        (
            {"op": "Softmax", "shapes": "2", "attributes": {"axis": "last"}},
            "params.attributes.axis: it takes int",
        ),
        ({"op": "Concat", "shapes": "2, 2"}, 'needs the attribute "axis"'),
        ({"op": "Gelu", "shapes": "2", "opset": 19}, "needs opset 20"),
        ({"op": "Add", "shapes": "2", "constants": {"B": {"shap": 2}}}, 'Did you mean "shape"?'),
        ({"op": "Add", "shapes": "2", "constants": {"B": {"shape": 3, "values": [1, 2]}}}, "don't fill"),
        ({"op": "Add", "shapes": "2", "constants": {"B": "100000x100000"}}, "the limit is"),
    ],
)
def test_a_mistake_is_caught_as_the_suite_loads(params, message):
    with pytest.raises(UserError) as raised:
        load_plugin("generator", "op").check(params)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"op": "MatMul", "shapes": "2x3, 4x5"}, "Incompatible dimensions"),
        ({"op": "Reshape", "shapes": "2x3", "constants": {"shape": [1.5, 4]}}, "don't fit its type, int64"),
    ],
)
def test_shapes_or_values_that_the_operator_rejects_are_invalid(params, cause):
    with pytest.raises(NotMeasured, match=cause) as raised:
        generated("op", **params)
    assert raised.value.status == "invalid"
