"""Obtaining models, and writing the files that they come in."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.models.obtain import obtain
from nightlap.engine.suite.workload import Workload
from support.models import dense

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


def obtained(model, progress=None, **fields):
    return obtain(Workload(name="model", model=str(model), **fields), progress)


def generated(generator, seed=0, dims=None, **params):
    return obtain(Workload(name="model", generate=generator, params=params, seed=seed, dims=dims or {}))


def refusal(model, status="invalid", **fields):
    """The reason for which a model can't be obtained."""
    with pytest.raises(NotMeasured) as raised:
        obtained(model, **fields)
    assert raised.value.status == status, raised.value.reason
    return raised.value.reason


def save_pb(path, value, name=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(numpy_helper.from_array(np.asarray(value), name).SerializeToString())


def with_external_data(path, location="weights.bin", seed=0):
    model = onnx.load(dense(path, seed=seed))
    (path.parent / location).parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)
    return path


def point_weights_at(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    path.write_bytes(model.SerializeToString())
