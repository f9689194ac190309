"""`unsupported` fails nothing, so only what a runtime lacks may get it."""

from itertools import takewhile

import numpy as np
import pytest
from onnx import TensorProto as T

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.runtimes.probes import Probe
from support.judging import faulty_onnxruntime, judged, node, store_data_set
from support.models import dense, save_model, tensor


@pytest.mark.parametrize("when", ["at_load", "after_run"])
def test_a_model_that_runs_only_with_optimisation_off_fails_and_says_so(tmp_path, when):
    lines = {"at_load": "self.optimised = optimised"}
    lines[when] = (
        "self.optimised = optimised; assert not optimised, 'No kernel'"
        if when == "at_load"
        else "assert not self.optimised, 'No kernel'"
    )
    result = judged(dense(tmp_path / "m.onnx"), environment=faulty_onnxruntime(tmp_path, **lines))
    assert result.status == "crashed"
    assert result.reason == "The model runs with graph optimisation off, so an optimiser breaks it: No kernel"


def test_a_missing_locale_is_named_with_the_way_to_install_it(tmp_path):
    nodes = [node("StringNormalizer", "x", "y", case_change_action="LOWER", locale="xx_XX.UTF-8")]
    model = save_model(tmp_path / "m.onnx", nodes, *([tensor(name, [2], T.STRING)] for name in "xy"))
    result = judged(model)
    assert result.status == "unavailable"
    assert "localedef -i xx_XX -f UTF-8 xx_XX.UTF-8" in result.reason


def test_too_little_memory_is_a_failure(tmp_path):
    ends = [tensor("x", [2], T.INT64)], [tensor("y", None)]
    model = save_model(tmp_path / "m.onnx", [node("ConstantOfShape", "x", "y")], *ends)
    result = judged(model, inputs={"x": {"fill": 2**24}})
    assert (result.status, "ran out of memory" in result.reason) == ("crashed", True)


def test_an_error_on_the_inputs_is_a_failure_and_a_missing_kernel_is_not(tmp_path):
    ends = [tensor("x", [2]), tensor("i", [1], T.INT64)], [tensor("y", None)]
    save_model(tmp_path / "bad" / "model.onnx", [node("Gather", "xi", "y")], *ends)
    result = judged(store_data_set(tmp_path / "bad", [np.ones(2, np.float32), np.int64([7])], []))
    assert (result.status, "fails on these inputs" in result.reason) == ("crashed", True)
    lacking = save_model(
        tmp_path / "m.onnx", [node("Acosh", "x", "y")], *([tensor(n, [2], T.DOUBLE)] for n in "xy")
    )
    assert judged(lacking).status == "unsupported"


def test_a_node_that_breaks_its_schema_makes_the_model_invalid(tmp_path):
    nodes = [node("Unsqueeze", "x", "y", axes=[0])]
    result = judged(save_model(tmp_path / "m.onnx", nodes, [tensor("x", [2])], [tensor("y", None)]))
    assert (result.status, "Unsqueeze" in result.reason) == ("invalid", True)


@pytest.mark.parametrize("crashes", [False, True])
def test_disabling_an_optimiser_that_breaks_the_model_is_neither_a_failure_nor_a_misspelling(
    tmp_path, monkeypatch, crashes
):
    listing = Probe.optimizers

    def up_to_the_broken_one(probe, model, target):
        names = list(listing(probe, model, target))
        if "ConstantFolding" in names and crashes:
            raise NotMeasured("crashed", "onnxruntime died of SIGSEGV.")
        return dict.fromkeys(takewhile(lambda name: name != "ConstantFolding", names), False)

    monkeypatch.setattr(Probe, "optimizers", up_to_the_broken_one)
    target = {"options": {"disabled_optimizers": ["ConstantFolding"]}}
    result = judged(dense(tmp_path / "m.onnx"), target=target)
    assert (result.status, result.warnings) == ("ok", [])
