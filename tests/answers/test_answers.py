"""Whether two builds give the same answers, and where a change begins."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from nightlap.engine.core.text import code_span
from nightlap.engine.validation.answers.compare import compare_answers
from nightlap.engine.validation.answers.wording import comparison_lines
from support.classifiers import PRUNED, WEIGHTS, build, classifier, labelled, logits, nudged, saved
from support.models import dense, save_model, tensor


def compared(old, new, **keys):
    return compare_answers(build(old, **keys), build(new, **keys))


@pytest.fixture
def base(tmp_path):
    return classifier(tmp_path / "base.onnx")


def test_a_nudge_gives_the_same_answers_and_says_that_the_inputs_were_generated(base, tmp_path):
    found = compared(base, classifier(tmp_path / "new.onnx", **nudged(0.003)))
    assert (found.answers.verdict, found.answers.examples, found.answers.generated) == ("same", 256, True)
    assert 0 < found.answers.rel_l2 < 0.01
    assert found.answers.weights_changed is None
    assert (found.answers.first_node, found.quality, found.alarming) == (None, None, False)
    assert any("generated" in line and "--data" in line for line in comparison_lines(found))


def test_flips_on_the_users_data_are_counted_exactly(base, tmp_path):
    data = labelled(500)
    quality = {"data": saved(tmp_path / "data.npz", **data)}
    found = compared(base, classifier(tmp_path / "new.onnx", **PRUNED), quality=quality).answers
    flips = (logits(data["x"]).argmax(1) != logits(data["x"], **PRUNED).argmax(1)).sum()
    assert (found.verdict, found.examples, found.changed, found.generated) == ("changed", 500, flips, False)
    assert '"label"' in found.notes[0]


def test_damage_is_found_among_weights_that_all_moved_a_little(base, tmp_path):
    weights = nudged(0.003)
    weights["w2"] *= np.arange(16) >= 8
    found = compared(base, classifier(tmp_path / "new.onnx", **weights)).answers
    assert (found.verdict, found.first_node, found.first_op_type) == ("changed", "middle", "MatMul")
    assert (found.weights[0].name, found.weights[0].zeroed, found.weights_changed) == ("w2", 0.5, 3)


def test_damage_is_found_across_quantisation_and_a_good_quantised_form_is_the_same(base, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(base, int8 := tmp_path / "int8.onnx", op_types_to_quantize=["MatMul"])
    assert compared(base, int8).answers.verdict == "same"
    found = compared(int8, classifier(tmp_path / "new.onnx", **PRUNED)).answers
    assert (found.verdict, found.first_node) == ("changed", "middle")
    assert "MatMulInteger" in found.removed


def test_an_export_that_renames_its_values_still_shows_the_weight(base, tmp_path):
    model = onnx.compose.add_prefix(onnx.load(classifier(tmp_path / "new.onnx", **PRUNED)), "net/")
    onnx.save(model, tmp_path / "new.onnx", save_as_external_data=True, size_threshold=0, location="new.bin")
    found = compared(base, tmp_path / "new.onnx").answers
    assert (found.first_node, [weight.name for weight in found.weights]) == ("net/middle", ["net/w2"])


def test_another_network_lists_what_was_added_and_removed(tmp_path):
    nodes = [helper.make_node("Relu", ["x"], ["r"]), helper.make_node("Neg", ["r"], ["y"])]
    other = save_model(tmp_path / "b.onnx", nodes, [tensor("x", ["batch", 16])], [tensor("y", ["batch", 16])])
    found = compared(dense(tmp_path / "a.onnx"), other).answers
    assert (found.verdict, found.first_node) == ("changed", None)
    assert (found.added, found.removed) == ({"Relu": 1, "Neg": 1}, {"MatMul": 2, "Tanh": 2})


def scaling(path, name, factor):
    nodes = [helper.make_node("Mul", ["x", "k"], [name], "scale")]
    weights = {"k": np.float32(factor)}
    return save_model(path, nodes, [tensor("x", [64, 8])], [tensor(name, [64, 8])], weights)


@pytest.mark.parametrize(
    ("name", "factor", "keys", "verdict"),
    [
        ("y", 1.1, {}, "changed"),
        ("y", 1.1, {"answers": {"rel_l2": 0.2}}, "same"),
        ("y", 1.1, {"answers": {"outputs": {"y": "embedding"}}}, "same"),
        ("embedding", 3, {}, "same"),
        ("embedding", -1, {}, "changed"),
        ("logits", 1.1, {}, "same"),
        ("embedding", np.nan, {}, "changed"),
    ],
)
def test_each_output_is_judged_as_what_it_is(tmp_path, name, factor, keys, verdict):
    old, new = scaling(tmp_path / "a.onnx", name, 1), scaling(tmp_path / "b.onnx", name, factor)
    assert compared(old, new, **keys).answers.verdict == verdict


def test_a_workload_can_turn_the_comparison_off(base, tmp_path):
    found = compared(base, classifier(tmp_path / "new.onnx", **PRUNED), answers=False)
    assert (found.answers, found.reason, found.alarming) == (None, None, False)


def encoder(path, table):
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["last_hidden_state"], "lookup"),
    ]
    inputs = [
        tensor(name, ["batch", "tokens"], TensorProto.INT64) for name in ("input_ids", "attention_mask")
    ]
    outputs = [tensor("last_hidden_state", ["batch", "tokens", 12])]
    return save_model(path, nodes, inputs, outputs, {"table": table.astype(np.float32)})


def test_padded_positions_are_left_out(tmp_path):
    random = np.random.default_rng(0)
    table, mask = random.standard_normal((20, 12)), np.arange(12) < random.integers(2, 6, (40, 1))
    data = saved(
        tmp_path / "data.npz", input_ids=random.integers(1, 20, (40, 12)) * mask, attention_mask=mask
    )
    old, padding, token = encoder(tmp_path / "old.onnx", table), table.copy(), table.copy()
    padding[0], token[1:8] = 100, 0
    same = compared(old, encoder(tmp_path / "a.onnx", padding), quality={"data": data}).answers
    assert (same.verdict, same.cosine, same.rel_l2) == ("same", 1, 0)
    changed = compared(old, encoder(tmp_path / "b.onnx", token), quality={"data": data}).answers
    assert (changed.verdict, changed.first_node) == ("changed", "lookup")


def noisy(path, factor):
    nodes = [
        helper.make_node("RandomNormalLike", ["x"], ["noise"], scale=0.3),
        helper.make_node("Mul", ["x", "k"], ["scaled"], "scale"),
        helper.make_node("Add", ["scaled", "noise"], ["y"]),
    ]
    return save_model(
        path, nodes, [tensor("x", [16, 32])], [tensor("y", [16, 32])], {"k": np.float32(factor)}
    )


def test_a_models_own_randomness_is_allowed_for(tmp_path):
    old = noisy(tmp_path / "old.onnx", 1)
    same = compared(old, noisy(tmp_path / "a.onnx", 1.001)).answers
    assert (same.verdict, same.outputs[0].random) == ("same", True)
    changed = compared(old, noisy(tmp_path / "b.onnx", 1.4)).answers
    assert (changed.verdict, changed.first_node) == ("changed", "scale")


def speech(path, gain):
    """A signal of random length."""
    nodes = [
        helper.make_node("RandomUniform", [], ["draw"], shape=[1], low=900.0, high=1000.0),
        helper.make_node("Cast", ["draw"], ["end"], to=TensorProto.INT64),
        helper.make_node("Slice", ["x", "zero", "end", "one"], ["cut"]),
        helper.make_node("Mul", ["cut", "gain"], ["audio"], "gain"),
    ]
    weights = {"zero": [0], "one": [1], "gain": np.float32(gain)}
    return save_model(path, nodes, [tensor("x", [1, 1000])], [tensor("audio", [1, "samples"])], weights)


def test_outputs_of_random_shape_are_compared_by_size_and_loudness(tmp_path):
    old = speech(tmp_path / "old.onnx", 1)
    same = compared(old, speech(tmp_path / "a.onnx", 1.001)).answers
    assert (same.verdict, "random shape" in same.notes[0]) == ("same", True)
    assert compared(old, speech(tmp_path / "b.onnx", 0.5)).answers.verdict == "changed"


def zipmap(path, sign):
    keys = {"domain": "ai.onnx.ml", "classlabels_strings": ["cat", "dog"]}
    coefficients = [sign * value for value in (1.0, 1.0, -1.0, -1.0)]
    nodes = [
        helper.make_node(
            "LinearClassifier",
            ["x"],
            ["label", "p"],
            "linear",
            coefficients=coefficients,
            intercepts=[0.0, 0.0],
            post_transform="SOFTMAX",
            **keys,
        ),
        helper.make_node("ZipMap", ["p"], ["probability"], **keys),
    ]
    shares = helper.make_map_type_proto(
        TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )
    outputs = [
        tensor("label", ["n"], TensorProto.STRING),
        helper.make_value_info("probability", helper.make_sequence_type_proto(shares)),
    ]
    model = onnx.load(save_model(path, nodes, [tensor("x", ["n", 2])], outputs))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, path)
    return path


def test_a_pipeline_with_text_labels_and_zipmap_is_compared_and_scored(tmp_path):
    x = np.random.default_rng(0).standard_normal((50, 2))
    data = saved(tmp_path / "data.npz", x=x, animal=np.where(x.sum(1) > 0, "cat", "dog"))
    old, new = zipmap(tmp_path / "a.onnx", 1), zipmap(tmp_path / "b.onnx", -1)
    for metric in ("accuracy", "auc"):
        found = compared(old, new, quality={"data": data, "labels": "animal", "metric": metric})
        assert (found.answers.changed, found.answers.first_node) == (50, "linear")
        assert (found.quality.old, found.quality.new, found.quality.verdict) == (1, 0, "worse")


def test_outputs_that_cannot_be_lined_up_give_a_reason_and_no_all_clear(base, tmp_path):
    nodes = [helper.make_node("Relu", ["x"], ["logits"])]
    other = save_model(
        tmp_path / "b.onnx", nodes, [tensor("x", ["batch", 8])], [tensor("logits", ["batch", 8])]
    )
    found = compared(base, other)
    assert (found.answers, found.unexplained) == (None, True)
    assert "another shape" in found.reason


def test_a_lost_output_is_a_change(base, tmp_path):
    model = onnx.load(base)
    model.graph.output.append(tensor("d", ["batch", 16]))
    onnx.save(model, tmp_path / "more.onnx")
    assert compared(base, tmp_path / "more.onnx").answers.verdict == "same"
    found = compared(tmp_path / "more.onnx", base).answers
    assert (found.verdict, found.lost_outputs) == ("changed", ["d"])


def test_names_from_a_model_stay_text_in_markdown(base, tmp_path):
    model = onnx.load(classifier(tmp_path / "new.onnx", w2=-WEIGHTS["w2"]))
    model.graph.node[2].name = "<b>@all</b>"
    onnx.save(model, tmp_path / "new.onnx")
    assert "`<b>@all</b>`" in comparison_lines(compared(base, tmp_path / "new.onnx"), code_span)[1]


def test_nan_is_a_flip_and_has_no_distance(base, tmp_path):
    found = compared(base, classifier(tmp_path / "new.onnx", bias=np.full(5, np.nan)))
    (output,) = found.answers.outputs
    assert (found.answers.cosine, found.answers.rel_l2, output.flipped) == (None, None, 1)
    assert "NaN or infinity in 256" in comparison_lines(found)[0]


def test_scores_that_moved_with_no_flip_are_not_said_to_differ_in_no_example(base, tmp_path):
    found = compared(base, classifier(tmp_path / "new.onnx", w3=WEIGHTS["w3"] * 251))
    first, origin, *_ = comparison_lines(found)
    assert first.startswith("Answers changed: the values moved on 256 generated examples")
    assert "(by 25,000%)" in origin
