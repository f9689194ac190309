"""What `tune` gains, how long it takes and whether that holds, beside Olive. Run it on an idle machine.

    python benchmarks/tune.py --network NET.onnx --data TEST.npz --olive OLIVE/bin/python
    python benchmarks/tune.py gain --models minilm

gain   `tune` at its defaults takes under five minutes, from an empty cache. A `compare` of its start and its
       winner then gives a ratio inside `tune`'s interval
keeps  started from its own result 10 times, `tune` keeps it 9 times
olive  Olive searches threads and optimisation levels, alone and after its dynamic quantisation. `compare`
       races its pick against the same start. Nothing is required of it

The models are MiniLM with no data, and a classifier with labelled data, at one example and at 64 in a call.
Without --network that is a dense network with no data. Exits 1 if a requirement is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from races import dense, nightlap

from nightlap.engine.diagnosis.snippets import suite_lines

MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
LEVELS = {1: "basic", 2: "extended", 99: "all"}


def timed(function, *arguments, **keywords):
    began = time.monotonic()
    return function(*arguments, **keywords), time.monotonic() - began


def report(met, words):
    print(f"{'met' if met else 'MISSED':7}{words}", flush=True)
    return met


def figures(raced):
    return f"{raced['ratio']:.3f} ({raced['low']:.3f} to {raced['high']:.3f})"


def describe(best):
    keys = ("variant", "fixed_dims", "float_nodes", "runtime", "threads", "options")
    return ", ".join(f"{key} {best[key]}" for key in keys if best[key]) if best else "the start"


def answers(found):
    if quality := found["quality"]:
        return f"{quality['metric']} {quality['old']:.4f} to {quality['new']:.4f}"
    return f"answers {found['answers']['verdict']}, cosine {found['answers']['cosine']:.4f}"


class Case:
    def __init__(self, name, arguments, options):
        self.name, self.options, self.folder = name, options, options.folder / name
        os.environ["NIGHTLAP_CACHE"] = str(options.folder / f"{name}-cache")
        self.file = options.folder / f"{name}.json"
        if not self.file.exists():
            found, seconds = timed(nightlap, "tune", *arguments, "--to", self.folder)
            self.file.write_text(json.dumps(found | {"seconds": seconds}))
        self.found = json.loads(self.file.read_text())

    def gain(self):
        found, best = self.found, self.found["best"]
        words = f"{self.name}: {len(found['candidates'])} candidates in {found['seconds']:.0f} s"
        yield report(found["seconds"] < 300 and not found["stopped"], f"{words}: {describe(best)}")
        if best:
            raced = nightlap("compare", self.folder / "start.toml", self.folder / "suite.toml")
            words = f"{self.name}: tune {figures(best)}, compare {figures(raced)}; {answers(raced)}"
            yield report(best["low"] <= raced["ratio"] <= best["high"], words)

    def keeps(self):
        count, kept = self.options.count, 0
        for _ in range(count):
            with tempfile.TemporaryDirectory() as folder:
                again, seconds = timed(nightlap, "tune", self.folder / "suite.toml", "--to", folder)
            kept += again["best"] is None and not again["stopped"]
            print(f"{'':7}{describe(again['best'])}, after {seconds:.0f} s", flush=True)
        yield report(kept >= 0.9 * count, f"{self.name}: kept its result {kept} times in {count}")

    def olive(self):
        (start,) = nightlap("validate", self.folder / "start.toml")["measurements"]
        for quantise in (False, True) if self.options.olive else ():
            with tempfile.TemporaryDirectory() as folder:
                config = olive_config(self.found["start"]["model"], start["inputs"], quantise)
                suite, seconds = timed(run_olive, self.options.olive, config, Path(folder))
                raced = nightlap("compare", self.folder / "start.toml", suite)
                picked = suite.read_text().partition("[[target]]")[2].split("\n")
            result = f"{figures(raced)}; {answers(raced)}" if raced["ratio"] else raced["reason"]
            title = "Olive with int8" if quantise else "Olive"
            print(f"{'':7}{self.name}: {title}, {seconds:.0f} s: {result};{' '.join(picked)}", flush=True)
        return ()


def olive_config(model, inputs, quantise):
    keys = {"input_names": "name", "input_shapes": "shape", "input_types": "type"}
    shapes = {theirs: [each[ours] for each in inputs] for theirs, ours in keys.items()}
    latency = {"name": "latency", "type": "latency", "sub_types": [{"name": "avg", "priority": 1}]}
    tuning = {
        "type": "OrtSessionParamsTuning",
        "data_config": "ones",
        "intra_thread_num_list": list(range(1, len(os.sched_getaffinity(0)) + 1)),
        "opt_level_list": list(LEVELS),
    }
    return {
        "input_model": {"type": "ONNXModel", "model_path": model},
        "data_configs": [{"name": "ones", "type": "DummyDataContainer", "load_dataset_config": shapes}],
        "evaluator": {"type": "OnnxEvaluator", "metrics": [latency | {"data_config": "ones"}]},
        "passes": ({"int8": {"type": "OnnxDynamicQuantization"}} if quantise else {}) | {"tuning": tuning},
        "search_strategy": {"execution_order": "pass-by-pass", "sampler": "sequential"},
        "output_dir": "out",
    }


def run_olive(python, config, folder):
    """Its pick, as a suite."""
    (folder / "olive.json").write_text(json.dumps(config))
    # With only its own switch set, Olive still sends one event as it starts.
    quiet = {"CI": "1", "OLIVE_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
    command = [python, "-m", "olive", "run", "--config", "olive.json"]
    done = subprocess.run(command, cwd=folder, env=os.environ | quiet, capture_output=True, text=True)
    if done.returncode or not (written := folder / "out/model_config.json").exists():
        sys.exit(done.stdout + done.stderr)
    picked = json.loads(written.read_text())["config"]
    session, model = picked["inference_settings"]["session_options"], Path(picked["model_path"])
    workload = {"name": "olive", "model": str(model / picked["onnx_file_name"] if model.is_dir() else model)}
    level = {"graph_optimization_level": LEVELS[session["graph_optimization_level"]]}
    target = {"threads": session["intra_op_num_threads"], "options": level}
    (suite := folder / "suite.toml").write_text(
        f"[[workload]]\n{suite_lines(workload)}\n[[target]]\n{suite_lines(target)}"
    )
    return suite


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default all")
    parser.add_argument("--models", nargs="+", choices=["minilm", "network", "network-64"])
    parser.add_argument("--minilm", default=MINILM, metavar="SOURCE")
    parser.add_argument("--network", metavar="FILE", help="a classifier whose first dim is called batch")
    parser.add_argument("--data", metavar="FILE", help="its examples, with the array `label`")
    parser.add_argument("--olive", metavar="PYTHON", help="an interpreter that has olive-ai")
    parser.add_argument("--count", type=int, default=10, help="restarts, for keeps")
    parser.add_argument("--folder", type=Path, help="keep the tunings here, and use those that it has")
    options = parser.parse_args()
    if unknown := set(options.parts) - {"gain", "keeps", "olive"}:
        parser.error(f"no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = (options.folder or Path(scratch)).absolute()
        options.folder.mkdir(exist_ok=True)
        os.environ["NIGHTLAP_HOME"] = str(Path(scratch) / "home")
        data = ["--data", options.data, "--labels", "label"] if options.data else []
        network = [options.network or dense(Path(scratch), 20), *data]
        models = {"minilm": [options.minilm], "network": network}
        models |= {"network-64": [*network, "--dim", "batch=64"]} if options.network else {}
        results = []
        for name in options.models or models:
            case = Case(name, models[name], options)
            for part in options.parts or ["gain", *(["keeps"] if name != "minilm" else []), "olive"]:
                results += getattr(case, part)()
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
