"""A small classifier with labelled data, damaged forms of it, and builds to compare."""

import numpy as np
from onnx import helper

from nightlap.engine.models.prepare import prepare
from nightlap.engine.models.prepared import ReadyBuild
from nightlap.engine.runtimes.environments.resolve import resolve_environment
from nightlap.engine.suite.target import parse_target
from nightlap.engine.suite.workload import Workload
from support.models import save_model, tensor

CLASSES = 5
_random = np.random.default_rng(0)
WEIGHTS = {
    name: (_random.standard_normal(shape) / shape[0] ** 0.5).astype(np.float32)
    for name, shape in {"w1": (8, 16), "w2": (16, 16), "w3": (16, CLASSES), "bias": (CLASSES,)}.items()
}
WEIGHTS["bias"] *= 0


def classifier(path, batch="batch", output="logits", **weights):
    """Three layers from `x` to class scores. Keywords replace its weights."""
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["a"], "first"),
        helper.make_node("Tanh", ["a"], ["b"], "first_tanh"),
        helper.make_node("MatMul", ["b", "w2"], ["c"], "middle"),
        helper.make_node("Tanh", ["c"], ["d"], "middle_tanh"),
        helper.make_node("Gemm", ["d", "w3", "bias"], [output], "head"),
    ]
    weights = {name: np.asarray(values, np.float32) for name, values in (WEIGHTS | weights).items()}
    return save_model(path, nodes, [tensor("x", [batch, 8])], [tensor(output, [batch, CLASSES])], weights)


def logits(x, **weights):
    w = WEIGHTS | weights
    return np.tanh(np.tanh(x @ w["w1"]) @ w["w2"]) @ w["w3"] + w["bias"]


def nudged(share, seed=1):
    random = np.random.default_rng(seed)
    return {name: w * (1 + share * random.standard_normal(w.shape)) for name, w in WEIGHTS.items()}


PRUNED = {"w2": WEIGHTS["w2"] * (np.arange(16) >= 6)}
AGAINST_CLASS_3 = {"bias": np.array([0, 0, 0, -0.3, 0])}


def labelled(rows=2000):
    """Examples that the classifier gets right nine times in ten."""
    random = np.random.default_rng(2)
    x = random.standard_normal((rows, 8)).astype(np.float32)
    label = np.where(random.random(rows) < 0.12, random.integers(0, CLASSES, rows), logits(x).argmax(1))
    return {"x": x, "label": label}


def saved(path, **arrays):
    np.savez(path, **arrays)
    return str(path)


def build(model, target="onnxruntime", **keys):
    target = parse_target(target)
    workload = Workload.model_validate({"name": model.stem, "model": str(model), **keys})
    return ReadyBuild(prepare(workload), target, resolve_environment(target))
