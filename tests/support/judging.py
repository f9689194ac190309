"""Preparing and validating small models, on real runtimes and on an onnxruntime with a planted fault."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper, numpy_helper

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.core.home import Home
from nightlap.engine.models.prepare import prepare
from nightlap.engine.models.prepared import ReadyBuild
from nightlap.engine.runtimes.environment import host_environment
from nightlap.engine.suite.target import Target
from nightlap.engine.suite.workload import Workload
from nightlap.engine.validation.validate import validate
from nightlap.probe.values import read_values

node = helper.make_node

FAULTY_PYTHON = """#!{python}
import os, runpy, sys
sys.pycache_prefix, sys.dont_write_bytecode = os.environ["NIGHTLAP_CACHE"] + "/bytecode", False
import onnx, onnxruntime

class Faulty(onnxruntime.InferenceSession):
    def __init__(self, path, options, **rest):
        model = onnx.load(path)
        optimised = options.graph_optimization_level != onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        for node in model.graph.node:
            {at_load}
        super().__init__(model.SerializeToString(), options, **rest)

    def run(self, *arguments):
        outputs = super().run(*arguments)
        {after_run}
        return outputs

onnxruntime.InferenceSession = Faulty
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def faulty_onnxruntime(folder, at_load="pass", after_run="pass"):
    """An environment whose onnxruntime runs a line on each `node` that it loads, or on its `outputs`."""
    python = folder / "faulty-python"
    python.write_text(FAULTY_PYTHON.format(python=sys.executable, at_load=at_load, after_run=after_run))
    python.chmod(0o755)
    return replace(host_environment(), python=python)


def workload(model, **fields):
    return Workload.model_validate({"name": "model", "model": str(model), **fields})


def prepared(model, **fields):
    return prepare(workload(model, **fields))


def inputs_of(model, **fields):
    return read_values(prepared(model, **fields).timed_inputs[0])


def refusal(model, **fields):
    """The reason why a workload is invalid."""
    with pytest.raises(NotMeasured) as raised:
        prepared(model, **fields)
    assert raised.value.status == "invalid"
    return raised.value.reason


def judged(model, *, target=None, environment=None, diagnose=False, run_id=None, **fields):
    target = Target.model_validate({"name": "target", **(target or {})})
    ready = ReadyBuild(prepared(model, **fields), target, environment or host_environment(target.runtime))
    return validate(ready, Home.locate(), diagnose=diagnose, run_id=run_id)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def store_data_set(folder, inputs, outputs, number=0):
    """Add a data set of unnamed tensors to a test folder, and return the folder."""
    data_set = folder / f"test_data_set_{number}"
    data_set.mkdir(parents=True)
    for role, arrays in (("input", inputs), ("output", outputs)):
        for index, array in enumerate(arrays):
            (data_set / f"{role}_{index}.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())
    return folder
