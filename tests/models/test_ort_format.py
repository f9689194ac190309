import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto as T
from onnx import helper

from nightlap.engine.suite.folders import find_models
from support.command import nightlap
from support.judging import inputs_of, judged, node, normal, refusal
from support.models import save_model, tensor


@pytest.fixture
def converted(tmp_path):
    """Converting fuses Relu into Gemm, which then stands last in the file."""
    branch = helper.make_graph([node("Neg", "r", "n")], "branch", [], [tensor("n", None)])
    nodes = [node("Gather", "tx", "e"), node("Gemm", "ew", "g"), node("Relu", "g", "r")]
    nodes.append(node("If", "c", "y", then_branch=branch, else_branch=branch))
    inputs = [tensor("x", ["tokens"], T.INT64), tensor("c", [], T.BOOL)]
    weights = {"t": normal(50, 32), "w": normal(32, 4)}
    model = save_model(tmp_path / "net.onnx", nodes, inputs, [tensor("y", None)], weights)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "net.ort")
    onnxruntime.InferenceSession(model, options)
    return tmp_path / "net.ort"


def test_it_is_checked_by_an_independent_reference_and_timed(converted):
    result = nightlap("bench", converted, "--dim", "tokens=7", "--runs", "2", "--min-seconds", "0", "--json")
    (found,) = result.json["measurements"]
    assert (found["workload"], found["status"], found["reference"]) == ("net.ort", "ok", "onnx.reference")
    assert found["median_ms"] > 0


def test_it_gets_the_inputs_of_its_original_under_any_name(converted):
    renamed = converted.rename(converted.with_name("copy.onnx"))
    np.testing.assert_equal(inputs_of(renamed), inputs_of(converted.with_suffix(".onnx")))
    assert judged(renamed).status == "ok"


def test_other_runtimes_dont_support_it(converted):
    result = judged(converted, target={"runtime": "opencv"})
    assert (result.status, "Only onnxruntime reads" in result.reason) == ("unsupported", True)


def test_one_that_is_cut_off_is_invalid(converted):
    content = converted.read_bytes()
    for length in range(8, len(content) - 64, 211):
        converted.write_bytes(content[:length])
        assert "truncated or damaged" in refusal(converted)


def test_in_a_folder_it_counts_only_without_its_original(converted, tmp_path):
    assert find_models(tmp_path) == [tmp_path / "net.onnx"]
    (tmp_path / "net.onnx").unlink()
    assert find_models(tmp_path) == [converted]


def test_it_is_exported_as_onnx(converted, tmp_path):
    assert nightlap("export", converted, "--to", tmp_path / "out").code == 0
    assert onnx.load(tmp_path / "out" / "net.ort" / "model.onnx").graph.input[0].name == "x"
    assert judged(tmp_path / "out" / "net.ort").validation.reference == "stored"
