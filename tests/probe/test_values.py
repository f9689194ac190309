import io
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

from nightlap.probe.values import dump_values, load_values, read_values, type_name, write_values


def again(values):
    stream = io.BytesIO()
    dump_values(stream, values)
    stream.seek(0)
    return load_values(stream)


@settings(deadline=None, max_examples=60)
@given(
    arrays.arrays(
        arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.floating_dtypes(endianness="="),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_any_array_comes_back_with_its_type_shape_and_values(array):
    found = again({"x": array.T})["x"]
    assert (found.dtype.name, found.shape) == (array.dtype.name, array.T.shape)
    np.testing.assert_array_equal(found, array.T)


def test_strings_sequences_maps_and_absent_values_come_back():
    text = np.array([["a\n", "模型"]])
    found = again({"text": text, "nested": [[np.float32(2)], {np.int64(7): 0.5}], "absent": None})
    assert (found["text"].dtype, found["text"].tolist()) == (object, text.tolist())
    assert found["nested"] == [[np.array(2, np.float32)], {7: 0.5}]
    assert found["absent"] is None


def test_an_ml_dtypes_array_passes_through_an_environment_that_lacks_them(tmp_path, monkeypatch):
    original = np.array([1.5, -2], ml_dtypes.bfloat16)
    write_values(tmp_path / "in", {"x": original})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "ml_dtypes", None)
        patch.delitem(np.sctypeDict, "bfloat16")
        bits = read_values(tmp_path / "in")["x"]
        assert (bits.dtype.names, type_name(bits.dtype)) == (("bfloat16",), "bfloat16")
        write_values(tmp_path / "out", {"x": bits})
    found = read_values(tmp_path / "out")["x"]
    assert found.dtype == original.dtype
    assert found.tolist() == [1.5, -2]


@pytest.mark.parametrize("kept", [0, 10, -1])
def test_a_file_that_was_cut_short_is_refused(tmp_path, kept):
    write_values(path := tmp_path / "values", {"x": np.arange(9)})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(EOFError):
        read_values(path)


def test_an_object_that_is_no_value_is_refused_and_not_pickled():
    with pytest.raises(TypeError, match="set"):
        again({"x": {1, 2}})
