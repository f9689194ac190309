"""Run `nightlap validate` over ONNX's node cases, and count its passes beside those of direct calls.

    python benchmarks/node_cases.py [--every N] [--keep FOLDER]

A direct call loads a case in the runtime itself, in a forked process, and compares by the case's own
tolerance. Exits 1 if nightlap passes fewer cases than direct calls do, on either runtime.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from nightlap.engine.models.pb_files import write_pb

RUNTIMES = ("onnxruntime", "opencv")
HANG_SECONDS = 60


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return [plain(item) for item in value] if isinstance(value, list) else value


def write_case(case, folder):
    for number, data_set in enumerate(case.data_sets):
        set_folder = folder / f"test_data_set_{number}"
        set_folder.mkdir(parents=True, exist_ok=True)
        declared = (case.model.graph.input, case.model.graph.output)
        for role, values, infos in zip(("input", "output"), data_set, declared, strict=True):
            for index, (value, info) in enumerate(zip(values, infos, strict=False)):
                write_pb(set_folder / f"{role}_{index}.pb", plain(value), info)
    onnx.save(case.model, folder / "model.onnx")


def call_onnxruntime(path, feed, names):
    import onnxruntime

    return onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"]).run(names, feed)


def call_opencv(path, feed, names):
    import cv2

    net = cv2.dnn.readNetFromONNX(str(path))
    for name, value in feed.items():
        net.setInput(value, name)
    return net.forward(names)


def close(actual, expected, case):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(close, actual, expected, [case] * len(actual)))
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype.kind in "OU":
        return np.array_equal(actual, expected)
    same_kind = (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return same_kind and np.allclose(actual, expected, case.rtol, case.atol, equal_nan=True)


def passes_directly(call, case, path):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    passed = False
    try:
        signal.alarm(HANG_SECONDS)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(1, 2)
        inputs, expected = case.data_sets[0]
        graph = case.model.graph
        feed = {i.name: plain(value) for i, value in zip(graph.input, inputs, strict=False)}
        feed = {name: np.asarray(v) if isinstance(v, np.generic) else v for name, v in feed.items()}
        passed = close(
            call(path, feed, [output.name for output in graph.output]), plain(list(expected)), case
        )
    finally:
        os._exit(0 if passed else 1)


def validate(cases_folder, scratch):
    targets = [f"--target={runtime}" for runtime in RUNTIMES]
    folders = {"NIGHTLAP_HOME": str(scratch / "home"), "NIGHTLAP_CACHE": str(scratch / "cache")}
    command = [sys.executable, "-m", "nightlap", "validate", str(cases_folder), *targets, "--json"]
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | folders, check=False)
    seconds = time.perf_counter() - start
    (scratch / "measurements.json").write_bytes(done.stdout)
    return json.loads(done.stdout)["measurements"], seconds


def report(runtime, measurements, direct):
    statuses = {m["workload"]: m["status"] for m in measurements if m["target"] == runtime}
    counts = Counter(statuses.values())
    print(f"{runtime}: {counts['ok']} ok, beside {len(direct)} by direct calls; {dict(counts.most_common())}")
    for name in sorted(name for name in direct if statuses[name] != "ok"):
        print(f"  only direct calls pass {name}: {statuses[name]}")
    return counts["ok"] >= len(direct)


def main(every, scratch):
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)[::every]
    for case in cases:
        write_case(case, scratch / "cases" / case.name)
    measurements, seconds = validate(scratch / "cases", scratch)
    print(f"{len(cases)} cases, {len(measurements)} measurements in {seconds:.0f} s")

    # Imported before the forks, so that each child needn't.
    import cv2  # noqa: F401
    import onnxruntime  # noqa: F401

    enough = []
    for runtime, call in zip(RUNTIMES, (call_onnxruntime, call_opencv), strict=True):
        direct = [
            c.name for c in cases if passes_directly(call, c, scratch / "cases" / c.name / "model.onnx")
        ]
        enough.append(report(runtime, measurements, direct))
    return 0 if all(enough) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--every", type=int, default=1, help="take every Nth case")
    parser.add_argument("--keep", type=Path, help="keep the cases and results in this folder")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(arguments.every, arguments.keep or Path(temporary)))
