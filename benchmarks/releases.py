"""Whether `compare` and `bisect` find changes that real releases of onnxruntime and OpenCV made.

    python benchmarks/releases.py                        # every change, with both commands
    python benchmarks/releases.py lrn selu --command compare
    python benchmarks/releases.py --models FOLDER        # FOLDER/NAME.onnx in place of the models made here

A change depends on the processor, so a bare loop in each release first tells whether this one shows it.
`bisect` starts from ends well apart, where some of the faults have come and gone. Each release is installed
on first use. Exits 1 if a change is missed, a flat model raises a large one, or a bisection takes 3 minutes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from races import nightlap

from nightlap.engine.core.telemetry import TELEMETRY_OFF
from nightlap.engine.models.prepare import prepare
from nightlap.engine.runtimes.environments.resolve import resolve_environment
from nightlap.engine.suite.target import parse_target
from nightlap.engine.suite.workload import Workload
from nightlap.probe.values import read_values

LARGE = 1.2
MOST_BISECT_SECONDS = 180


@dataclass
class Change:
    model: str
    runtime: str
    kind: str | None
    operator: str | None
    pair: tuple[str, str]
    ends: tuple[str, str]


OLDEST_TO_NEWEST = ("1.16.3", "1.32.0")
CHANGES = [
    Change("lrn", "onnxruntime", "slower", "LRN", ("1.20.1", "1.21.0"), OLDEST_TO_NEWEST),
    Change("layernorm", "onnxruntime", "slower", "LayerNorm", ("1.26.0", "1.27.0"), OLDEST_TO_NEWEST),
    # This release is far slower too, but it is less accurate than float16's tolerance, and so isn't timed.
    Change("gemm_f16", "onnxruntime", "wrong_output", None, ("1.28.0", "1.29.0"), ("1.25.0", "1.32.0")),
    Change("erf", "onnxruntime", "faster", "Erf", ("1.29.0", "1.30.0"), ("1.25.0", "1.32.0")),
    Change("selu", "onnxruntime", "faster", "Selu", ("1.20.1", "1.21.0"), ("1.18.1", "1.23.2")),
    Change("lrn", "opencv", "slower", "LRN", ("4.11.0.86", "4.12.0.88"), ("4.8.1.78", "4.14.0.94")),
    Change(
        "softmax_channels", "opencv", "slower", "Softmax", ("4.8.1.78", "4.9.0.80"), ("4.8.1.78", "5.1.0.95")
    ),
    Change("out_pad_avgpool19", "onnxruntime", "wrong_output", None, ("1.19.2", "1.20.0"), OLDEST_TO_NEWEST),
    Change("flat_matmul", "onnxruntime", None, None, OLDEST_TO_NEWEST, OLDEST_TO_NEWEST),
    Change("flat_conv3x3", "onnxruntime", None, None, OLDEST_TO_NEWEST, OLDEST_TO_NEWEST),
]

BARE_LOOP = """
import sys, timeit, numpy
runtime, model, inputs = sys.argv[1:]
feed = dict(numpy.load(inputs))
if runtime == "opencv":
    import cv2
    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(model)
    run = lambda: ([net.setInput(value, name) for name, value in feed.items()], net.forward())
else:
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    run = lambda: session.run(None, feed)
print(min(timeit.repeat(run, number=1, repeat=50)))
"""


def make_models(folder):
    def weights(*shape, dtype=np.float32):
        return np.random.default_rng(0).standard_normal(shape).astype(dtype)

    def save(name, shape, *steps, dtype=np.float32):
        """A chain of (operator, constant inputs, attributes)."""
        nodes, constants = [], []
        for number, (operator, arrays, attributes) in enumerate(steps):
            own = [numpy_helper.from_array(a, f"c{number}_{index}") for index, a in enumerate(arrays)]
            inputs = [f"v{number}", *(constant.name for constant in own)]
            nodes.append(helper.make_node(operator, inputs, [f"v{number + 1}"], **attributes))
            constants += own
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        source = helper.make_tensor_value_info("v0", element, shape)
        result = helper.make_tensor_value_info(f"v{len(steps)}", element, [None] * len(shape))
        graph = helper.make_graph(nodes, name, [source], [result], constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
        onnx.save(onnx.shape_inference.infer_shapes(model), folder / f"{name}.onnx")

    image = [1, 24, 48, 48]
    save("lrn", [1, 24, 24, 24], ("LRN", [], {"size": 5}))
    save("layernorm", [192, 512], ("LayerNormalization", [weights(512), weights(512)], {}))
    save(
        "gemm_f16",
        [16, 192],
        ("Gemm", [weights(320, 192, dtype=np.float16)], {"transB": 1}),
        dtype=np.float16,
    )
    save("erf", image, ("Erf", [], {}))
    save("selu", image, ("Selu", [], {}))
    save("softmax_channels", image, ("Softmax", [], {"axis": 1}))
    pad = ("Pad", [np.array([0, 0, 0, 0, 0, 0, 1, 1])], {})
    save("out_pad_avgpool19", [1, 3, 6, 6], pad, ("AveragePool", [], {"kernel_shape": [2, 2]}))
    save("flat_matmul", [192, 320], ("MatMul", [weights(320, 256)], {}))
    save("flat_conv3x3", image, ("Conv", [weights(32, 24, 3, 3)], {"pads": [1, 1, 1, 1]}))


def bare_ratio(change, model, scratch):
    inputs = scratch / "inputs.npz"
    np.savez(inputs, **read_values(prepare(Workload(name=model.stem, model=str(model))).timed_inputs[0]))
    seconds = []
    for version in change.pair:
        python = resolve_environment(parse_target(f"{change.runtime}=={version}")).python
        command = [python, "-c", BARE_LOOP, change.runtime, model, inputs]
        seconds.append(float(subprocess.check_output(command, env=os.environ | TELEMETRY_OFF)))
    return seconds[1] / seconds[0]


def leading_operator(race):
    changes = race["operators"] if race else []
    return changes[0 if race["ratio"] > 1 else -1]["op_type"] if changes else "no operator"


def is_large(ratio):
    return max(ratio, 1 / ratio) >= LARGE


def blames_rightly(change, race):
    # Releases spell a layer's type differently: Softmax, SoftMax.
    return change.operator.lower() in leading_operator(race).lower()


def try_compare(change, model):
    old, new = (f"{change.runtime}=={version}" for version in change.pair)
    race = nightlap("compare", model, "--target", old, "--target", new)
    if race["verdict"] is None:
        return change.kind == "wrong_output" and race["new"]["status"] == "mismatch", race["reason"]
    said = f"{race['verdict']}, {race['ratio']:.3g}x, {leading_operator(race)}"
    if change.kind is None:
        return not is_large(race["ratio"]), said
    return race["verdict"] == change.kind and blames_rightly(change, race), said


def try_bisect(change, model):
    good, bad = (f"{change.runtime}=={version}" for version in change.ends)
    found = nightlap("bisect", model, "--good", good, "--bad", bad)
    race, pair = found["race"], (found["last_good"], found["first_bad"])
    said = f"{found['change']} from {pair[0]} to {pair[1]}" if found["confirmed"] else "nothing"
    said += f", {race['ratio']:.3g}x, {leading_operator(race)}" if race and found["confirmed"] else ""
    said += f", fixed in {found['mended_in']}" if found["mended_in"] else ""
    said += f"; tried {len(found['steps'])} of {found['releases']} releases"
    if change.kind is None:
        return not found["confirmed"] or (race is not None and not is_large(race["ratio"])), said
    right = (found["change"], pair) == (change.kind, change.pair)
    return right and (change.operator is None or blames_rightly(change, race)), said


def try_change(change, model, commands, scratch):
    print(f"{change.model} on {change.runtime} {' to '.join(change.pair)}", flush=True)
    if change.operator:
        ratio = bare_ratio(change, model, scratch)
        shown = is_large(ratio) and (ratio > 1) == (change.kind == "slower")
        print(f"  {'':7}bare loop: {ratio:.3g}x{'' if shown else ', so this processor does not show it'}")
        if not shown:
            return
    for command in commands:
        began = time.monotonic()
        met, said = {"compare": try_compare, "bisect": try_bisect}[command](change, model)
        seconds = time.monotonic() - began
        met = met and seconds < MOST_BISECT_SECONDS
        print(f"  {'met' if met else 'MISSED':7}{command}, {seconds:.0f} s: {said}", flush=True)
        yield met


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="models; by default all")
    parser.add_argument("--runtime", choices=("onnxruntime", "opencv"), help="by default both")
    parser.add_argument("--command", choices=("compare", "bisect"), help="by default both")
    parser.add_argument("--models", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    names = list(dict.fromkeys(change.model for change in CHANGES))
    if unknown := set(options.names) - set(names):
        parser.error(f"no model {unknown.pop()}; choose from {', '.join(names)}")
    commands = [options.command] if options.command else ["compare", "bisect"]
    results = []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["NIGHTLAP_HOME"] = str(scratch / "home")
        make_models(scratch)
        for change in CHANGES:
            if change.model in (options.names or names) and options.runtime in (None, change.runtime):
                model = (options.models or scratch).absolute() / f"{change.model}.onnx"
                results += try_change(change, model, commands, scratch)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
