import subprocess
import sys
import zipfile

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.models.backend_tests import read_data_set
from nightlap.engine.models.pb_files import read_pb, write_pb
from nightlap.engine.suite.folders import find_models
from support.models import dense, save_model, tensor
from support.sources import LFS_POINTER, obtained, refusal, save_pb

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)


def summing(folder, names, weights=None):
    """A test folder whose model adds up scalars; returns its first data set's folder."""
    inputs = [tensor(name, []) for name in names]
    save_model(
        folder / "model.onnx", [helper.make_node("Sum", names, ["y"])], inputs, [tensor("y", [])], weights
    )
    (folder / "test_data_set_0").mkdir()
    return folder / "test_data_set_0"


def read(data_set):
    return read_data_set(obtained(data_set.parent), data_set)


def why_unreadable(data_set):
    with pytest.raises(NotMeasured) as raised:
        read(data_set)
    assert raised.value.status == "invalid"
    return raised.value.reason


def test_a_tree_gives_its_test_folders_models_and_archives_in_natural_order(tmp_path):
    for name in ("v10/net.onnx", "v2/a.onnx", "v2/b.ONNX", ".git/hidden.onnx", "v2/._a.onnx"):
        dense(tmp_path / name)
    summing(tmp_path / "case", ["a"])
    (tmp_path / "zoo.tar.gz").touch()
    (tmp_path / "notes.txt").touch()
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as images:
        images.writestr("cat.jpg", "")
    (tmp_path / "v2" / "loop").symlink_to(tmp_path)
    found = [str(path.relative_to(tmp_path)) for path in find_models(tmp_path)]
    assert found == ["case", "v2/a.onnx", "v2/b.ONNX", "v10/net.onnx", "zoo.tar.gz"]


def test_finding_models_and_checking_params_import_no_onnx():
    code = (
        "import sys, nightlap.engine.suite.folders, nightlap.engine.core.plugins as plugins;"
        "[plugins.load_plugin('generator', name).check({}) for name in ('rnn', 'dense', 'topk')];"
        "sys.exit('onnx' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_data_sets_are_in_numeric_order_and_the_model_may_have_any_name(tmp_path):
    dense(tmp_path / "tiny-17.onnx")
    for number in (10, 2, 0):
        (tmp_path / f"test_data_set_{number}").mkdir()
    (tmp_path / "test_data_set_3").write_text("a stray file")
    model = obtained(tmp_path)
    assert model.path.name == "tiny-17.onnx"
    assert [folder.name.rpartition("_")[2] for folder in model.data_set_folders] == ["0", "2", "10"]


def test_among_several_models_only_model_onnx_is_an_answer(tmp_path):
    assert "no .onnx file" in refusal(tmp_path)
    dense(tmp_path / "a.onnx")
    dense(tmp_path / "b.onnx")
    assert "a.onnx, b.onnx" in refusal(tmp_path)
    dense(tmp_path / "model.onnx")
    assert obtained(tmp_path).path.name == "model.onnx"


def test_unnamed_files_match_by_their_number(tmp_path):
    names = list("lkjihgfedcba")
    folder = summing(tmp_path, names)
    for index in range(12):
        save_pb(folder / f"input_{index}.pb", np.float32(index))
    (folder / "._input_0.pb").write_text("sidecar")
    save_pb(folder / "output_0.pb", np.float32(66))
    assert read(folder) == ({name: index for index, name in enumerate(names)}, {"y": 66})


@pytest.mark.parametrize(
    ("stored_names", "expected"),
    [
        (["b", "a"], {"a": 1, "b": 0}),
        (["old_a", "old_b"], {"a": 0, "b": 1}),
        (["a", "a"], {"a": 0, "b": 1}),
        (["", "b"], {"a": 0, "b": 1}),
    ],
)
def test_a_name_that_the_model_knows_comes_before_the_number(tmp_path, stored_names, expected):
    folder = summing(tmp_path, ["a", "b"])
    for index, name in enumerate(stored_names):
        save_pb(folder / f"input_{index}.pb", np.float32(index), name)
    assert read(folder)[0] == expected


def test_a_file_without_a_number_fills_a_gap_but_replaces_nothing(tmp_path):
    folder = summing(tmp_path, ["a", "b"])
    save_pb(folder / "input_0.pb", np.float32(1), "a")
    save_pb(folder / "input_0 copy.pb", np.float32(9), "a")
    save_pb(folder / "input_mask.pb", np.float32(2), "b")
    assert read(folder)[0] == {"a": 1, "b": 2}


def test_weights_listed_as_inputs_take_no_number_unless_all_are_stored(tmp_path):
    folder = summing(tmp_path, ["w", "x"], {"w": np.float32(5)})
    save_pb(folder / "input_0.pb", np.float32(7))
    assert read(folder)[0] == {"x": 7}
    save_pb(folder / "input_1.pb", np.float32(8))
    assert read(folder)[0] == {"w": 7, "x": 8}


def test_numbering_from_one_names_the_missing_file(tmp_path):
    folder = summing(tmp_path, ["a"])
    save_pb(folder / "input_1.pb", np.float32(1))
    assert "input_0.pb" in why_unreadable(folder)


def test_an_output_file_that_matches_nothing_is_not_ignored(tmp_path):
    folder = summing(tmp_path, ["a"])
    save_pb(folder / "input_0.pb", np.float32(1))
    save_pb(folder / "output_1.pb", np.float32(1))
    assert "output_1.pb matches nothing" in why_unreadable(folder)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            numpy_helper.from_array(np.array(1.0)).SerializeToString(),
            "type float64, but the model declares float32",
        ),
        (numpy_helper.from_array(np.ones(3, np.float32)).SerializeToString(), "shape [3]"),
        (numpy_helper.from_array(np.array(1, np.float32)).SerializeToString()[:-1], "truncated"),
        (TensorProto(data_type=TensorProto.FLOAT).SerializeToString(), "damaged"),
        (b"", "empty"),
        (LFS_POINTER, "LFS"),
    ],
)
def test_a_bad_stored_input_is_invalid_with_its_file_and_cause(tmp_path, content, cause):
    folder = summing(tmp_path, ["a"])
    (folder / "input_0.pb").write_bytes(content)
    reason = why_unreadable(folder)
    assert "input_0.pb" in reason
    assert cause in reason


def test_a_sequence_written_by_onnx_is_read_as_a_list(tmp_path):
    stored = numpy_helper.from_list([np.ones(2, np.float32), np.zeros(3, np.float32)])
    (tmp_path / "v.pb").write_bytes(stored.SerializeToString())
    value = read_pb(tmp_path / "v.pb", helper.make_sequence_type_proto(FLOATS))
    assert [item.tolist() for item in value] == [[1, 1], [0, 0, 0]]


def test_bfloat16_stored_as_uint16_keeps_its_bits(tmp_path):
    save_pb(tmp_path / "v.pb", np.array([1.5, -2], ml_dtypes.bfloat16).view(np.uint16))
    value = read_pb(tmp_path / "v.pb", helper.make_tensor_type_proto(TensorProto.BFLOAT16, None))
    assert value.astype(np.float32).tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("value", "declared"),
    [
        (np.array([["é", ""]], object), helper.make_tensor_type_proto(TensorProto.STRING, None)),
        (np.array([-8, 7, 1], ml_dtypes.int4), helper.make_tensor_type_proto(TensorProto.INT4, None)),
        (np.zeros((0, 3), np.float32), FLOATS),
        ([], helper.make_sequence_type_proto(FLOATS)),
        (
            [{3: 0.25, 7: 0.75}],
            helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, FLOATS)),
        ),
        ({"cat": 0.5}, helper.make_map_type_proto(TensorProto.STRING, FLOATS)),
        (None, helper.make_optional_type_proto(FLOATS)),
        ([np.ones(2, np.float32)], helper.make_optional_type_proto(helper.make_sequence_type_proto(FLOATS))),
    ],
)
def test_every_kind_of_value_is_read_back_as_it_was_written(tmp_path, value, declared):
    write_pb(tmp_path / "v.pb", value, helper.make_value_info("v", declared))
    np.testing.assert_equal(read_pb(tmp_path / "v.pb", declared), value)
