import numpy as np
import onnx
import pytest

from nightlap.engine.core.records.validation import Divergence
from support.command import nightlap
from support.judging import faulty_onnxruntime, judged, node, normal, store_data_set
from support.models import dense, save_model, tensor

WRONG_TANH = "if node.name in ('tanh1', 'tanh2'): node.op_type = 'Softsign'"


def negation(folder, stored_factor):
    save_model(folder / "model.onnx", [node("Neg", "x", "y", "flip")], [tensor("x", [4])], [tensor("y", [4])])
    return store_data_set(folder, [normal(4)], [normal(4) * stored_factor])


@pytest.mark.parametrize("external", [False, True])
def test_the_first_of_two_wrong_nodes_is_named(tmp_path, external):
    model = dense(tmp_path / "m.onnx", layers=4, width=40)
    onnx.save(onnx.load(model), model, save_as_external_data=external, location="weights.bin")
    result = judged(model, environment=faulty_onnxruntime(tmp_path, WRONG_TANH), diagnose=True)
    assert result.validation.divergence == Divergence(node="tanh1", op_type="Tanh")
    assert result.reason.endswith('The first node that diverges is "tanh1" (Tanh).')


@pytest.mark.parametrize("fused", ["optimised", "len(model.graph.output) == 1"])
def test_a_fault_that_goes_with_graph_optimisation_is_put_down_to_it(tmp_path, fused):
    environment = faulty_onnxruntime(tmp_path, WRONG_TANH.replace("if ", f"if {fused} and "))
    result = judged(dense(tmp_path / "m.onnx", layers=4), environment=environment, diagnose=True)
    assert (result.status, result.validation.divergence) == ("mismatch", Divergence(optimisation=True))
    assert "Graph optimisation causes it" in result.reason


def test_validate_prints_the_errors_and_points_at_a_stored_output_that_no_node_explains(tmp_path):
    result = nightlap("validate", negation(tmp_path / "wrong", -1.5))
    assert result.code == 1
    assert "wrong onnxruntime mismatch stored 0.32 0.33 0.33" in " ".join(result.out.split())
    said = " ".join(result.out.split())
    assert "flip" not in said
    assert all(words in said for words in ("nightlap compare OLD.onnx NEW.onnx", "check the stored output"))


def test_validate_gives_each_folder_a_status_on_each_target_and_times_nothing(tmp_path):
    negation(tmp_path / "cases" / "right", -1)
    negation(tmp_path / "cases" / "wrong", 1)
    result = nightlap(
        "validate", tmp_path / "cases", "--target", "onnxruntime", "--target", "opencv", "--json"
    )
    measurements = result.json["measurements"]
    assert [each["status"] for each in measurements] == ["ok", "ok", "mismatch", "mismatch"]
    assert {each["median_ms"] for each in measurements} == {None}
    assert measurements[2]["validation"]["divergence"] is None


def test_validate_with_no_source_is_bad_usage():
    result = nightlap("validate")
    assert (result.code, "validate needs a model" in result.err) == (2, True)


def test_a_real_fault_of_opencv_is_traced_to_its_node(tmp_path):
    # OpenCV ignores sequence_lens, as the unpatched evaluator does.
    weights = {"w": normal(1, 16, 2), "r": normal(1, 16, 4), "b": normal(1, 32), "l": np.int32([5, 2, 1])}
    nodes = [
        node("Tanh", "x", "t"),
        node("LSTM", "twrbl", "h", "cell", hidden_size=4),
        node("Relu", "h", "y"),
    ]
    model = save_model(
        tmp_path / "m.onnx", nodes, [tensor("x", [5, 3, 2])], [tensor("y", [5, 1, 3, 4])], weights
    )
    result = judged(model, target={"runtime": "opencv"}, diagnose=True)
    assert (result.status, result.validation.divergence.node) == ("mismatch", "cell")
