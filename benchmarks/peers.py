"""The error of comparing a model with itself: nightlap beside a plain loop, Polygraphy and pyperf.

    python benchmarks/peers.py [--rounds 8]

Each tool times one model twice on one thread; its error is how far the ratio is from 1. The tools take
turns, so that all meet the same noise. Exits 1 unless nightlap has a tenth of pyperf's error in half
its time.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from races import dense, nightlap

from nightlap.engine.runtimes.environments.resolve import resolve_environment
from nightlap.engine.suite.target import Target

PEERS = ["polygraphy==0.53.6", "pyperf==2.11.0", "onnx"]

SESSION = """
import sys, time, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession({model!r}, options)
feed = {{i.name: np.random.default_rng(0).standard_normal(i.shape, np.float32) for i in session.get_inputs()}}
"""
PLAIN_LOOP = """
for _ in range(10):
    session.run(None, feed)
start = time.perf_counter()
for _ in range(100):
    session.run(None, feed)
print((time.perf_counter() - start) / 100)
"""
POLYGRAPHY = """
from polygraphy.backend.onnxrt import OnnxrtRunner
from polygraphy.comparator import Comparator
results = Comparator.run([OnnxrtRunner(session, name="a")], data_loader=[feed] * 100, warm_up=10)
print(np.mean([iteration.runtime for iteration in results["a"]]))
"""
PYPERF = """
import pyperf
runner = pyperf.Runner()
result = runner.bench_func("model", session.run, None, feed)
if not runner.args.worker:
    print(result.mean())
"""


def timed_twice(python, script, *arguments):
    def seconds():
        done = subprocess.run([python, script, *arguments], capture_output=True, text=True, check=True)
        return float(done.stdout.split()[-1])

    return lambda: seconds() / seconds()


def tools(folder):
    model = dense(folder, 100)
    python = resolve_environment(Target(name="peers", packages=PEERS)).python
    for name, body, arguments in [
        ("10 + 100 loop", PLAIN_LOOP, ()),
        ("Polygraphy", POLYGRAPHY, ()),
        ("pyperf", PYPERF, ("--quiet", "--copy-env")),
    ]:
        script = folder / f"run_{name.split()[0].lower()}.py"
        script.write_text(SESSION.format(model=str(model)) + body)
        yield name, timed_twice(python, script, *arguments)
    yield "nightlap compare", lambda: nightlap("compare", model, model, "--home", folder / "home")["ratio"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=8)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        compare = dict(tools(Path(folder)))
        trials = {name: [] for name in compare}
        for _ in range(rounds):
            for name, ratio in compare.items():
                start = time.perf_counter()
                trials[name].append((ratio() - 1, time.perf_counter() - start))
    errors = {name: math.sqrt(statistics.fmean(e**2 for e, _ in found)) for name, found in trials.items()}
    seconds = {name: statistics.fmean(s for _, s in found) for name, found in trials.items()}
    for name in compare:
        print(f"{name:18}{errors[name]:7.2%} rms {seconds[name]:6.1f} s a comparison")
    error_share, time_share = (figure["nightlap compare"] / figure["pyperf"] for figure in (errors, seconds))
    met = error_share <= 0.1 and time_share <= 0.5
    print(
        f"{'met' if met else 'MISSED':7}{error_share:.2f} of pyperf's error in {time_share:.2f} of its time"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
