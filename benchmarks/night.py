"""What nightlap itself costs, in time and memory.

    python benchmarks/night.py [PART...]

start     `--help` in 0.3 s, `bench` on a 1 ms model in 5 s, and the built-in suite, all cold, in 3 minutes
overhead  a night of 100 workloads, caches warm: under 2 s a measurement beyond its inference calls
scale     1,000 briefly timed workloads beside 100: time grows linearly and memory stays flat
weights   a model with 1 GB of external weights: the parent process never holds them

Exits 1 if a requirement is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from races import dense, nightlap, save

BRIEF = "[timing]\nruns = 10\nwarmup = 1\nmin_seconds = 0\nprocesses = 1\nprofile = false\n"
INFERENCE_SECONDS = """
    SELECT count(median_ms) AS timed,
        sum(runs * mean_ms + processes * (warmup_ms + first_run_ms)) / 1e3 AS seconds
    FROM measurements
"""


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    """With its children."""
    peak_mb: float
    """Of the command's own process, without its children."""


def children_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def cost_of(*arguments):
    start, cpu_before, peak_mb = time.perf_counter(), children_cpu_seconds(), 0.0
    command = [sys.executable, "-m", "nightlap", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_mb = int(status.split("VmHWM:")[1].split()[0]) / 1024
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.005 if time.perf_counter() - start < 1 else 0.1)
    if process.returncode:
        sys.exit(f"{' '.join(command[2:])} exited with {process.returncode}")
    return Cost(time.perf_counter() - start, children_cpu_seconds() - cpu_before, peak_mb)


def report(met, text):
    print(f"{'met' if met else 'MISSED':7}{text}", flush=True)
    return met


def suite_of(folder, count, timing=""):
    """A network of 1 to 2 ms under `count` seeds, so that no two workloads share inputs."""
    model = dense(folder, 30)
    tables = (f'[[workload]]\nname = "w{seed}"\nmodel = "{model}"\nseed = {seed}\n' for seed in range(count))
    path = folder / f"suite{count}.toml"
    path.write_text("".join(tables) + timing)
    return path


def start(folder):
    seconds = statistics.median(cost_of("--help").seconds for _ in range(11))
    yield report(seconds < 0.3, f"--help: {seconds:.2f} s")
    trial_ms = nightlap("bench", dense(folder, 30))["measurements"][0]["median_ms"]
    # Models that are new to the cache, so that each time includes the reference's run.
    layers = round(30 / trial_ms)
    seconds = statistics.median(
        cost_of("bench", dense(folder, layers, batch)).seconds for batch in (63, 65, 66)
    )
    yield report(seconds < 5, f"bench on a 1 ms model: {seconds:.1f} s")
    seconds = cost_of("run").seconds
    yield report(seconds < 180, f"the built-in suite: {seconds:.0f} s")


def overhead(folder):
    suite = suite_of(folder, 100)
    cost_of("validate", suite)
    seconds = cost_of("run", suite).seconds
    (inference,) = nightlap("sql", INFERENCE_SECONDS)
    each = (seconds - inference["seconds"]) / inference["timed"]
    figures = f"{seconds:.0f} s, of which {inference['seconds']:.0f} s in inference calls"
    yield report(each < 2, f"100 workloads: {figures}; {each:.2f} s more for each, Prefect's start included")


def scale(folder):
    one, few, many = (
        cost_of("run", suite_of(folder, count, BRIEF), "--home", folder / f"home{count}")
        for count in (1, 100, 1000)
    )
    for clock in ("seconds", "cpu_seconds"):
        base, hundred, thousand = (getattr(cost, clock) for cost in (one, few, many))
        each = (hundred - base) / 99, (thousand - base) / 999
        yield report(
            each[1] < 1.25 * each[0], f"{clock} for each: {each[0]:.2f} of 100, {each[1]:.2f} of 1,000"
        )
    figures = f"{few.peak_mb:.0f} MB for 100, {many.peak_mb:.0f} MB for 1,000"
    yield report(many.peak_mb < 1.25 * few.peak_mb, f"peak memory: {figures}")


def large_model(folder, layers=16, width=4096):
    generator, weights = np.random.default_rng(0), []
    with (folder / "weights.bin").open("wb") as file:
        for layer in range(layers):
            tensor = onnx.TensorProto(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=[width, width])
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {
                "location": "weights.bin",
                "offset": file.tell(),
                "length": 4 * width**2,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write((generator.standard_normal((width, width), np.float32) / width**0.5).tobytes())
            weights.append(tensor)
    nodes = [helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"h{i + 1}"]) for i in range(layers)]
    return save(folder / "large.onnx", nodes, [1, width], weights)


def weights(folder):
    small, large = cost_of("run", dense(folder, 2)), cost_of("run", large_model(folder))
    figures = f"{large.peak_mb:.0f} MB with 1,024 MB of weights, {small.peak_mb:.0f} MB with almost none"
    yield report(large.peak_mb < small.peak_mb + 100, f"the parent's peak memory: {figures}")


def main():
    parts = {part.__name__: part for part in (start, overhead, scale, weights)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default all")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"no part {unknown.pop()}; choose from {', '.join(parts)}")
    for name in ("PREFECT_API_URL", "NIGHTLAP_ALERT_URLS"):
        os.environ.pop(name, None)
    results = []
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(NIGHTLAP_HOME=f"{folder}/home", NIGHTLAP_CACHE=f"{folder}/cache")
            results += parts[name](Path(folder))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
