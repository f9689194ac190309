"""How far nightlap's median lies from that of a bare `session.run` loop.

    python benchmarks/bias.py [--pairs N] [--seconds S]

A fresh probe and a fresh bare loop take turns on one core, on the same rotated inputs, so that the
machine's noise falls on both alike. Each figure is the median over such pairs of processes. Two processes
can differ by 2% for life, so it takes many pairs to tell a bias of that size.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

from nightlap.engine.models.prepare import prepare
from nightlap.engine.models.prepared import ReadyBuild
from nightlap.engine.runtimes.environment import host_environment
from nightlap.engine.runtimes.probes import Probe
from nightlap.engine.suite.target import Target
from nightlap.engine.suite.workload import Workload
from nightlap.probe.values import read_values

MODEL_MS = (0.02, 0.2, 2, 20)
TURN_SECONDS = 0.01
FEWEST_RUNS_IN_A_TURN = 4
ALLOWED_SHARE, ALLOWED_US = 0.02, 1.0

BARE_LOOP = """
import itertools, json, sys, time
import numpy as np, onnxruntime as ort

options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
names = [output.name for output in session.get_outputs()]
feeds = itertools.cycle([dict(np.load(path)) for path in sys.argv[2:]])
for line in sys.stdin:
    samples = []
    for _ in range(int(line)):
        feed = next(feeds)
        start = time.perf_counter()
        session.run(names, feed)
        samples.append((time.perf_counter() - start) * 1e3)
    print(json.dumps(samples), flush=True)
"""


def one_pair(ready, feeds, seconds):
    """The bare loop's median in ms, and the probe's over it."""
    core = {max(os.sched_getaffinity(0))}
    command = [sys.executable, "-c", BARE_LOOP, ready.prepared.model.path, *feeds]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as bare, Probe(ready.environment, cores=core) as probe:
        os.sched_setaffinity(bare.pid, core)

        def time_bare(runs):
            print(runs, file=bare.stdin, flush=True)
            return json.loads(bare.stdout.readline())

        probe.load(ready.prepared.model.path, ready.target)
        probe.feed(ready.prepared.timed_inputs)
        run_seconds = median(time_bare(10) + probe.time(10)) / 1e3
        runs = max(FEWEST_RUNS_IN_A_TURN, round(TURN_SECONDS / run_seconds))
        rounds = []
        for turn in range(max(4, round(seconds / (2 * runs * run_seconds)))):
            order = (time_bare, probe.time) if turn % 2 else (probe.time, time_bare)
            medians = {side: median(side(runs)) for side in order}
            rounds.append((medians[time_bare], medians[probe.time] / medians[time_bare]))
    return tuple(map(median, zip(*rounds, strict=True)))


def dense(rows):
    prepared = prepare(Workload(name="dense", generate="dense", params={"rows": rows}))
    return ReadyBuild(prepared, Target(name="onnxruntime"), host_environment())


def taking(wanted_ms):
    """The dense network, with as many rows as take about that long on this machine."""
    rows = 1000
    for _ in range(3):
        ready = dense(rows)
        with Probe(ready.environment) as probe:
            probe.load(ready.prepared.model.path, ready.target)
            probe.feed(ready.prepared.timed_inputs)
            rows = max(1, round(rows * wanted_ms / median(probe.time(20))))
    return dense(rows)


def measure_bias(ready, pairs, seconds):
    prepared = ready.prepared
    with tempfile.TemporaryDirectory() as folder:
        feeds = [Path(folder, f"{index}.npz") for index in range(len(prepared.timed_inputs))]
        for feed, inputs in zip(feeds, prepared.timed_inputs, strict=True):
            np.savez(feed, **read_values(inputs))
        found = [one_pair(ready, feeds, seconds) for _ in range(pairs)]
    return tuple(map(median, zip(*found, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--seconds", type=float, default=0.3, help="timed in each pair")
    arguments = parser.parse_args()
    print(f"{'bare loop ms':>12}  {'bias':>7}  {'bias us':>8}  within 2% or 1 us")
    held = []
    for wanted_ms in MODEL_MS:
        bare_ms, ratio = measure_bias(taking(wanted_ms), arguments.pairs, arguments.seconds)
        bias_us = (ratio - 1) * bare_ms * 1e3
        held.append(abs(ratio - 1) <= ALLOWED_SHARE or abs(bias_us) <= ALLOWED_US)
        print(
            f"{bare_ms:12.4f}  {ratio - 1:+7.2%}  {bias_us:+8.2f}  {'yes' if held[-1] else 'no'}", flush=True
        )
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
