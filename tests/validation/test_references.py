import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto as T
from onnx import helper
from uv import find_uv_bin

from nightlap.engine.core.errors import UserError
from nightlap.engine.validation.references import evaluator
from nightlap.engine.validation.references.selection import expected_outputs
from nightlap.probe.evaluator.patches import SOUND_OPSET, Patched, patched_evaluator
from support.judging import faulty_onnxruntime, judged, node, normal, prepared, store_data_set
from support.models import dense, save_model, tensor

DOUBLING = "outputs = [2 * output for output in outputs]"


def one_input(folder, nodes, shape, weights=None, domain=None, outputs=None, **options):
    outputs = outputs or [tensor("y", None)]
    path = save_model(folder / "model.onnx", nodes, [tensor("x", shape)], outputs, weights, **options)
    if domain:
        model = onnx.load(path)
        model.opset_import.append(helper.make_opsetid(domain, 1))
        onnx.save(model, path)
    return path


def outcome(result):
    return result.status, result.validation.reference, result.validation.independent


@pytest.fixture
def contrib(tmp_path):
    """Only onnxruntime knows this operator."""
    return one_input(
        tmp_path, [node("Inverse", "x", "y", domain="com.microsoft")], [4, 4], domain="com.microsoft"
    )


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("axis", [{}, {"axis": 2}])
def test_the_softmax_family_before_opset_13_is_judged_by_its_own_rule(tmp_path, op_type, axis):
    model = one_input(tmp_path, [node(op_type, "x", "y", **axis)], [2, 3, 4, 5], opset=11)
    assert outcome(judged(model)) == ("ok", "onnx.reference", True)


def test_an_old_batch_normalisation_with_a_momentum_is_not_taken_for_training(tmp_path):
    weights = {name: np.abs(normal(3, seed=seed)) for seed, name in enumerate("sbmv")}
    model = one_input(
        tmp_path, [node("BatchNormalization", "xsbmv", "y", momentum=0.5)], [2, 3, 4], weights, opset=12
    )
    assert outcome(judged(model)) == ("ok", "onnx.reference", True)


@pytest.mark.parametrize("converts", [True, False])
def test_large_weights_bypass_the_opset_converter_and_come_back(tmp_path, monkeypatch, converts):
    weights, x, sizes = normal(512, 512), normal(2, 512), []
    path = one_input(tmp_path, [node("MatMul", "xw", "y")], [2, 512], {"w": weights}, opset=13)
    convert = onnx.version_converter.convert_version

    def converter(model, opset):
        sizes.append(model.ByteSize())
        return convert(model, opset if converts else 999)

    monkeypatch.setattr(onnx.version_converter, "convert_version", converter)
    found = patched_evaluator(onnx.load(path), path, widened=False)
    assert found.opsets[""] == (SOUND_OPSET if converts else 13)
    assert max(sizes) < 1000
    np.testing.assert_array_equal(found.run(None, {"x": x})[0], x @ weights)


def test_a_quantised_model_at_opset_13_is_held_to_a_relative_l2_limit(tmp_path):
    nodes = [node("QuantizeLinear", "xsz", "q"), node("DequantizeLinear", "qsz", "y")]
    result = judged(one_input(tmp_path, nodes, [64], {"s": np.float32(0.03), "z": np.uint8(128)}, opset=13))
    assert outcome(result) == ("ok", "onnx.reference", True)
    assert result.validation.outputs[0].tolerance == "relative L2 error 0.04"


@pytest.mark.parametrize(
    ("cell", "gates", "outputs"), [("LSTM", 4, "yhc"), ("GRU", 3, "yh"), ("RNN", 1, "yh")]
)
@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("reverse", 1), ("bidirectional", 2)])
def test_sequence_lens_are_obeyed(tmp_path, cell, gates, outputs, direction, count):
    weights = {
        "w": normal(count, gates * 4, 2),
        "r": normal(count, gates * 4, 4) / 2,
        "i": normal(count, 3, 4),
    }
    weights["l"] = np.array([5, 2, 1], np.int32)
    recurrent = node(cell, ["x", "w", "r", "", "l", "i"], outputs, hidden_size=4, direction=direction)
    model = one_input(tmp_path, [recurrent], [5, 3, 2], weights, outputs=[tensor(n, None) for n in outputs])
    assert outcome(judged(model)) == ("ok", "onnx.reference", True)


def test_the_evaluator_doesnt_judge_an_attribute_that_it_ignores(tmp_path):
    weights = {"w": normal(1, 16, 2), "r": normal(1, 16, 4)}
    result = judged(
        one_input(tmp_path, [node("LSTM", "xwr", "y", hidden_size=4, clip=0.1)], [5, 1, 2], weights)
    )
    assert outcome(result) == ("unvalidated", "frozen", False)
    assert "ignores the clip of LSTM" in result.reason


def test_a_classifiers_list_of_maps_is_judged(tmp_path):
    scores = helper.make_map_type_proto(T.STRING, helper.make_tensor_type_proto(T.FLOAT, []))
    output = helper.make_value_info("y", helper.make_sequence_type_proto(scores))
    nodes = [node("ZipMap", "x", "y", domain="ai.onnx.ml", classlabels_strings=["cat", "dog"])]
    model = one_input(tmp_path, nodes, [3, 2], domain="ai.onnx.ml", outputs=[output])
    assert outcome(judged(model)) == ("ok", "onnx.reference", True)


def test_a_runtime_isnt_blamed_for_a_node_that_it_disputes_with_the_evaluator(tmp_path, home):
    # The evaluator cuts the fraction off, and onnxruntime rounds.
    nodes = [node("Cast", "x", "i", "narrow", to=T.INT4), node("Cast", "i", "y", to=T.FLOAT)]
    model = one_input(tmp_path, nodes, [64], opset=21, ir_version=10)
    first = judged(model)
    assert outcome(first) == ("unvalidated", "frozen", False)
    assert 'disagree on the Cast node "narrow"' in first.reason
    assert outcome(judged(model)) == ("ok", "frozen", False)
    made = prepared(model)
    assert expected_outputs(made, made.data_sets[0], home).reference == "frozen"


def test_frozen_outputs_prove_nothing_in_the_run_that_froze_them_and_judge_later_ones(contrib, tmp_path):
    assert [judged(contrib, run_id=run).status for run in "aab"] == ["unvalidated", "unvalidated", "ok"]
    wrong = judged(contrib, environment=faulty_onnxruntime(tmp_path, after_run=DOUBLING))
    assert outcome(wrong) == ("mismatch", "frozen", False)


def test_frozen_outputs_outlive_the_cache(contrib, tmp_path, monkeypatch):
    judged(contrib)
    monkeypatch.setenv("NIGHTLAP_CACHE", str(tmp_path / "empty"))
    assert outcome(judged(contrib)) == ("ok", "frozen", False)


def test_damaged_or_newer_frozen_outputs_are_named_and_left_alone(contrib, home):
    judged(contrib)
    (values,) = home.root.glob("frozen/*.values")
    values.write_bytes(b"cut")
    result = judged(contrib)
    assert (result.status, values.name in result.reason, values.read_bytes()) == (
        "invalid",
        True,
        b"cut",
    )
    values.with_suffix(".json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="newer nightlap"):
        judged(contrib)


def test_an_evaluator_that_takes_too_long_gives_way_and_isnt_waited_for_again(tmp_path, monkeypatch):
    nodes, weights = [node("GridSample", "xg", "y", mode="cubic")], {"g": normal(1, 200, 200, 2)}
    model = one_input(tmp_path, nodes, [1, 16, 8, 8], weights, opset=20, ir_version=9)
    monkeypatch.setattr(evaluator, "evaluator_seconds", lambda _: 0.2)
    assert "onnx.reference took over 0.2 s" in judged(model).reason
    monkeypatch.setattr(evaluator, "evaluator", None)
    assert outcome(judged(model)) == ("ok", "frozen", False)


def test_the_evaluators_outputs_are_cached(tmp_path, monkeypatch):
    model = dense(tmp_path / "model.onnx")
    judged(model)
    monkeypatch.setattr(evaluator, "evaluator", None)
    assert outcome(judged(model)) == ("ok", "onnx.reference", True)


def noisy(folder, scale):
    nodes = [
        node("RandomNormalLike", "x", "n"),
        node("Mul", "ns", "m"),
        node("Add", "xm", "y"),
        node("Neg", "x", "z"),
    ]
    return one_input(
        folder, nodes, [8], {"s": np.float32(scale)}, outputs=[tensor("y", [8]), tensor("z", [8])]
    )


def test_a_random_model_is_always_unvalidated_but_its_steady_outputs_are_judged(tmp_path, home):
    model = noisy(tmp_path, 1)
    assert [judged(model).status, judged(model).status] == ["unvalidated", "unvalidated"]
    wrong = judged(model, environment=faulty_onnxruntime(tmp_path, after_run=DOUBLING))
    assert (wrong.status, wrong.reason[:10]) == ("mismatch", 'Output "z"')
    made = prepared(model)
    assert list(expected_outputs(made, made.data_sets[0], home).values) == ["z"]


def test_noise_that_is_scaled_by_zero_leaves_a_model_valid(tmp_path):
    assert outcome(judged(noisy(tmp_path, 0))) == ("ok", "onnx.reference", True)


def test_stored_outputs_of_a_random_model_blame_no_runtime(tmp_path):
    noisy(tmp_path, 1)
    assert (
        judged(store_data_set(tmp_path, [normal(8)], [normal(8, seed=1), -normal(8)])).status == "unvalidated"
    )


def test_the_evaluator_as_a_target_is_judged_by_onnxruntime_and_not_patched(tmp_path):
    target = {"runtime": "reference"}
    assert outcome(judged(dense(tmp_path / "dense.onnx"), target=target)) == ("ok", "onnxruntime", True)
    old_softmax = one_input(tmp_path, [node("Softmax", "x", "y")], [2, 3, 4], opset=11)
    assert judged(old_softmax, target=target).status == "mismatch"


def test_the_patches_hold_for_a_model_that_cant_be_converted(tmp_path):
    nodes = [node("Softmax", "x", "s"), node("BatchNormalization", "soooo", "n", momentum=0.5)]
    nodes += [node("QuantizeLinear", "nk", "q"), node("DequantizeLinear", "qk", "y")]
    weights = {"o": np.ones(3, np.float32), "k": np.float32(0.005)}
    model, x = onnx.load(one_input(tmp_path, nodes, [2, 3, 4], weights, opset=11)), normal(2, 3, 4)
    (y,) = Patched(model).run(None, {"x": x})
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(axis=(1, 2), keepdims=True), atol=0.003)


def test_a_grouped_transposed_convolution_is_judged(tmp_path):
    weights = {"w": normal(4, 3, 3, 3), "b": normal(6)}
    model = one_input(tmp_path, [node("ConvTranspose", "xwb", "y", group=2)], [1, 4, 4, 4], weights)
    assert outcome(judged(model)) == ("ok", "onnx.reference", True)


@pytest.mark.parametrize(("ordered", "reversed_status"), [(1, "mismatch"), (0, "ok")])
def test_top_k_breaks_ties_by_index_and_may_come_in_any_order_only_if_unsorted(
    tmp_path, ordered, reversed_status
):
    nodes = [node("Round", "x", "r"), node("TopK", "rk", "yi", sorted=ordered)]
    outputs = [tensor("y", None), tensor("i", None, T.INT64)]
    model = one_input(tmp_path, nodes, [4, 40], {"k": np.array([9])}, outputs=outputs)
    assert outcome(judged(model)) == ("ok", "onnx.reference", True)
    reversing = faulty_onnxruntime(tmp_path, after_run="outputs = [output[:, ::-1] for output in outputs]")
    assert judged(model, environment=reversing).status == reversed_status


@pytest.mark.parametrize("shape", [[], [3], [2, 3]])
def test_a_loop_with_no_condition_is_judged_whatever_the_rank_that_it_gathers(tmp_path, shape):
    body = helper.make_graph(
        [node("Identity", "c", "d"), node("Sin", "v", "w"), node("Add", "wx", "s")],
        "body",
        [tensor("i", [], T.INT64), tensor("c", [], T.BOOL), tensor("v", shape)],
        [tensor("d", [], T.BOOL), tensor("w", shape), tensor("s", shape)],
    )
    nodes, outputs = [node("Loop", ["n", "", "x"], "yz", body=body)], [tensor(n, None) for n in "yz"]
    result = judged(one_input(tmp_path, nodes, shape, {"n": np.int64(4)}, outputs=outputs))
    assert outcome(result) == ("ok", "onnx.reference", True)
    assert result.outputs[1].shape == [4, *shape]


def test_a_model_that_is_too_new_is_refused_in_a_few_words(tmp_path):
    result = judged(one_input(tmp_path, [node("Relu", "x", "y")], [2], opset=99))
    assert result.status == "unsupported"
    assert result.reason.startswith("Opset 99 ")
    assert len(result.reason) < 150


@pytest.mark.parametrize(
    ("nodes", "size"),
    [
        ([node("Mul", "xc", "m"), node("Mul", "mm", "s"), node("Sqrt", "s", "y")], 1000),
        ([node("Add", "xc", "a"), node("Sub", "ac", "y")], 2000),
    ],
    ids=["overflow", "cancellation"],
)
def test_a_runtime_may_keep_halves_wider_between_nodes_but_not_get_them_wrong(tmp_path, nodes, size):
    ends = [[tensor(name, [64], T.FLOAT16)] for name in "xy"]
    model = save_model(tmp_path / "m.onnx", nodes, *ends, {"c": np.float16(size)})
    assert outcome(judged(model)) == ("ok", "onnx.reference", True)
    assert judged(model, environment=faulty_onnxruntime(tmp_path, after_run=DOUBLING)).status == "mismatch"


@pytest.mark.parametrize(("given", "made"), [(T.STRING, T.INT64), (T.INT64, T.STRING)])
@pytest.mark.parametrize(
    ("op_type", "table"),
    [
        ("CategoryMapper", {"cats_strings": ["a", "b"], "cats_int64s": [7, 3]}),
        ("LabelEncoder", {"classes_strings": ["a", "b"]}),
    ],
)
def test_the_first_encoders_of_categories_are_judged_both_ways(tmp_path, op_type, table, given, made):
    nodes = [node(op_type, "x", "y", domain="ai.onnx.ml", **table)]
    path = save_model(tmp_path / "m.onnx", nodes, [tensor("x", [3], given)], [tensor("y", [3], made)])
    model = onnx.load(path)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, path)
    values = ["b", "unknown", "a"] if given == T.STRING else [1, 3, 99]
    assert outcome(judged(path, inputs={"x": {"values": values}})) == ("ok", "onnx.reference", True)


def test_a_padded_pool_over_one_axis_is_judged_under_the_domains_long_name(tmp_path):
    path = one_input(tmp_path, [node("MaxPool", "x", "y", kernel_shape=[3], pads=[1, 1])], [1, 2, 9])
    model = onnx.load(path)
    model.opset_import[0].domain = "ai.onnx"
    onnx.save(model, path)
    assert outcome(judged(path)) == ("ok", "onnx.reference", True)


def test_an_integer_product_is_exact_beyond_the_range_of_float32(tmp_path):
    weights = {"w": np.full((1001, 2), 255, np.uint8), "z": np.uint8(3), "c": np.array([0, 2], np.uint8)}
    ends = [tensor("x", [2, 1001], T.UINT8)], [tensor("y", [2, 2], T.INT32)]
    model = save_model(tmp_path / "m.onnx", [node("MatMulInteger", "xwzc", "y")], *ends, weights)
    assert outcome(judged(model)) == ("ok", "onnx.reference", True)


FUNCTIONS = """
<ir_version: 9, opset_import: ["" : 18, "net" : 1]>
model (float[16] x) => (float[16] y) {
    a = net.Outer (x)
    b = net.Outer <leak = 0.9> (a)
    y = net.Passing (b)
}
<domain: "net", opset_import: ["" : 18]>
Leaky <slope: float = 0.4> (i) => (o) { o = LeakyRelu <alpha: float = @slope> (i) }
<domain: "net", opset_import: ["" : 18, "net" : 1]>
Outer <leak: float = 0.7> (i) => (o) {
    m = net.Leaky (i)
    o = net.Leaky <slope: float = @leak> (m)
}
<domain: "net", opset_import: ["" : 18, "net" : 1]>
Passing <leak> (i) => (o) { o = net.Leaky <slope: float = @leak> (i) }
"""


def test_local_functions_keep_their_default_attributes_at_any_depth(tmp_path, home):
    onnx.save(onnx.parser.parse_model(FUNCTIONS), tmp_path / "m.onnx")
    made = prepared(tmp_path / "m.onnx", inputs={"x": {"fill": -1}})
    expected = expected_outputs(made, made.data_sets[0], home)
    assert expected.reference == "onnx.reference"
    np.testing.assert_allclose(expected.values["y"], -(0.4 * 0.7) * (0.4 * 0.9) * 0.4, rtol=1e-6)


def test_a_random_model_is_told_the_recipe_that_turns_its_noise_off(tmp_path):
    nodes = [node("RandomNormalLike", "x", "n"), node("Gather", ["scales", "i"], "s"), node("Mul", "ns", "m")]
    nodes += [node("Gather", ["scales", "j"], "t"), node("Mul", "xt", "u"), node("Add", "um", "y")]
    ends = [tensor("x", [16]), tensor("scales", [2])], [tensor("y", [16])]
    model = save_model(tmp_path / "m.onnx", nodes, *ends, {"i": np.int64(0), "j": np.int64(1)})
    assert "Set  inputs.scales = { values = [0, 1] }  in the suite" in judged(model).reason
    assert outcome(judged(model, inputs={"scales": {"values": [0, 1]}})) == ("ok", "onnx.reference", True)


@pytest.mark.index
def test_a_custom_operator_is_frozen_with_its_library_and_then_checked(tmp_path):
    install = ["pip", "install", "--python", sys.executable, "--no-deps", "--target", tmp_path / "packages"]
    subprocess.run([find_uv_bin(), *install, "onnxruntime-extensions"], check=True)
    (library,) = tmp_path.glob("packages/onnxruntime_extensions/_extensions_pydll*.so")
    nodes = [node("NegPos", "x", "ny", domain="ai.onnx.contrib")]
    model = one_input(tmp_path, nodes, [4], domain="ai.onnx.contrib")
    target = {"options": {"custom_op_libraries": [str(library)]}}
    assert outcome(judged(model, target=target)) == ("unvalidated", "frozen", False)
    assert outcome(judged(model, target=target)) == ("ok", "frozen", False)
    wrong = faulty_onnxruntime(tmp_path, after_run=DOUBLING)
    assert outcome(judged(model, target=target, environment=wrong)) == ("mismatch", "frozen", False)
