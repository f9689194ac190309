import numpy as np
import onnx
import pytest
from onnx import TensorProto as T
from onnx import helper

from nightlap.probe.values import read_values
from support.judging import inputs_of, judged, node, normal, prepared, refusal
from support.models import dense, save_model, tensor


def identity(path, value, **options):
    output = helper.make_value_info("y", value.type)
    return save_model(path / "m.onnx", [node("Identity", [value.name], ["y"])], [value], [output], **options)


def with_ml_opset(path):
    model = onnx.load(path)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    onnx.save(model, path)
    return path


def every_set(model, name):
    return np.stack([read_values(path)[name] for path in prepared(model).timed_inputs])


def test_floats_are_signed_normals_that_differ_between_sets(tmp_path):
    sets = every_set(dense(tmp_path / "m.onnx", width=256), "x")
    assert len(np.unique(sets, axis=0)) == 8
    assert (sets.mean(), sets.std()) == pytest.approx((0, 1), abs=0.1)


def test_two_models_with_the_same_inputs_get_the_same_values_and_a_seed_changes_them(tmp_path):
    one, other = dense(tmp_path / "a.onnx", layers=1), dense(tmp_path / "b.onnx", layers=3)
    assert prepared(one).inputs_sha256 == prepared(other).inputs_sha256 != prepared(one, seed=1).inputs_sha256


@pytest.mark.parametrize("element", [kind for kind in T.DataType.values() if kind])
@pytest.mark.parametrize("shape", [[], [2, 3]])
def test_every_tensor_type_is_made_as_a_scalar_and_as_a_matrix(tmp_path, element, shape):
    x = inputs_of(identity(tmp_path, tensor("x", shape, element), opset=25, ir_version=13))["x"]
    assert (x.dtype, list(x.shape)) == (helper.tensor_dtype_to_np_dtype(element), shape)


def test_sequences_are_made(tmp_path):
    model = identity(tmp_path, helper.make_tensor_sequence_value_info("x", T.FLOAT, [2, "n"]))
    assert [item.shape for item in inputs_of(model)["x"]] == [(2, 128)] * 3
    assert judged(model).status == "ok"


def test_a_map_gets_the_keys_that_its_vectoriser_knows(tmp_path):
    kind = helper.make_map_type_proto(T.STRING, helper.make_tensor_type_proto(T.FLOAT, []))
    vectorise = node("DictVectorizer", ["x"], ["y"], domain="ai.onnx.ml", string_vocabulary=["age", "mass"])
    model = save_model(
        tmp_path / "m.onnx", [vectorise], [helper.make_value_info("x", kind)], [tensor("y", None)]
    )
    assert list(inputs_of(with_ml_opset(model))["x"]) == ["age", "mass"]
    assert judged(model).status == "ok"


def test_strings_come_from_the_encoders_categories(tmp_path):
    encode = node(
        "LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", keys_strings=["red", "é"], values_int64s=[1, 2]
    )
    model = save_model(
        tmp_path / "m.onnx", [encode], [tensor("x", [32], T.STRING)], [tensor("y", [32], T.INT64)]
    )
    assert set(inputs_of(with_ml_opset(model))["x"]) == {"red", "é"}
    assert judged(model).status == "ok"


def test_named_unnamed_and_negative_dimensions_get_sizes_that_are_recorded(tmp_path):
    inputs = [tensor("a", ["batch", "n"]), tensor("b", [None, "n"]), tensor("c", [-1, "n"])]
    model = save_model(tmp_path / "m.onnx", [node("Sum", "abc", "y")], inputs, [tensor("y", None)])
    made = prepared(model, dims={"n": 5, "b:0": 4})
    assert made.dims == {"batch": 1, "n": 5, "b:0": 4, "c:0": 1}
    assert [info.shape for info in made.inputs] == [[1, 5], [4, 5], [1, 5]]


@pytest.mark.parametrize("shape", [["n", "c", "rows", "columns"], [None] * 4, None])
def test_an_image_is_large_enough_for_its_convolution_and_has_its_channels(tmp_path, shape):
    nodes, weights = [node("Conv", "xw", "y")], {"w": normal(2, 5, 7, 7)}
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", shape)], [tensor("y", None)], weights)
    assert inputs_of(model)["x"].shape == (1, 5, 224, 224)


@pytest.mark.parametrize("window", [16, 7, 13])
def test_a_length_is_found_that_is_a_multiple_of_the_window(tmp_path, window):
    nodes, weights = [node("Reshape", "xs", "y")], {"s": np.array([-1, window, 2])}
    model = save_model(
        tmp_path / "m.onnx", nodes, [tensor("x", [1, "length", 2])], [tensor("y", None)], weights
    )
    assert prepared(model).dims["length"] % window == 0


def test_where_no_size_runs_the_dimension_and_the_line_are_named(tmp_path):
    nodes, weights = [node("Neg", "w", "n"), node("Concat", "xn", "z", axis=0)], {"w": normal(1, 37)}
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", [1, "length"])], [tensor("z", None)], weights)
    assert "dims = { length = SIZE }" in refusal(model)
    assert "check length = 5" in refusal(model, dims={"length": 5})
    assert judged(model, dims={"length": 37}).status == "ok"


def test_where_no_value_runs_the_input_and_the_line_are_named(tmp_path):
    inputs = [tensor("x", [2, 2, 3]), tensor("out.size", [4], T.INT64)]
    grid = [node("Neg", ["out.size"], "n"), node("Neg", "n", "s"), node("AffineGrid", "xs", "y")]
    model = save_model(tmp_path / "m.onnx", grid, inputs, [tensor("y", None)], opset=20, ir_version=9)
    assert 'inputs."out.size" = { values = [...] }' in refusal(model)


@pytest.mark.parametrize(
    ("before", "low", "high"),
    [
        ([node("Identity", "x", "i")], 0, 19),
        ([node("Cast", "x", "c", to=T.INT32), node("Transpose", "c", "i")], 0, 19),
        ([node("Add", ["x", "two"], "i")], 0, 17),
        ([node("Sub", ["x", "two"], "i")], 2, 21),
        ([node("Mul", ["x", "two"], "i")], 0, 9),
    ],
)
def test_indices_cover_the_table_that_they_reach_and_stay_inside_it(tmp_path, before, low, high):
    nodes = [*before, node("Transpose", "w", "t"), node("Gather", "ti", "y")]
    inputs, weights = (
        [tensor("x", ["batch", "sequence"], T.INT64)],
        {"w": normal(300, 20), "two": np.int64(2)},
    )
    drawn = every_set(save_model(tmp_path / "m.onnx", nodes, inputs, [tensor("y", None)], weights), "x")
    assert (drawn.min(), drawn.max()) == (low, high)


def test_indices_follow_a_table_that_is_an_input_inside_a_branch(tmp_path):
    branch = helper.make_graph([node("GatherElements", "ti", "g", axis=1)], "branch", [], [tensor("g", None)])
    inputs = [tensor("t", [64, "columns"]), tensor("i", [64, 3], T.INT64), tensor("c", [], T.BOOL)]
    nodes = [node("If", "c", "y", then_branch=branch, else_branch=branch)]
    model = save_model(tmp_path / "m.onnx", nodes, inputs, [tensor("y", None)])
    assert inputs_of(model, dims={"columns": 4})["i"].max() == 3


def test_indices_that_cant_be_followed_are_narrowed_until_every_set_runs(tmp_path):
    nodes, weights = (
        [node("Mul", "xx", "i"), node("Neg", "i", "n"), node("Gather", "wn", "y")],
        {"w": normal(70)},
    )
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", [2], T.INT64)], [tensor("y", None)], weights)
    assert every_set(model, "x").max() <= 8


def test_a_decoder_gets_a_full_mask_rising_positions_and_an_empty_past(tmp_path):
    inputs = [
        tensor("position_ids", ["batch_size", "sequence_length"], T.INT64),
        tensor("attention_mask", ["batch_size", "past_sequence_length + 1"], T.INT64),
        tensor("past", ["batch_size", "past_sequence_length"], T.INT64),
    ]
    nodes = [node("Concat", ["past", "position_ids"], "a", axis=1), node("Mul", ["a", "attention_mask"], "y")]
    made = inputs_of(save_model(tmp_path / "m.onnx", nodes, inputs, [tensor("y", None, T.INT64)]))
    assert made["position_ids"].tolist() == [list(range(128))]
    assert made["attention_mask"].tolist() == [[1] * 128]
    assert made["past"].shape == (1, 0)


@pytest.mark.parametrize(
    ("new", "past", "mask"), [(None, None, None), ("s1", "s2", "s1 + s2"), (4, "cache_len", "mask_len")]
)
def test_a_decoders_mask_spans_its_past_and_its_tokens_whatever_their_names(tmp_path, new, past, mask):
    inputs = [
        tensor("input_ids", [1, new], T.INT64),
        tensor("attention_mask", [1, mask], T.INT64),
        tensor("past_key", [1, 2, past, 8]),
        tensor("past_value", [1, 2, past, 8]),
        tensor("past_encoder_key", [1, 2, "source_length", 8]),
    ]
    nodes = [node("Concat", [value.name for value in inputs[2:]], "y", axis=2)]
    model = save_model(tmp_path / "m.onnx", nodes, inputs, [tensor("y", None)])
    tokens = 4 if new == 4 else 128
    for length, fields in [
        (0, {}),
        (5, {"dims": {past or "past_key:2": 5}}),
        (6, {"inputs": {"past_value": {"shape": [1, 2, 6, 8]}}}),
    ]:
        sizes = [info.shape for info in prepared(model, **fields).inputs]
        assert sizes == [[1, tokens], [1, length + tokens], *2 * [[1, 2, length, 8]], [1, 2, 128, 8]]


def test_channels_are_found_behind_scaling_and_a_transpose(tmp_path):
    nodes = [node("Mul", "xs", "m"), node("Transpose", "m", "t", perm=[0, 3, 1, 2]), node("Conv", "tw", "y")]
    weights = {"s": np.float32(2), "w": normal(2, 3, 7, 7)}
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", [None] * 4)], [tensor("y", None)], weights)
    assert prepared(model).inputs[0].shape == [1, 224, 224, 3]


def test_a_lone_vector_of_n_elements_is_not_taken_for_a_batch(tmp_path):
    assert prepared(identity(tmp_path, tensor("x", ["n"]))).dims == {"n": 128}


def test_a_signal_grows_until_it_is_long_enough_and_its_batch_does_not(tmp_path):
    nodes, weights = [node("Conv", "xw", "y")], {"w": normal(1, 1, 5000)}
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", ["b", 1, "n"])], [tensor("y", None)], weights)
    assert prepared(model).dims == {"b": 1, "n": 16_000}


def test_other_boolean_masks_are_random(tmp_path):
    assert 0.3 < inputs_of(identity(tmp_path, tensor("mask", [200], T.BOOL)))["mask"].mean() < 0.7


def test_a_length_input_is_the_length_of_the_sequence(tmp_path):
    inputs = [tensor("lengths", [None], T.INT64), tensor("x", [None, "frames"], T.INT64)]
    model = save_model(
        tmp_path / "m.onnx", [node("Less", ["x", "lengths"], "y")], inputs, [tensor("y", None, T.BOOL)]
    )
    assert inputs_of(model, dims={"frames": 11})["lengths"].tolist() == [11]


@pytest.mark.parametrize(
    ("op_type", "size", "outputs"), [("Reshape", 1, 1), ("Reshape", 3, 1), ("Tile", 2, 1), ("Split", 4, 4)]
)
def test_an_input_that_holds_sizes_gets_ones_that_fit(tmp_path, op_type, size, outputs):
    names, inputs = "abcd"[:outputs], [tensor("x", [6, 5]), tensor("s", [size], T.INT64)]
    model = save_model(
        tmp_path / "m.onnx", [node(op_type, "xs", names)], inputs, [tensor(n, None) for n in names]
    )
    assert judged(model).status == "ok"


@pytest.mark.parametrize("before", ["Identity", "Tanh"])
def test_floats_that_would_give_nan_are_made_positive(tmp_path, before):
    nodes = [node(before, "x", "t"), node("Log", "t", "y")]
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", [50])], [tensor("y", [50])])
    assert inputs_of(model)["x"].min() > 0


def test_weights_listed_as_inputs_are_fed_only_if_they_have_a_recipe(tmp_path):
    inputs, weights = [tensor("w", [3]), tensor("x", [3])], {"w": normal(3)}
    model = save_model(tmp_path / "m.onnx", [node("Add", "xw", "y")], inputs, [tensor("y", [3])], weights)
    assert list(inputs_of(model)) == ["x"]
    assert inputs_of(model, inputs={"w": {"fill": 2}})["w"].tolist() == [2, 2, 2]


def test_inputs_beyond_the_limit_are_refused_before_they_are_made(tmp_path):
    assert "the limit is 4,096 MiB" in refusal(dense(tmp_path / "m.onnx"), dims={"batch": 10**15})


def test_a_dimension_that_the_model_lacks_gets_the_nearest_spelling_unless_it_is_spare(tmp_path):
    model = dense(tmp_path / "m.onnx")
    assert 'Did you mean "batch"?' in refusal(model, dims={"bacth": 2})
    assert prepared(model, dims={"frames": 2}, spare_dims=["frames"]).dims == {"batch": 1}
