"""Throughput counts the batch, on whichever axis it lies."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime.quantization import quantize_dynamic

from nightlap.engine.models.prepare import prepare
from nightlap.engine.suite.workload import Workload
from support.judging import node, prepared
from support.models import save_model, tensor
from support.records import build, statistics
from support.timeline import Timeline
from support.warehouse import publish, rows, store_night


@pytest.mark.parametrize("params", [{}, {"form": "int8"}, {"cell": "gru"}])
def test_a_generated_rnn_counts_its_batch_and_not_its_sequence(params):
    sizes = {"hidden": 8, "input": 4, "layers": 1, "sequence": 32, "batch": 3}
    assert prepare(Workload(name="rnn", generate="rnn", params=sizes | params)).rows == 3


@pytest.mark.parametrize(
    ("shapes", "dims", "expected"),
    [
        ([["time", "batch_size", 4], [2, "batch_size", 8]], {"time": 7, "batch_size": 3}, 3),
        ([["batch", "sequence"], [1]], {"batch": 3, "sequence": 7}, 3),
        ([["seq_len", "N"]], {"seq_len": 7, "N": 3}, 3),
        ([["seq_len", 3, 4]], {"seq_len": 7}, 3),
        ([["rows", 4]], {"rows": 5}, 5),
        ([[5, 4], [5]], {}, 5),
        ([[5, 4], [6, 4]], {}, None),
        ([["sequence", 4]], {"sequence": 7}, None),
    ],
)
def test_the_batch_is_known_by_its_name_or_its_place(tmp_path, shapes, dims, expected):
    inputs = [tensor(name, shape) for name, shape in zip("ab", shapes, strict=False)]
    model = save_model(tmp_path / "m.onnx", [node("Identity", "a", "y")], inputs, [tensor("y", shapes[0])])
    assert prepared(model, dims=dims).rows == expected


@pytest.mark.parametrize(("order", "shape"), [([0, 1, 2], [7, 3, 4]), ([1, 0, 2], [3, 7, 4])])
def test_with_fixed_shapes_the_batch_is_what_a_recurrent_layer_reads_as_one(tmp_path, order, shape):
    nodes = [node("Transpose", "x", "t", perm=order), node("GRU", "twr", "y", hidden_size=2)]
    weights = {"w": np.ones((1, 6, 4), "f"), "r": np.ones((1, 6, 2), "f")}
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", shape)], [tensor("y", [7, 1, 3, 2])], weights)
    assert prepared(model).rows == 3


@pytest.mark.parametrize(
    ("first", "shape", "order", "expected"),
    [
        ("Gather", [7, 3], [0, 1, 2], 3),
        ("Gather", [3, 7], [1, 0, 2], 3),
        ("Gather", [7, 1], [0, 1, 2], 1),
        ("MatMul", [7, 3, 5], [0, 1, 2], 3),
        ("MatMul", [1, 257, 5], [0, 1, 2], 1),
    ],
)
def test_a_recurrent_layer_shows_the_batch_from_behind_another_layer(tmp_path, first, shape, order, expected):
    is_embedding = first == "Gather"
    nodes = [
        node(first, "ex" if is_embedding else "xe", "v"),
        node("Transpose", "v", "t", perm=order),
        node("GRU", "twr", "y", hidden_size=2),
    ]
    weights = {"e": np.ones((5, 4), "f"), "w": np.ones((1, 6, 4), "f"), "r": np.ones((1, 6, 2), "f")}
    x = tensor("x", shape, onnx.TensorProto.INT64 if is_embedding else onnx.TensorProto.FLOAT)
    model = save_model(tmp_path / "m.onnx", nodes, [x], [tensor("y", [None] * 4)], weights)
    assert prepared(model).rows == expected


def test_a_quantised_lstm_with_fixed_shapes_counts_its_batch(tmp_path):
    weights = {"w": np.ones((1, 8, 4), "f"), "r": np.ones((1, 8, 2), "f")}
    nodes = [helper.make_node("LSTM", ["x", "w", "r", "", "", "", "", ""], ["y"], "lstm", hidden_size=2)]
    model = save_model(
        tmp_path / "m.onnx", nodes, [tensor("x", [7, 3, 4])], [tensor("y", [7, 1, 3, 2])], weights
    )
    quantize_dynamic(model, int8 := tmp_path / "int8.onnx")

    assert [each.op_type for each in onnx.load(int8).graph.node] == ["DynamicQuantizeLSTM"]
    assert prepared(int8).rows == 3


def test_a_stored_measurement_that_counted_the_sequence_is_right_in_sql(home):
    counted = statistics(10, rows=32, rows_per_second=3200)
    store_night(home, 0, {"statistics": counted, "build": build(dims={"sequence": 32, "batch": 4})})
    publish(home)

    assert rows(home, 'SELECT "rows", rows_per_second FROM measurements') == [
        {"rows": 4, "rows_per_second": 400}
    ]
    assert rows(home, "SELECT value, low, high FROM metrics WHERE metric = 'rows_per_second'") == [
        pytest.approx({"value": 400, "low": 4000 / 10.1, "high": 4000 / 9.9})
    ]


def test_counting_the_batch_anew_is_no_regression(home):
    timeline = Timeline(home).hold(14, statistics=statistics(10, rows=32, rows_per_second=3200))
    assert timeline.hold(6, statistics=statistics(10, rows=1, rows_per_second=100)).check() == []
