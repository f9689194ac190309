"""What quality costs, and whether its intervals hold.

    python benchmarks/quality.py [--model FILE --data FILE.npz --labels NAME] [--rows N] [--trials N]

Time: a fresh process scores the model with an empty cache, against a bare `session.run` loop over the same
batches; each is the best of three. Memory: the peak of that process and of its probe, on the data and on ten
copies of it. Without --model, a small convolutional network runs on random images.

Intervals: two equally good models, and two that differ, are simulated for each metric that is bootstrapped.
The true difference is that on 400,000 examples. Right-or-wrong scores are worked out exactly in the tests.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from nightlap.engine.stats.paired import bootstrap_difference
from nightlap.engine.validation.answers import metrics

BARE_LOOP = """
import json, sys, time
import numpy as np, onnxruntime as ort

began = time.perf_counter()
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session, data = ort.InferenceSession(sys.argv[1], options), dict(np.load(sys.argv[2]))
right = 0
for at in range(0, len(data[sys.argv[3]]), 32):
    scores = session.run(None, {i.name: data[i.name][at : at + 32] for i in session.get_inputs()})[0]
    right += int((scores.argmax(1) == data[sys.argv[3]][at : at + 32]).sum())
print(json.dumps({"seconds": time.perf_counter() - began, "accuracy": right / len(data[sys.argv[3]])}))
"""

NIGHTLAP = """
import json, pathlib, re, sys, time
import psutil
from nightlap.engine.models.prepare import prepare
from nightlap.engine.models.prepared import ReadyBuild
from nightlap.engine.runtimes.environment import host_environment
from nightlap.engine.suite.target import Target
from nightlap.engine.suite.workload import Workload

quality = {"data": sys.argv[2], "labels": sys.argv[3]}
workload = Workload.model_validate({"name": "model", "model": sys.argv[1], "quality": quality})
ready = ReadyBuild(prepare(workload), Target(name="ort"), host_environment())
began = time.perf_counter()
from nightlap.engine.validation.answers.quality import check_data, measure_quality

check_data(ready.prepared)
accuracy = measure_quality(ready).value
seconds = time.perf_counter() - began
processes = [psutil.Process(), *psutil.Process().children()]
status = (pathlib.Path(f"/proc/{process.pid}/status").read_text() for process in processes)
peak_mb = sum(int(re.search(r"VmHWM:\\s*(\\d+)", text)[1]) for text in status) / 1024
print(json.dumps({"seconds": seconds, "accuracy": accuracy, "peak_mb": peak_mb}))
"""

NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
net (float[batch, 1, 28, 28] image) => (float[batch, 10] logits) {
    a = Conv <strides = [2, 2]> (image, w1)
    b = Relu (a)
    c = Conv <strides = [2, 2]> (b, w2)
    d = Flatten (c)
    logits = MatMul (d, w3)
}
"""


def own_case(folder, rows):
    random, model = np.random.default_rng(0), onnx.parser.parse_model(NETWORK)
    for name, shape in {"w1": (32, 1, 3, 3), "w2": (64, 32, 3, 3), "w3": (64 * 36, 10)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal(shape, "f"), name))
    onnx.save(model, folder / "net.onnx")
    np.savez(
        folder / "data.npz", image=random.random((rows, 1, 28, 28), "f"), label=random.integers(0, 10, rows)
    )
    return folder / "net.onnx", folder / "data.npz", "label"


def child(code, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"NIGHTLAP_CACHE": cache, "ORT_DISABLE_TELEMETRY": "1"}
        return json.loads(
            subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], env=variables)
        )


def cost(folder, model, data, labels):
    bare, ours = (
        min((child(code, model, data, labels) for _ in range(3)), key=lambda found: found["seconds"])
        for code in (BARE_LOOP, NIGHTLAP)
    )
    np.savez(
        folder / "ten.npz", **{name: np.concatenate([array] * 10) for name, array in np.load(data).items()}
    )
    ten = child(NIGHTLAP, model, folder / "ten.npz", labels)
    print(f"accuracy: {ours['accuracy']:.4f}; by the bare loop {bare['accuracy']:.4f}")
    print(f"time: {ours['seconds']:.2f} s; the bare loop {bare['seconds']:.2f} s")
    print(f"peak memory: {ours['peak_mb']:.0f} MB; on ten times the rows {ten['peak_mb']:.0f} MB")
    quick, small = ours["seconds"] <= 2 * bare["seconds"] + 2, ten["peak_mb"] <= 1.5 * ours["peak_mb"]
    return quick and small and ours["accuracy"] == bare["accuracy"]


def simulated(metric, random, count, harm):
    """Both builds' rows. They share most of their error; `harm` adds to the new one's own."""
    truth, shared = random.standard_normal((2, count))
    sides = [truth + 0.6 * shared + own * random.standard_normal(count) for own in (0.15, 0.15 + harm)]
    ones, label = np.ones(count), truth > 0.5
    return [
        np.column_stack(
            {
                "mean_error": [np.abs(side - truth), ones],
                "spearman": [side, truth],
                "auc": [label, side],
                "f1": [label == (side > 0.5), ones, label, side > 0.5],
            }[metric]
        ).astype(float)
        for side in sides
    ]


def quick_f1(rows):
    """What `metrics.f1` gives for two classes, without scikit-learn's milliseconds of checks on each call."""
    return 2 * (rows[:, 2] @ rows[:, 3]) / rows[:, 2:].sum()


def intervals(trials, examples=300):
    totals = {
        "mean_error": metrics.mean,
        "spearman": metrics.spearman,
        "auc": metrics.auc,
        "f1": quick_f1,
    }
    held = True
    for metric, total in totals.items():
        for harm in (0, 0.2):
            random = np.random.default_rng(0)
            old, new = simulated(metric, random, 400_000, harm)
            true, step = total(new) - total(old) if harm else 0, (metric == "f1") / examples
            found = [
                bootstrap_difference(total, *simulated(metric, random, examples, harm), step)
                for _ in range(trials)
            ]
            covered = np.mean([each.low <= true <= each.high for each in found])
            worse = np.mean([each.verdict(0, metric != "mean_error") == "worse" for each in found])
            print(f"{metric}, {'harmed' if harm else 'as good'}: covered {covered:.1%}, worse {worse:.1%}")
            luck = 2.5 * (0.95 * 0.05 / trials) ** 0.5
            held &= covered >= 0.95 - luck and (harm > 0 or worse <= 0.025 + luck)
    return held


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--labels", default="label")
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--trials", type=int, default=400, help="0 skips the simulation")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        case = (
            (given.model.absolute(), given.data.absolute(), given.labels)
            if given.model
            else own_case(Path(name), given.rows)
        )
        cheap = cost(Path(name), *case)
    return 0 if (not given.trials or intervals(given.trials)) and cheap else 1


if __name__ == "__main__":
    sys.exit(main())
