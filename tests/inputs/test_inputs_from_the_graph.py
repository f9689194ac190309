"""Inputs that follow from what a graph tests for, and sizes that follow from other sizes."""

from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto as T
from onnx import helper

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.models.inputs import trials
from nightlap.engine.models.prepare import prepare
from nightlap.probe.values import read_values
from support.judging import inputs_of, judged, node, normal, prepared, refusal, workload
from support.models import save_model, tensor

WORDS = ["refund", "invoice", "parcel", "late", "broken"]


def ml(op_type, inputs, outputs, **attributes):
    return node(op_type, inputs, outputs, domain="ai.onnx.ml", **attributes)


def model_of(folder, nodes, inputs, weights=None, outputs=None, **options):
    path = save_model(folder / "m.onnx", nodes, inputs, outputs or [tensor("y", None)], weights, **options)
    model = onnx.load(path)
    model.opset_import.extend([helper.make_opsetid("ai.onnx.ml", 2), helper.make_opsetid("com.microsoft", 1)])
    onnx.save(model, path)
    return path


def rows(model, name="x"):
    return np.concatenate(
        [read_values(path)[name] for path in prepared(model, dims={"batch": 64}).timed_inputs]
    )


@pytest.mark.parametrize("splitting", [{"tokenexp": "[a-z]+"}, {"separators": [";"]}])
def test_text_is_made_of_the_vocabulary_behind_its_tokenizer(tmp_path, splitting):
    counting = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "mode": "TF"}
    pool = {"pool_strings": [*WORDS, "parcel", "late"], "ngram_counts": [0, 5], "ngram_indexes": range(6)}
    nodes = [
        node("Reshape", "xs", "f"),
        node("Tokenizer", "f", "t", domain="com.microsoft", mark=0, mincharnum=1, pad_value="#", **splitting),
        node("TfIdfVectorizer", "t", "y", **counting, **pool),
    ]
    model = model_of(tmp_path, nodes, [tensor("x", [None, 1], T.STRING)], {"s": np.int64([-1])})
    assert {word for text in rows(model).flat for word in text.replace(";", " ").split()} == set(WORDS)
    result = judged(model)
    assert (result.status, result.validation.independent, result.warnings) == ("ok", True, [])


def test_each_column_gets_its_own_categories_or_its_own_scale(tmp_path):
    nodes = [
        ml("ArrayFeatureExtractor", ["x", "numbers"], "n"),
        ml("Scaler", "n", "s", offset=[5e4, 0.1], scale=[1e-4, 1.0]),
        node("Gather", ["x", "year"], "g", axis=1),
        node("Cast", "g", "i", to=T.INT64),
        ml("OneHotEncoder", "i", "h", cats_int64s=[2019, 2024], zeros=0),
        node("Flatten", "h", "f"),
        node("Concat", "sf", "y", axis=1),
    ]
    weights = {"numbers": np.int64([2, 0]), "year": np.int64([1])}
    standard, year, income = rows(model_of(tmp_path, nodes, [tensor("x", [None, 3])], weights)).T
    assert set(year) == {2019, 2024}
    assert (income.mean(), income.std(), standard.std()) == pytest.approx((5e4, 1e4, 1), rel=0.15)


def test_a_feature_spans_its_trees_thresholds_only_where_normals_would_miss_them(tmp_path):
    def features(threshold):
        tree = ml(
            "TreeEnsembleRegressor", "c", "y", n_targets=1, nodes_treeids=[0] * 3, nodes_nodeids=[0, 1, 2],
            nodes_featureids=[1, 0, 0], nodes_values=[threshold, 0, 0], target_nodeids=[1, 2],
            nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
            nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0], target_treeids=[0, 0],
            target_ids=[0, 0], target_weights=[1.0, 2.0],
        )  # fmt: skip
        inputs = [tensor("w", [None, 1]), tensor("x", [None, 1])]
        return rows(model_of(tmp_path, [node("Concat", "wx", "c", axis=1), tree], inputs))

    assert 0.3 < (features(900.0) > 900).mean() < 0.7
    assert features(0.5).std() == pytest.approx(1, abs=0.1)


def test_a_trees_categorical_split_is_taken_both_ways(tmp_path):
    tree = ml(
        "TreeEnsembleRegressor", "x", "y", n_targets=1, nodes_treeids=[0] * 3, nodes_nodeids=[0, 1, 2],
        nodes_featureids=[1, 0, 0], nodes_values=[2.0, 0, 0], nodes_modes=["BRANCH_EQ", "LEAF", "LEAF"],
        nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0], target_nodeids=[1, 2],
        target_treeids=[0, 0], target_ids=[0, 0], target_weights=[1.0, 2.0],
    )  # fmt: skip
    assert set(rows(model_of(tmp_path, [tree], [tensor("x", [None, 2])]))[:, 1]) == {2, 3}


def test_a_trees_sets_give_each_feature_its_own_categories(tmp_path):
    array = onnx.numpy_helper.from_array
    tree = ml(
        "TreeEnsemble", "x", "y", n_targets=1, tree_roots=[0], nodes_featureids=[1, 0],
        nodes_modes=array(np.uint8([6, 6])), nodes_splits=array(np.float32([0, 0])),
        membership_values=array(np.float32([11, 14, np.nan, 70, np.nan])),
        nodes_truenodeids=[0, 1], nodes_trueleafs=[1, 1], nodes_falsenodeids=[1, 2], nodes_falseleafs=[0, 1],
        leaf_targetids=[0] * 3, leaf_weights=array(np.float32([1, 2, 3])),
    )  # fmt: skip
    model = onnx.load(path := model_of(tmp_path, [tree], [tensor("x", [None, 2])], ir_version=10))
    next(each for each in model.opset_import if each.domain == "ai.onnx.ml").version = 5
    onnx.save(model, path)
    assert [set(column) for column in rows(path).T] == [{70, 71}, {11, 14, 15}]


@pytest.mark.parametrize(
    ("element", "wanted"), [(T.INT64, np.int64(404)), (T.STRING, np.array("vip", object))]
)
def test_a_value_that_is_tested_for_is_sometimes_drawn(tmp_path, element, wanted):
    ends = {"outputs": [tensor("y", None, T.BOOL)], "opset": 19, "ir_version": 9}
    model = model_of(
        tmp_path, [node("Equal", "xc", "y")], [tensor("x", ["n"], element)], {"c": wanted}, **ends
    )
    assert 0.3 < (inputs_of(model)["x"] == wanted).mean() < 0.7


@pytest.mark.parametrize(("switch", "cached"), [("use_cache_branch", "then"), ("first_step", "else")])
def test_a_merged_decoder_takes_the_branch_that_its_past_implies(tmp_path, switch, cached):
    def branch(name):
        step = node("Concat", ["past_key", "x"] if name == cached else ["x"], [name], axis=2)
        return helper.make_graph([step], name, [], [tensor(name, None)])

    inputs = [
        tensor("x", [1, 1, "sequence", 4]),
        tensor("past_key", [1, 1, "past_length", 4]),
        tensor("cache_position", ["sequence"], T.INT64),
        tensor(switch, [1], T.BOOL),
    ]
    nodes = [node("If", [switch], "y", then_branch=branch("then"), else_branch=branch("else"))]
    model, dims = model_of(tmp_path, nodes, inputs), {"sequence": 1, "past_length": 32}
    assert judged(model, dims=dims).outputs[0].shape == [1, 1, 33, 4]
    assert inputs_of(model, dims=dims)["cache_position"].tolist() == [32]
    assert inputs_of(model)[switch].tolist() == [cached == "else"]


def test_grouped_attention_is_told_the_lengths_that_its_inputs_have(tmp_path):
    inputs = [tensor("q", [1, "sequence", 64]), *(tensor(f"past_{n}", [1, 1, "past", 16]) for n in "kv")]
    inputs += [tensor("last", [1], T.INT32), tensor("total", [], T.INT32)]
    names = ["q", "", "", "past_k", "past_v", "last", "total"]
    nodes = [node("GroupQueryAttention", names, "ykv", domain="com.microsoft", num_heads=2, kv_num_heads=1)]
    made = inputs_of(model_of(tmp_path, nodes, inputs), dims={"sequence": 1, "past": 20})
    assert (made["last"].tolist(), made["total"].tolist()) == ([20], 21)


def test_a_dimension_that_is_a_formula_is_worked_out(tmp_path):
    inputs = [tensor("a", [1, "frames"]), tensor("b", [1, "floor(frames/2) + 1"]), tensor("c", [1, "2*hop"])]
    model = model_of(tmp_path, [node("Concat", "abc", "y", axis=1)], inputs)
    assert [info.shape[1] for info in prepared(model, dims={"frames": 21, "hop": 4}).inputs] == [21, 11, 8]
    assert prepared(model, dims={"floor(frames/2) + 1": 3}).inputs[1].shape == [1, 3]


def test_cached_encoder_keys_are_as_long_as_the_encoders_output(tmp_path):
    inputs = [
        tensor("encoder_hidden_states", [1, "encoder_length / 2", 4]),
        tensor("past_key_values.0.encoder.key", [1, 1, "encoder_length_out", 4]),
    ]
    model = model_of(tmp_path, [node("Concat", [inputs[1].name], "y", axis=0)], inputs)
    assert [i.shape[-2] for i in prepared(model, dims={"encoder_length": 3000}).inputs] == [1500, 1500]


@pytest.mark.parametrize("names", [(None, None, None), ("N", "unk__7", -1), ("batch", "rows", None)])
def test_batch_sets_the_first_axis_of_inputs_that_each_name_it_differently(tmp_path, names):
    inputs = [tensor(name, [dim, 1]) for name, dim in zip("abc", names, strict=True)]
    made = prepared(model_of(tmp_path, [node("Concat", "abc", "y", axis=1)], inputs), dims={"batch": 250})
    assert ([info.shape for info in made.inputs], made.rows) == ([[250, 1]] * 3, 250)


def test_batch_is_not_taken_for_a_length_or_a_fixed_axis(tmp_path):
    identity = [node("Identity", "x", "y")]
    model = model_of(tmp_path, identity, [tensor("x", ["time", "batch_size", 4])])
    assert prepared(model, dims={"batch": 5}).inputs[0].shape == [128, 5, 4]
    assert 'no dimension "batch"' in refusal(
        model_of(tmp_path, identity, [tensor("x", [1, "n"])]), dims={"batch": 5}
    )


def patches(folder, tail, weights, outputs=None):
    nodes = [node("Conv", "xk", "c", strides=[8, 8]), *tail]
    inputs = [tensor("x", ["batch", 3, "height", "width"])]
    return model_of(folder, nodes, inputs, {"k": normal(2, 3, 8, 8), **weights}, outputs)


def positioned(folder):
    return patches(folder, [node("Add", "cw", "y")], {"w": normal(1, 2, 12, 20)})


def test_a_table_of_positions_gives_each_side_of_an_image(tmp_path):
    assert prepared(positioned(tmp_path)).inputs[0].shape == [1, 3, 96, 160]


def test_an_image_file_is_resized_to_the_only_size_that_runs(tmp_path):
    cv2.imwrite(str(tmp_path / "cat.png"), np.full((50, 70, 3), 255, np.uint8))
    x = inputs_of(positioned(tmp_path), inputs={"x": {"file": str(tmp_path / "cat.png")}})["x"]
    assert (x.shape, x.min()) == ((1, 3, 96, 160), 1)


def test_a_dense_head_gives_the_area_of_an_image_and_a_declared_shape_its_sides(tmp_path):
    tail, weights = [node("Flatten", "c", "f"), node("MatMul", "fw", "y")], {"w": normal(2 * 15 * 11, 3)}
    assert prepared(patches(tmp_path, tail, weights)).inputs[0].shape == [1, 3, 88, 120]
    assert prepared(patches(tmp_path, tail, weights), dims={"height": 40}).inputs[0].shape == [1, 3, 40, 264]
    outputs = [tensor("y", None), tensor("c", [1, 2, 15, 11])]
    assert prepared(patches(tmp_path, tail, weights, outputs)).inputs[0].shape == [1, 3, 120, 88]


def test_a_slow_trial_is_stopped_with_advice_and_its_guess_is_left_to_the_target(tmp_path, monkeypatch):
    carried = [tensor("c", [], T.BOOL), tensor("v", None)], [tensor("d", [], T.BOOL), tensor("w", None)]
    steps = [node("Identity", "c", "d"), node("Mul", ["v", "speed"], "w")]
    body = helper.make_graph(steps, "body", [tensor("i", [], T.INT64), *carried[0]], carried[1])
    inputs = [tensor("x", [1, "length"]), tensor("speed", [1])]
    model = model_of(tmp_path, [node("Loop", ["n", "", "x"], "y", body=body)], inputs, {"n": np.int64(2**60)})
    monkeypatch.setattr(trials, "run_seconds", lambda _: 0.1)
    shown, advice = [], []
    slow = prepare(workload(model), watcher=SimpleNamespace(step=shown.append, advise=advice.append))
    assert shown == ["making the inputs", "trying inputs with length = 128 (guess 1, up to 0.1 s a run)"]
    assert (slow.dims, slow.warnings) == ({"length": 128}, tuple(advice))
    assert "--dim length=8" in advice[0]
    assert "inputs.speed = { fill = 1 }" in advice[0]
    chosen = prepared(model, dims={"length": 128})
    assert (chosen.inputs_sha256, chosen.warnings) == (slow.inputs_sha256, ())


def test_a_guess_that_a_busy_machine_had_no_time_to_try_is_tried_again(tmp_path, monkeypatch):
    nodes = [node("Tanh", "x", "t"), node("Sqrt", "t", "y")]
    model = model_of(tmp_path, nodes, [tensor("x", [1, "length"])])

    def too_slow(self, plan, set_number=0):
        raise trials._TooSlow(plan)

    with monkeypatch.context() as busy:
        busy.setattr(trials._InputTrials, "_run", too_slow)
        assert inputs_of(model)["x"].min() < 0
    assert inputs_of(model)["x"].min() > 0


def test_a_search_that_runs_out_of_time_says_so(tmp_path, monkeypatch):
    model = model_of(tmp_path, [node("Add", "xw", "y")], [tensor("x", [1, "length"])], {"w": normal(1, 96)})
    monkeypatch.setattr(trials, "SEARCH_RUNS", 0)
    with pytest.raises(NotMeasured) as raised:
        prepared(model)
    assert (raised.value.status, "--dim length=SIZE" in raised.value.reason) == ("timeout", True)


def test_a_trial_that_is_slow_but_ends_is_followed_by_advice_at_once(tmp_path, monkeypatch):
    model = model_of(tmp_path, [node("Neg", "x", "y")], [tensor("x", [1, "slow length"])])
    monkeypatch.setattr(trials, "SLOW_SECONDS", 0)
    advice = []
    prepare(workload(model), watcher=SimpleNamespace(step=print, advise=advice.append))
    assert "--dim 'slow length=8'" in advice[0]
