"""How often races are right and how long they take, beside an earlier release. Run it on an idle machine.

    python benchmarks/races.py --old OLD/.venv/bin/python --minilm M.onnx --resnet R.onnx --decoder G.onnx
    python benchmarks/races.py twofold --count 5

real        MiniLM and ResNet-18 against themselves, 20 times: `same` within 60 s 19 times.
            distilgpt2, 3 times: an interval within 5%, in two minutes
twofold     50 dense layers against 100 on a budget of 1 s, idle and under eight busy processes: `slower` 20
            times in 20, and under load within 15% of the idle ratio. Against itself, 1 false call in 40
error       100 layers against themselves, 40 times: on half of the old release's time, no larger an error
percent     against 101 layers at --min-change 0.5%: `slower` 19 times in 20
bursty      beside a process that sweeps the caches: 1 false call in 40; 103 layers `slower` 18 times in 20
threads     on two threads: against 110 layers `slower` 18 times in 20; against itself 1 false call in 20
suite       20 workloads with one model changed, against --base: that one race's time, plus 10 s
variance    for models from 20 us to 200 ms, the scatter between pairs and between rounds, and a pair's cost
simulation  1,000 simulated races in each setting: the interval holds the truth 95% of the time
nightly     six nights: a new release, then a new model, makes one finding each; going back recovers them

At the end, 95% of the intervals of all races of a model against itself must hold 1. Times are of the whole
command. The cache starts empty, so a model's first race also pays for its inputs and reference outputs.
With --old, the two releases take turns. With --count, what is required shrinks in proportion.
Exits 1 if a requirement is missed.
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
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from scipy.stats import binomtest

from nightlap.engine.stats.ratios import PairRatio, estimate, settled

WIDTH = 128
OWN_FOLDERS = ("NIGHTLAP_HOME", "NIGHTLAP_CACHE")
"""Each release gets its own, since the earlier one may not read what this one writes."""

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


def spin(parent):
    while os.getppid() == parent:
        sum(range(10_000))


@contextmanager
def neighbours(work, count):
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=work, args=(os.getpid(),)) for _ in range(count)]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def nightlap(*arguments, python=sys.executable):
    # -P keeps the current folder off the path, so that each interpreter runs its own nightlap.
    command = [python, "-P", "-m", "nightlap", *map(str, arguments), "--json"]
    own = {} if python == sys.executable else {name: f"{os.environ[name]}-old" for name in OWN_FOLDERS}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | own)
    return json.loads(done.stdout) if done.stdout else sys.exit(done.stderr)


def compare(*arguments, python=sys.executable):
    began = time.monotonic()
    race = nightlap("compare", *arguments, python=python)
    return race | {"whole_seconds": time.monotonic() - began} if race["ratio"] else sys.exit(race["reason"])


def middle(races, key):
    return statistics.median(race[key] for race in races)


def rms(races):
    return math.sqrt(statistics.fmean(math.log(race["ratio"]) ** 2 for race in races))


def calls(races, *verdicts):
    return sum(race["verdict"] in verdicts for race in races)


def judged(requirement, met):
    print(f"{'met' if met else 'MISSED':7}{requirement}", flush=True)
    return met


def holds_95_percent(held, count):
    """A count can only show that an interval covers too little, here at the 5% level."""
    return binomtest(held, count, 0.95, alternative="less").pvalue > 0.05


class Parts:
    """Each public method is a part, and yields whether each of its requirements is met."""

    def __init__(self, options, folder):
        self._options, self._folder = options, folder
        self._model = dense(folder, 100)
        self._against_itself = []

    def real(self):
        for name in ("minilm", "resnet"):
            if model := self._given(name):
                races, _ = self._races(f"{name} against itself", 20, model, model)
                quick = [race for race in races if race["whole_seconds"] <= 60]
                yield judged("`same` within 60 s, 19 times in 20", calls(quick, "same") >= 0.95 * len(races))
        if model := self._given("decoder"):
            races, _ = self._races("the decoder against itself", 3, model, model)
            close = [r["high"] / r["ratio"] <= 1.05 and r["whole_seconds"] <= 120 for r in races]
            yield judged("an interval within 5%, in two minutes", all(close))

    def twofold(self):
        sides = dense(self._folder, 50), self._model, "--budget", 1
        idle, _ = self._races("twofold, idle", 20, *sides)
        yield judged("`slower` every time", calls(idle, "slower") == len(idle))
        with neighbours(spin, self._options.busy):
            busy, _ = self._races("twofold, under load", 20, *sides)
            yield judged("`slower` every time", calls(busy, "slower") == len(busy))
            off = max(abs(race["ratio"] / middle(idle, "ratio") - 1) for race in busy)
            yield judged(f"every ratio within 15% of the idle one: {off:.1%} at most", off <= 0.15)
            same, _ = self._races("itself, under load", 40, self._model, self._model, "--budget", 1)
            yield judged("1 false call in 40 at most", calls(same, "slower", "faster") <= len(same) / 40)

    def error(self):
        sides = self._model, self._model
        races, old = self._races("itself", 40, *sides)
        yield judged("1 false call in 40 at most", calls(races, "slower", "faster") <= len(races) / 40)
        if old:
            half = middle(old, "seconds") / 2
            if middle(races, "seconds") > half or rms(races) > rms(old):
                races, _ = self._races(f"itself, on {half:.1f} s", 40, *sides, "--budget", half, beside=False)
            yield judged("no larger an error in half the time", rms(races) <= rms(old))

    def percent(self):
        races, _ = self._races(
            "1% more layers", 20, self._model, dense(self._folder, 101), "--min-change", "0.5%"
        )
        yield judged("`slower` 19 times in 20", calls(races, "slower") >= 0.95 * len(races))

    def bursty(self):
        with neighbours(burst, 1):
            yield from self._finds_and_clears("bursty", self._model, dense(self._folder, 103), 40)

    def threads(self):
        old, new = (dense(self._folder, layers, batch=128) for layers in (100, 110))
        yield from self._finds_and_clears("two threads", old, new, 20, "--threads", 2)

    def suite(self):
        clone = self._folder / "clone"
        clone.mkdir()
        models = [dense(clone, 100 + index) for index in range(20)]
        tables = (f'[[workload]]\nname = "{model.stem}"\nmodel = "{model.name}"\n' for model in models)
        (clone / "suite.toml").write_text("".join(tables))
        git = ["git", "-C", clone, "-c", "user.name=nightlap", "-c", "user.email=nightlap@example.org"]
        for arguments in (
            ["init", "-q"],
            ["add", "."],
            ["commit", "-q", "--no-gpg-sign", "-m", "Add models"],
        ):
            subprocess.run([*git, *arguments], check=True)
        models[0].write_bytes(dense(self._folder, 130).read_bytes())
        gates = [compare(clone / "suite.toml", "--base", "HEAD") for _ in range(self._count(3))]
        whole, race = middle(gates, "whole_seconds"), middle(gates, "seconds")
        print(f"\n20 workloads, one changed: {whole:.1f} s, of which the race took {race:.1f} s")
        print("  (the old release has no --base)")
        right = all(gate["verdict"] == "slower" and len(gate["unchanged"]) == 19 for gate in gates)
        yield judged("that race's time, plus 10 s", right and whole <= race + 10)

    def variance(self):
        sizes = [(4, 16), (20, 32), (100, 64), (100, 1024), (100, 8192)]
        models = [dense(self._folder, *size) for size in sizes]
        print("\nmodel                  ms  per pair  per round  rounds  s a pair  limit")
        for model in filter(None, [*models, *map(self._given, ("minilm", "resnet", "decoder"))]):
            race = compare(model, model)
            pairs = len(race["pair_ratios"])
            print(
                f"{model.stem:16}{race['old']['median_ms']:9.3f}{race['pair_scatter']:10.2%}"
                f"{race['round_scatter']:11.2%}{race['rounds'] / pairs:8.0f}{race['seconds'] / pairs:10.2f}"
                f"{race['limit_seconds']:7.0f}",
                flush=True,
            )
            self._against_itself.append(race)
        return ()

    def simulation(self):
        count = 50 * self._count(20)
        print(f"\n{count:,} simulated races each, of up to 60 pairs; a clear verdict ends one from 20 on")
        for truth, luck, tails in [
            (1, 0.005, 30),
            (1, 0.02, 30),
            (1, 0.02, 3),
            (1, 0.05, 30),
            (1.02, 0.01, 30),
            (2, 0.06, 30),
        ]:
            generator, held = np.random.default_rng(0), 0
            for _ in range(count):
                errors = luck * generator.standard_t(tails, 60) + 0.004 * generator.standard_normal(60)
                pairs = [PairRatio(truth * math.exp(error), 4, 0.008) for error in errors]
                found = estimate(
                    pairs[: next((n for n in range(60) if settled(pairs[:n], 0.02, 1, n < 20)), 60)]
                )
                held += found.low <= truth <= found.high
            setting = f"ratio {truth}, processes {luck:.1%} apart, t({tails}) tails"
            yield judged(f"{setting}: {held / count:.1%} held", holds_95_percent(held, count))

    def nightly(self):
        return nightly(self._folder)

    def _coverage(self):
        if count := len(self._against_itself):
            held = sum(race["low"] <= 1 <= race["high"] for race in self._against_itself)
            print("\nall races of a model against itself")
            yield judged(f"95% of the intervals hold 1: {held} of {count}", holds_95_percent(held, count))

    def _finds_and_clears(self, title, old, new, count, *flags):
        races, _ = self._races(f"more layers, {title}", 20, old, new, *flags)
        yield judged("`slower` 18 times in 20", calls(races, "slower") >= 0.9 * len(races))
        races, _ = self._races(f"itself, {title}", count, old, old, *flags)
        yield judged(
            f"1 false call in {count} at most", calls(races, "slower", "faster") <= len(races) / count
        )

    def _races(self, title, count, old, new, *flags, beside=True):
        """This release's races, and the old one's."""
        count, found = self._count(count), {"this release": [], "old release": []}
        old_count = min(count, self._options.old_count or count) if beside and self._options.old else 0
        for index in range(count):
            found["this release"].append(compare(old, new, *flags))
            if index < old_count:
                found["old release"].append(compare(old, new, *flags, python=self._options.old))
        print(f"\n{title}")
        for name, races in ((name, races) for name, races in found.items() if races):
            verdicts = ", ".join(f"{n} {word}" for word, n in Counter(r["verdict"] for r in races).items())
            ratios = sorted(race["ratio"] for race in races)
            spread = f"ratio {ratios[0]:.3f} to {ratios[-1]:.3f}"
            error = (
                f"error {rms(races):.2%} rms, 1 in {sum(r['low'] <= 1 <= r['high'] for r in races)} intervals"
            )
            print(
                f"  {name}: {verdicts}; {error if old == new else spread}; "
                f"medians: {statistics.median(r['old']['median_ms'] for r in races):.2f} ms a run, "
                f"+/-{statistics.median(r['high'] / r['ratio'] - 1 for r in races):.1%}, "
                f"{statistics.median(len(r['pair_ratios']) for r in races):g} pairs, "
                f"{middle(races, 'seconds'):.1f} s a race, {middle(races, 'whole_seconds'):.1f} s a command; "
                f"the first took {races[0]['whole_seconds']:.1f} s, "
                f"the longest {max(r['whole_seconds'] for r in races):.1f} s",
                flush=True,
            )
        self._against_itself += found["this release"] if old == new else []
        return found.values()

    def _count(self, usual):
        return min(usual, self._options.count or usual)

    def _given(self, name):
        if not (path := getattr(self._options, name)):
            print(f"\nnot run: {name}, for want of --{name}")
        return path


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


def main():
    names = [name for name in vars(Parts) if not name.startswith("_")]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default all")
    parser.add_argument("--old", metavar="PYTHON", help="an interpreter that has the earlier release")
    parser.add_argument("--count", type=int, help="the most races in each row")
    parser.add_argument("--old-count", type=int, help="the most races of the earlier release in each row")
    parser.add_argument("--busy", type=int, default=8, help="busy processes, for twofold")
    for name, model in {"minilm": "MiniLM", "resnet": "ResNet-18", "decoder": "distilgpt2"}.items():
        parser.add_argument(f"--{name}", type=Path, metavar="FILE", help=f"{model}, as an .onnx file")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(names):
        parser.error(f"no part {unknown.pop()}; choose from {', '.join(names)}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {name: str(Path(folder) / name) for name in OWN_FOLDERS}
        # The made-up regressions must reach no real server and alert nobody.
        for name in ("PREFECT_API_URL", "NIGHTLAP_ALERT_URLS"):
            os.environ.pop(name, None)
        parts = Parts(options, Path(folder))
        results = [met for name in [*(options.parts or names), "_coverage"] for met in getattr(parts, name)()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
