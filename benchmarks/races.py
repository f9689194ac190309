"""How often races are right, on an idle machine and beside a bursty busy process.

    python benchmarks/races.py                           # every part, at the full counts
    python benchmarks/races.py self slower --load bursty --count 5

self     a 100-layer dense model against itself, 40 times: at most 1 false call, error under 0.5% rms
slower   against 103 layers, 20 times: `slower` at least 18 times
threads  idle, on two threads: against 110 layers `slower` 18 times in 20; against itself 1 false call at most
nightly  idle, six nights: a new release, then a new model, makes one finding each; going back recovers them

With --count, what is required shrinks in proportion. Exits 1 if a requirement is missed.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nightlap.engine.core.home import Home
from nightlap.engine.measure.races.compare import compare
from nightlap.engine.suite.settings import Detection
from nightlap.engine.suite.target import Target
from nightlap.engine.suite.workload import Workload

PARTS = ("self", "slower", "threads", "nightly")
WIDTH = 128

# LRN became five times slower between these two releases of onnxruntime.
BEFORE_LRN, AFTER_LRN = "1.20.1", "1.21.0"


def save(path, nodes, shape, weights=()):
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in ("h0", nodes[-1].output[0])
    ]
    graph = helper.make_graph(nodes, "graph", ends[:1], ends[1:], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def dense(folder, layers, batch=64):
    generator = np.random.default_rng(0)
    nodes, weights = [], []
    for layer in range(layers):
        # Orthogonal weights keep the signal alive, and clear of denormals, through a hundred layers.
        matrix = np.linalg.qr(generator.standard_normal((WIDTH, WIDTH)))[0].astype(np.float32)
        weights.append(numpy_helper.from_array(matrix, f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [f"h{layer}", f"w{layer}"], [f"m{layer}"]))
        nodes.append(helper.make_node("Tanh", [f"m{layer}"], [f"h{layer + 1}"]))
    return save(folder / f"dense{layers}x{batch}.onnx", nodes, [batch, WIDTH], weights)


def lrn(path, layers):
    nodes = [helper.make_node("LRN", [f"h{layer}"], [f"h{layer + 1}"], size=5) for layer in range(layers)]
    return save(path, nodes, [1, 24, 32, 32])


def burst(parent):
    """Sweep 64 MB, which empties the caches too, for 20 to 400 ms; rest as long; again."""
    memory = np.ones(2**23)
    while os.getppid() == parent:
        until = time.monotonic() + random.uniform(0.02, 0.4)
        while time.monotonic() < until:
            memory += 1
        time.sleep(random.uniform(0.02, 0.4))


@contextmanager
def bursty_neighbour():
    process = multiprocessing.get_context("spawn").Process(target=burst, args=(os.getpid(),))
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def races(old, new, count, threads=1):
    target, defaults = Target(name="onnxruntime", threads=threads), Detection()
    sides = [(Workload(name=path.stem, model=str(path)), target) for path in (old, new)]
    results = []
    for _ in range(count):
        comparison = compare(
            *sides, Home.locate(), min_change=defaults.min_change, budget_seconds=defaults.race_seconds
        )
        if comparison.race is None:
            sys.exit(comparison.old.reason or comparison.new.reason)
        results.append(comparison.race)
    return results


def report(title, results, figures, met):
    verdicts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(r.verdict for r in results).items())
    print(
        f"{'met' if met else 'MISSED':7}{title}: {verdicts}; {figures}; "
        f"{statistics.median(r.old.median_ms for r in results):.2f} ms model, "
        f"{statistics.median(len(r.pair_ratios) for r in results):g} pairs and "
        f"{statistics.median(r.seconds for r in results):.1f} s a race (medians)",
        flush=True,
    )
    return met


def against_itself(title, model, count, allowed_share, threads=1, most_rms=math.inf):
    results = races(model, model, count, threads)
    false_calls = sum(race.verdict in ("slower", "faster") for race in results)
    rms = math.sqrt(statistics.fmean((race.ratio - 1) ** 2 for race in results))
    covered = sum(race.low <= 1 <= race.high for race in results)
    figures = f"error {rms:.2%} rms, 1 inside {covered} of {count} intervals"
    return report(title, results, figures, false_calls <= allowed_share * count and rms < most_rms)


def against_more_layers(title, old, new, count, threads=1):
    results = races(old, new, count, threads)
    found = sum(race.verdict == "slower" for race in results)
    ratios = [race.ratio for race in results]
    figures = f"ratio {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
    return report(title, results, figures, found >= 0.9 * count)


def nightlap(*arguments):
    command = [sys.executable, "-m", "nightlap", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    return json.loads(done.stdout) if done.stdout else sys.exit(done.stderr)


def night(folder, version, layers):
    """Run a night, and return the regressions on file by cause and state, and the races so far."""
    lrn(folder / "model.onnx", layers)
    suite = folder / "suite.toml"
    suite.write_text(
        f'[[workload]]\nname = "lrn"\nmodel = "model.onnx"\n[[target]]\nname = "ort"\nversion = "{version}"\n'
    )
    nightlap("run", suite)
    findings = nightlap("sql", "SELECT cause, state FROM findings WHERE evidence = 'race' ORDER BY since")
    return [f"{f['cause']} {f['state']}" for f in findings], len(nightlap("sql", "SELECT 1 FROM races"))


def nightly(folder):
    nights = [
        ("the first night", BEFORE_LRN, 2, ([], 0)),
        ("a new release", AFTER_LRN, 2, (["runtime open"], 1)),
        ("a slower model", AFTER_LRN, 3, (["runtime open", "model open"], 2)),
        ("no change", AFTER_LRN, 3, (["runtime open", "model open"], 2)),
        ("the old model", AFTER_LRN, 2, (["runtime open", "model recovered"], 3)),
        ("the old release", BEFORE_LRN, 2, (["runtime recovered", "model recovered"], 4)),
    ]
    for title, version, layers, wanted in nights:
        findings, raced = found = night(folder, version, layers)
        print(
            f"{'met' if found == wanted else 'MISSED':7}{title}: {findings}, {raced} races so far", flush=True
        )
        yield found == wanted


def run_parts(parts, loads, count, folder):
    model = dense(folder, 100)
    for load in loads:
        with bursty_neighbour() if load == "bursty" else nullcontext():
            if "self" in parts:
                yield against_itself(f"itself, {load}", model, count or 40, 1 / 40, most_rms=0.005)
            if "slower" in parts:
                yield against_more_layers(f"3% more layers, {load}", model, dense(folder, 103), count or 20)
    if "threads" in parts:
        old, new = dense(folder, 100, batch=128), dense(folder, 110, batch=128)
        yield against_more_layers("10% more layers, two threads", old, new, count or 20, threads=2)
        yield against_itself("itself, two threads", old, count or 20, 1 / 20, threads=2)
    if "nightly" in parts:
        yield from nightly(folder)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default all")
    parser.add_argument("--load", choices=("idle", "bursty"), help="for self and slower; by default both")
    parser.add_argument("--count", type=int, help="races in each part")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    loads = [options.load] if options.load else ["idle", "bursty"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NIGHTLAP_HOME"] = str(Path(folder) / "home")
        # The made-up regressions must reach no real server and alert nobody.
        for name in ("PREFECT_API_URL", "NIGHTLAP_ALERT_URLS"):
            os.environ.pop(name, None)
        results = list(run_parts(options.parts or PARTS, loads, options.count, Path(folder)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
