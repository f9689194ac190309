import numpy as np
import pytest
from onnx import TensorProto as T

from nightlap.engine.runtimes.environments.resolve import resolve_environment
from nightlap.engine.suite.target import parse_target
from support.judging import judged, node, normal, store_data_set
from support.models import save_model, tensor

pytestmark = pytest.mark.index


def on_opencv_4(model, **options):
    environment = resolve_environment(parse_target("opencv==4.8.1.78"))
    return judged(model, target={"runtime": "opencv"}, environment=environment, **options)


@pytest.fixture
def model(tmp_path):
    nodes = [
        node("ReduceSum", "x", "v", axes=[1], keepdims=0),
        node("ReduceMean", "x", "s", keepdims=0),
        node("ArgMax", "x", "i", axis=1, keepdims=0),
    ]
    outputs = [tensor("v", [3]), tensor("s", []), tensor("i", [3], T.INT64)]
    return save_model(tmp_path / "case" / "model.onnx", nodes, [tensor("x", [3, 5])], outputs, opset=11)


def test_a_column_for_a_vector_and_floats_for_indices_are_no_mismatch(model):
    result = on_opencv_4(model)
    assert result.status == "ok"
    assert [(info.type, info.shape) for info in result.outputs] == [
        ("float32", shape) for shape in ([3, 1], [1, 1], [3, 1])
    ]


def test_a_wrong_index_is_still_a_mismatch_and_no_node_is_blamed_for_its_shape(model):
    x = normal(3, 5)
    stored = [x.sum(1), np.asarray(x.mean()), x.argmax(1) + np.array([0, 1, 0])]
    result = on_opencv_4(store_data_set(model.parent, [x], stored), diagnose=True)
    assert result.status == "mismatch"
    assert 'Output "i" differs in 1 of 3 values' in result.reason
    assert "check the stored output" in result.reason
