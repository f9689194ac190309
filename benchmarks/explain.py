"""A wrong output buried in a real network: `nightlap explain` beside Polygraphy's `debug reduce`.

    python benchmarks/explain.py [--model resnet18.onnx]

A Pad and an AveragePool are put in after the network's middle Relu. onnxruntime 1.20.1 fuses the two wrongly.
Without --model, the network is the ResNet-50 of the onnx wheel, with random weights.

Polygraphy reduces with a check that compares 1.20.1 with 1.19.2, so it must be told a good release, and needs
an environment for each. It bisects and then goes node by node, as its help advises. Its environments are
installed before the clock starts, and nightlap installs whatever its cache lacks on the clock.

Exits 1 unless `explain` blames Pad_Fusion and has a remedy, and a reproducer of at most 5 nodes whose script
fails on 1.20.1 and passes on another release, within five minutes.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from races import nightlap

from nightlap.engine.runtimes.environments.resolve import resolve_environment
from nightlap.engine.suite.target import Target

BAD, GOOD = "1.20.1", "1.19.2"
POLYGRAPHY = ["polygraphy==0.53.6", "onnx", "onnx-graphsurgeon"]


def stand_in():
    """The wheel's graph makes constant weights as it runs, with which every channel would be the same."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = {}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = stored.pop(node.input[0])
        drawn = random.normal(0, np.prod(shape[1:]) ** -0.5, shape) if shape.size > 1 else np.full(shape, 0.5)
        weights[node.output[0]] = drawn.astype(np.float32)
        graph.node.remove(node)
    tensors = [numpy_helper.from_array(array, name) for name, array in (stored | weights).items()]
    inputs = [value for value in graph.input if value.name not in {each.name for each in graph.initializer}]
    graph.CopyFrom(helper.make_graph(graph.node, "resnet50", inputs, graph.output, tensors))
    model.ir_version = 8
    return onnx.version_converter.convert_version(model, 17)


def plant(model):
    graph = model.graph
    relus = [index for index, node in enumerate(graph.node) if node.op_type == "Relu"]
    index = relus[len(relus) // 2]
    result, graph.node[index].output[0] = graph.node[index].output[0], "unpadded"
    graph.initializer.append(numpy_helper.from_array(np.array([0, 0, 1, 1] * 2), "planted_pads"))
    graph.node.insert(index + 1, helper.make_node("Pad", ["unpadded", "planted_pads"], ["padded"], "pad"))
    graph.node.insert(
        index + 2, helper.make_node("AveragePool", ["padded"], [result], "pool", kernel_shape=[3, 3])
    )
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    return model


def explain(model):
    began, folder = time.monotonic(), model.parent
    places = "--to", folder / "reproducer", "--home", folder / "home"
    found = nightlap("explain", model, "--target", f"onnxruntime=={BAD}", *places)
    seconds, cut = time.monotonic() - began, found["reproducer"]
    print(f"nightlap explain    {cut and cut['nodes']} nodes in {seconds:.0f} s, with 1 command")
    print(f"    blame {found['optimizers']}, stopped: {found['stopped']}")
    for remedy in found["remedies"]:
        print(f"    {remedy['suite']}: {remedy['ratio']} ({remedy['low']} to {remedy['high']})")
    if not cut:
        return False
    print(f"    fails on {cut['fails_on']}, passes on {cut['passes_on']}, real weights {cut['real_weights']}")
    is_shown = cut["nodes"] <= 5 and cut["fails_on"] == [BAD] and cut["passes_on"]
    return found["optimizers"] == ["Pad_Fusion"] and found["remedies"] and is_shown and seconds < 300


def polygraphy(model):
    folder = model.parent
    bad, good = (
        resolve_environment(Target(name="peer", version=each, packages=POLYGRAPHY)).python.with_name(
            "polygraphy"
        )
        for each in (BAD, GOOD)
    )
    run = "run polygraphy_debug.onnx --onnxrt"
    (folder / "check.sh").write_text(
        f"{shlex.quote(str(good))} {run} --save-outputs good.json\n"
        f"{shlex.quote(str(bad))} {run} --load-outputs good.json --rtol 1e-3 --atol 1e-3\n"
    )
    began = time.monotonic()
    # Before these come two commands that make the environments, and the script's two.
    for commands, mode in enumerate(("bisect", "linear"), 5):
        reduced = folder / f"{mode}.onnx"
        reduce = [good, "debug", "reduce", model, "--mode", mode, "--output", reduced]
        done = subprocess.run(
            [*reduce, "--check", "sh", "check.sh"], cwd=folder, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stdout[-2000:] + done.stderr[-2000:])
        op_types, model = [node.op_type for node in onnx.load(reduced).graph.node], reduced
        seconds = time.monotonic() - began
        print(f"Polygraphy, {mode}  {len(op_types)} nodes in {seconds:.0f} s, with {commands} commands")
        print(f"    {', '.join(op_types)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, help="a ResNet-18, or another network of convolutions and Relu")
    given = parser.parse_args().model
    model = plant(onnx.load(given) if given else stand_in())
    print(f"{given or 'ResNet-50 with random weights'}: {len(model.graph.node)} nodes", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "planted.onnx"))
        met = explain(path)
        polygraphy(path)
    print("met" if met else "MISSED")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
