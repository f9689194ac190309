"""Models written as text, and builds that are ready to time."""

from contextlib import contextmanager

import numpy as np
import onnx
import onnx.parser
import pytest

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.models.prepare import prepare
from nightlap.engine.models.prepared import ReadyBuild
from nightlap.engine.runtimes.environments.resolve import resolve_environment
from nightlap.engine.suite.settings import Timing
from nightlap.engine.suite.target import Target
from nightlap.engine.suite.workload import Workload
from nightlap.probe.values import write_values

SCAN = """g (float[2] s, float[5, 2] x) => (float[2] y) {
    y = Scan<num_scan_inputs = 1, body = b (float[2] p, float[2] q) => (float[2] r) {
        t = Add(p, q)
        r = Tanh(t)
    }>(s, x)
}"""
LOOP = """g (int64 turns, float[2] x) => (float[2] y) <bool go = {1}> {
    y = Loop<body = b (int64 i, bool c, float[2] p) => (bool d, float[2] r) {
        d = Identity(c)
        r = Tanh(p)
    }>(turns, go, x)
}"""


def text_model(path, graph, opset=17, ir_version=8):
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]> {graph}'), path
    )
    return path


def inputs_file(path, **values):
    write_values(path, values)
    return path


def normals(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def target(runtime="onnxruntime", **fields):
    return Target(name=runtime, runtime=runtime, **fields)


def ready_build(model, on=None, timing=None, **fields):
    on = on or target()
    quick = Timing(**{"runs": 4, "warmup": 1, "min_seconds": 0.0, "processes": 2, **(timing or {})})
    workload = Workload(name=model.stem, model=str(model), timing=quick, **fields)
    return ReadyBuild(prepare(workload), on, resolve_environment(on))


@contextmanager
def stops_as(status, match):
    with pytest.raises(NotMeasured, match=match) as caught:
        yield
    assert caught.value.status == status
