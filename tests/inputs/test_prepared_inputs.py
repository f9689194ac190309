import os
import time
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto as T

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.models import value_cache
from nightlap.engine.models.prepare import prepare_on_inputs
from nightlap.probe.values import read_values
from support.judging import inputs_of, node, normal, prepared, refusal, store_data_set, workload
from support.models import dense, save_model, tensor


@pytest.fixture
def folder(tmp_path):
    save_model(
        tmp_path / "model.onnx", [node("Neg", "x", "y")], [tensor("x", ["batch", 2])], [tensor("y", None)]
    )
    for number, rows in ((0, 3), (2, 1), (10, 5)):
        store_data_set(tmp_path, [normal(rows, 2)], [-normal(rows, 2)], number)
    return tmp_path


def test_every_data_set_is_validated_and_the_chosen_one_is_timed(folder):
    made = prepared(folder, data_set=10)
    assert [each.name for each in made.data_sets] == [f"test_data_set_{number}" for number in (0, 2, 10)]
    assert (made.timed_inputs, made.dims, made.rows) == ((made.data_sets[2].inputs,), {"batch": 5}, 5)


def test_a_data_set_that_isnt_there_is_told_the_choices(folder):
    assert "Choose from: 0, 2, 10" in refusal(folder, data_set=1)


def test_other_dims_than_the_stored_ones_make_new_inputs_and_say_so(folder):
    made = prepared(folder, dims={"batch": 8})
    assert (made.inputs[0].shape, made.data_sets[0].expected) == ([8, 2], None)
    assert "not used" in made.warnings[0]
    assert len(prepared(folder, dims={"batch": 3}).data_sets) == 3


def test_a_second_model_takes_the_first_ones_inputs_under_its_own_names_and_float_type(tmp_path):
    first = prepared(dense(tmp_path / "a.onnx"), dims={"batch": 4})
    ends = [tensor("in", ["n", 16], T.FLOAT16)], [tensor("y", None, T.FLOAT16)]
    second = prepare_on_inputs(
        workload(save_model(tmp_path / "b.onnx", [node("Neg", ["in"], "y")], *ends)), first
    )
    for ours, theirs in zip(second.timed_inputs, first.timed_inputs, strict=True):
        np.testing.assert_array_equal(read_values(ours)["in"], read_values(theirs)["x"].astype(np.float16))


def test_a_second_model_that_cant_take_them_is_invalid(tmp_path):
    first = prepared(dense(tmp_path / "a.onnx"))
    with pytest.raises(NotMeasured, match=r"can't take the other model's float32\[1, 16\]"):
        prepare_on_inputs(workload(dense(tmp_path / "b.onnx", width=8)), first)


def test_damaged_and_deleted_cache_files_are_made_again(tmp_path):
    model = dense(tmp_path / "m.onnx", width=11)
    before, files = inputs_of(model), prepared(model).timed_inputs
    files[0].write_bytes(files[0].read_bytes()[:-5])
    files[1].unlink()
    np.testing.assert_array_equal(inputs_of(model)["x"], before["x"])
    assert files[1].exists()


def test_the_cache_drops_old_files_and_those_over_its_size_but_never_todays(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTLAP_CACHE", str(tmp_path))
    values = value_cache.VALUES.folder
    for name, days, size in (("today", 0, 10), ("recent", 1, 10), ("over", 2, 10), ("old", 20, 0)):
        (values / name).write_bytes(bytes(size))
        os.utime(values / name, (0, time.time() - days * 86_400))
    replace(value_cache.VALUES, keep_bytes=25).prune()
    assert {path.name for path in values.glob("[!.]*")} == {"today", "recent"}
    replace(value_cache.VALUES, keep_bytes=0).prune()
    assert [path.name for path in values.glob("[!.]*")] == ["today"]
