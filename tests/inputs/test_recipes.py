import cv2
import numpy as np
import pytest
from onnx import TensorProto as T
from onnx import numpy_helper

from support.judging import inputs_of, node, normal, prepared, refusal
from support.models import save_model, tensor


def taking(folder, shape, element=T.FLOAT):
    inputs, outputs = [tensor("x", shape, element)], [tensor("y", None, element)]
    return save_model(folder / "m.onnx", [node("Identity", "x", "y")], inputs, outputs)


def made(folder, declared, element=T.FLOAT, **recipe):
    return inputs_of(taking(folder, declared, element), inputs={"x": recipe})["x"]


@pytest.fixture
def picture(tmp_path):
    """Six rows of ten pixels, each red 255, green 102 and blue 0."""
    path = tmp_path / "café.png"
    path.write_bytes(cv2.imencode(".png", np.full((6, 10, 3), (0, 102, 255), np.uint8))[1].tobytes())
    return str(path)


@pytest.mark.parametrize(("element", "fill"), [(T.FLOAT, 2), (T.INT64, 0), (T.BOOL, True), (T.STRING, "hi")])
def test_fill_sets_every_element(tmp_path, element, fill):
    assert made(tmp_path, [2], element, fill=fill).tolist() == [fill, fill]


def test_a_range_of_integers_includes_its_high(tmp_path):
    assert set(made(tmp_path, [200], T.INT32, low=-1, high=2).tolist()) == {-1, 0, 1, 2}


def test_a_range_of_floats_stops_short_of_its_high_even_after_rounding(tmp_path):
    x = made(tmp_path, [50_000], T.FLOAT16, low=0, high=1)
    assert 0 <= x.min() < 0.01
    assert 0.99 < x.max() < 1


def test_a_normal_distribution_has_its_mean_and_std(tmp_path):
    x = made(tmp_path, [20_000], distribution="normal", mean=5.0, std=0.5)
    assert (x.mean(), x.std()) == pytest.approx((5, 0.5), abs=0.02)


def test_choices_are_all_that_is_drawn(tmp_path):
    assert set(made(tmp_path, [99], T.STRING, choices=["a", "bc"])) == {"a", "bc"}


def test_literal_values_set_the_open_dimensions_of_other_inputs(tmp_path):
    inputs = [tensor("a", ["batch", "n"]), tensor("b", ["batch", "n"])]
    model = save_model(tmp_path / "m.onnx", [node("Add", "ab", "y")], inputs, [tensor("y", None)])
    values = inputs_of(model, inputs={"a": {"values": [[1, 2, 3], [4, 5, 6]]}})
    assert values["a"].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert values["b"].shape == (2, 3)


def test_a_flat_list_fills_a_fixed_shape(tmp_path):
    assert made(tmp_path, [2, 2], values=[1, 2, 3, 4]).tolist() == [[1, 2], [3, 4]]
    assert made(tmp_path, [], values=[7]).tolist() == 7


@pytest.mark.parametrize("name", ["x.npy", "by_name.npz", "alone.npz", "x.pb"])
def test_arrays_are_read_from_files(tmp_path, name):
    x = normal(3, 2)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "by_name.npz", other=-x, x=x)
    np.savez(tmp_path / "alone.npz", x)
    (tmp_path / "x.pb").write_bytes(numpy_helper.from_array(x).SerializeToString())
    np.testing.assert_array_equal(made(tmp_path, ["batch", 2], file=str(tmp_path / name)), x)


def test_a_changed_file_makes_new_inputs(tmp_path):
    model, hashes = taking(tmp_path, [2]), set()
    for seed in (0, 1):
        np.save(tmp_path / "x.npy", normal(2, seed=seed))
        hashes.add(prepared(model, inputs={"x": {"file": str(tmp_path / "x.npy")}}).inputs_sha256)
    assert len(hashes) == 2


def test_an_image_is_resized_scaled_and_put_in_rgb_order(tmp_path, picture):
    x = made(tmp_path, [2, 3, 4, 5], file=picture)
    assert x.shape == (2, 3, 4, 5)
    assert x[1, :, 3, 4].tolist() == pytest.approx([1, 0.4, 0])


def test_an_image_keeps_its_size_where_the_model_leaves_it_open(tmp_path, picture):
    x = made(tmp_path, ["n", "h", "w", 3], T.UINT8, file=picture, channels="bgr")
    assert (x.shape, x[0, 0, 0].tolist()) == ((1, 6, 10, 3), [0, 102, 255])


def test_an_image_is_normalised_by_channel_and_turned_grey_for_one_channel(tmp_path, picture):
    x = made(tmp_path, [1, 3, 2, 2], file=picture, scale=1.0, mean=[55.0, 2.0, 0.0], std=[100.0, 50.0, 1.0])
    assert x[0, :, 0, 0].tolist() == [2, 2, 0]
    assert made(tmp_path, [1, 1, 2, 2], file=picture)[0, 0, 0, 0] == pytest.approx(0.534, abs=0.01)


@pytest.mark.parametrize(
    ("element", "recipe", "said"),
    [
        (T.FLOAT, {"low": 2, "high": 1}, "low = 2 above high = 1"),
        (T.FLOAT, {"low": 0, "high": float("inf")}, "finite"),
        (T.FLOAT, {"fill": 1, "low": 0}, '"low" in its recipe, which means nothing beside "fill"'),
        (T.FLOAT, {"fill": "one"}, "is float32, but its recipe gives string values"),
        (T.FLOAT, {"values": [1, 2, 3]}, "3 values, which don't fill the shape [2, 2]"),
        (T.FLOAT, {"values": [[1, 2], [3]]}, "unequal lengths"),
        (T.FLOAT, {"values": [{"a": 1}]}, "can't hold"),
        (T.FLOAT, {"shape": [4]}, "has the shape [2, 2], but its recipe gives [4]"),
        (T.FLOAT, {"mean": [1.0, 2.0]}, "only an image"),
        (T.INT64, {"fill": 0.5}, "can't hold the 0.5"),
        (T.INT64, {"fill": 2**70}, "can't hold"),
        (T.UINT8, {"low": 0, "high": 256}, "can't hold the 256"),
        (T.STRING, {"low": 0}, "has no range"),
    ],
)
def test_a_recipe_that_makes_no_sense_is_invalid(tmp_path, element, recipe, said):
    reason = refusal(taking(tmp_path, [2, 2], element), inputs={"x": recipe})
    assert reason.startswith('Input "x"')
    assert said in reason


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("inpt.npy", 'Did you mean "input.npy"?'),
        ("input.npy", "pickled"),
        ("cut.npy", "truncated"),
        ("two.npz", 'has no array "x"'),
        ("text.png", "not an image"),
    ],
)
def test_a_bad_file_is_invalid_with_its_cause(tmp_path, name, said):
    np.save(tmp_path / "input.npy", np.array([{}], object))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "input.npy").read_bytes()[:20])
    np.savez(tmp_path / "two.npz", a=1, b=2)
    (tmp_path / "text.png").write_text("no picture")
    assert said in refusal(taking(tmp_path, [2, 2]), inputs={"x": {"file": str(tmp_path / name)}})


def test_a_recipe_for_no_input_gets_the_nearest_spelling(tmp_path):
    assert 'no input "xx". Did you mean "x"?' in refusal(taking(tmp_path, [2]), inputs={"xx": {"fill": 1}})


def test_a_recipe_that_leaves_its_table_is_told_the_range(tmp_path):
    inputs, weights = [tensor("ids", [1], T.INT64)], {"w": normal(2, 4)}
    model = save_model(
        tmp_path / "m.onnx", [node("Gather", ["w", "ids"], "y")], inputs, [tensor("y", None)], weights
    )
    reason = refusal(model, inputs={"ids": {"low": 0, "high": 99}})
    assert "a table of 2 rows" in reason
    assert "inputs.ids = { low = 0, high = 1 }" in reason


def test_a_folder_given_for_a_file_is_named_as_one(tmp_path):
    model = save_model(tmp_path / "m.onnx", [node("Neg", "x", "y")], [tensor("x", [2])], [tensor("y", [2])])
    assert "is a folder" in refusal(model, inputs={"x": {"file": str(tmp_path)}})
