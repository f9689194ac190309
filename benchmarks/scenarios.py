"""The scenarios against outside yardsticks. Run it on an idle machine.

tokens    The greedy tokens of nightlap's loop against those of transformers, which `--transformers` has.
decode    The time for each token against a bare loop over onnxruntime's IOBinding. Both are in fresh
          processes on one core, and take turns, a generation each.
serve     The sustained rate against MLPerf LoadGen's Server scenario (`pip install mlcommons-loadgen`).
          LoadGen judges one rate at a time, so its rate is bisected: the highest at which its own p99 is
          within the limit. The limit is five times the model's median.
soak      Each model as it is, and a runtime that keeps `--leak-kb` on each call.

    python benchmarks/scenarios.py tokens distilgpt2/=distilbert/distilgpt2 --transformers PYTHON
    python benchmarks/scenarios.py decode distilgpt2/ t5-small/
    python benchmarks/scenarios.py serve minilm.onnx:sequence_length=16 resnet18.onnx
    python benchmarks/scenarios.py soak minilm.onnx:sequence_length=16 resnet18.onnx --leak-kb 2
"""

import argparse
import json
import multiprocessing
import os
import queue
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from nightlap.engine.core.records.metrics import Reading
from nightlap.engine.core.telemetry import TELEMETRY_OFF
from nightlap.engine.measure.scenarios.decode import Decode
from nightlap.engine.measure.scenarios.decode.loop import generations, greedy
from nightlap.engine.measure.scenarios.running import scenarios_of
from nightlap.engine.models.prepare import prepare
from nightlap.engine.models.prepared import ReadyBuild
from nightlap.engine.runtimes.environments.resolve import resolve_environment
from nightlap.engine.runtimes.probes import Probe
from nightlap.engine.suite.target import parse_target
from nightlap.engine.suite.workload import Workload
from nightlap.probe.scenarios import Model
from nightlap.probe.values import read_values

TEXT = "translate English to German: The night shift measured every model twice, and found that"
TRANSFORMERS = """
import json, sys, transformers as t
name, text, tokens = sys.argv[1], sys.argv[2], int(sys.argv[3])
two = t.AutoConfig.from_pretrained(name).is_encoder_decoder
model = (t.AutoModelForSeq2SeqLM if two else t.AutoModelForCausalLM).from_pretrained(name)
model.generation_config.eos_token_id = None
ids = t.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
made = model.generate(ids, max_new_tokens=tokens, do_sample=False, num_beams=1, pad_token_id=0)
print(json.dumps([ids.tolist(), made[:, -tokens:].tolist()]))
"""


def build(source: str, **scenarios: Any) -> ReadyBuild:
    """From `MODEL` or `MODEL:DIM=SIZE`."""
    model, _, dim = source.partition(":")
    dims = {dim.partition("=")[0]: int(dim.partition("=")[2])} if dim else {}
    workload = Workload(name=source, model=str(Path(model).absolute()), dims=dims, scenarios=scenarios)
    target = parse_target("onnxruntime")
    return ReadyBuild(prepare(workload), target, resolve_environment(target))


@contextmanager
def warm_probe(ready: ReadyBuild) -> Iterator[Probe]:
    with Probe(ready.environment) as probe:
        probe.load(ready.prepared.model.path, ready.target)
        probe.feed(ready.prepared.timed_inputs)
        probe.time(3)
        yield probe


def reading(ready: ReadyBuild, key: str, probe: Probe) -> tuple[Reading, list[str]]:
    scenario = scenarios_of(ready)[key]
    return next(each for turn in scenario.measure(probe) for each in turn), scenario.warnings


def decode_job(ready: ReadyBuild) -> dict[str, Any]:
    scenario = scenarios_of(ready)["decode"]
    assert isinstance(scenario, Decode)
    return scenario.job


def session_of(path: Path | str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def tokens(source: str, options: argparse.Namespace) -> None:
    folder, _, name = source.partition("=")
    command = [options.transformers, "-c", TRANSFORMERS, name, TEXT, str(options.tokens)]
    text, expected = json.loads(subprocess.check_output(command).splitlines()[-1])
    ready = build(folder, decode={"tokens": options.tokens})
    job = decode_job(ready)
    given = {"source": text, "prompt": job["prompt"]} if job["source"] else {"source": None, "prompt": text}
    with warm_probe(ready) as probe:
        found = probe.call(greedy, stages=job["stages"], tokens=options.tokens, **given)
    print(
        f"{folder}: {np.equal(found, expected).sum()} of {options.tokens} tokens equal those of transformers"
    )


def bare_loop(pipe: Connection, model: Path, job: dict[str, Any], core: int) -> None:
    """Written for optimum's names, and sharing no code with nightlap's loop."""
    os.sched_setaffinity(0, [core])
    session, fixed = session_of(model), {}
    if job["source"]:
        source = np.array(job["source"])
        fixed["encoder_attention_mask"] = mask = np.ones_like(source)
        encoder = session_of(model.with_name("encoder_model.onnx"))
        fixed["encoder_hidden_states"] = encoder.run(None, {"input_ids": source, "attention_mask": mask})[0]
    inputs = {each.name: each.shape for each in session.get_inputs()}
    empty = {n: np.zeros((1, s[1], 0, s[3]), np.float32) for n, s in inputs.items() if n.startswith("past")}
    while pipe.recv():
        binding, past, times_ms = session.io_binding(), 0, []
        for name, value in (fixed | empty).items():
            binding.bind_cpu_input(name, value)
        for ids in [job["prompt"][0], *([token] for token in job["forced"][0])]:
            start, total = time.perf_counter(), past + len(ids)
            step = {
                "input_ids": np.array([ids]),
                "attention_mask": np.ones((1, total), np.int64),
                "position_ids": np.arange(past, total)[None],
                "use_cache_branch": np.array([past > 0]),
            }
            for name in step.keys() & inputs:
                binding.bind_cpu_input(name, step[name])
            renewed = [name for name in empty if not past or "encoder" not in name]
            binding.clear_binding_outputs()
            for name in ["logits", *(name.replace("past_key_values", "present") for name in renewed)]:
                binding.bind_output(name)
            session.run_with_iobinding(binding)
            logits, *cache = binding.get_outputs()
            logits.numpy()[0, -1].argmax()
            for name, value in zip(renewed, cache, strict=True):
                binding.bind_ortvalue_input(name, value)
            past = total
            times_ms.append((time.perf_counter() - start) * 1e3)
        pipe.send(median(times_ms[1:]))


def decode(source: str, options: argparse.Namespace) -> None:
    ready, core = build(source, decode={"tokens": options.tokens}), max(os.sched_getaffinity(0))
    job, ours, theirs = decode_job(ready), list[float](), list[float]()
    for _ in range(options.pairs):
        pipe, far_end = multiprocessing.Pipe()
        arguments = (far_end, ready.prepared.model.path, job, core)
        process = multiprocessing.get_context("spawn").Process(target=bare_loop, args=arguments)
        process.start()
        with warm_probe(ready) as probe:
            probe.pin([core])
            own = (median(times[1:]) for times in probe.iterate(generations, **job) if times)
            pipe.send(True)
            pipe.recv()
            for side in "ABBA" * options.rounds:
                if side == "A":
                    ours.append(next(own))
                else:
                    pipe.send(True)
                    theirs.append(pipe.recv())
        pipe.send(False)
        process.join()
    ratio = median(np.divide(ours, theirs))
    print(f"{source}: {median(ours):.2f} ms a token, a bare loop {median(theirs):.2f}; in turns {ratio:.3f}x")


def loadgen_p99_ms(session: Any, inputs: list[dict[str, Any]], rate: float, queries: int) -> float:
    import mlperf_loadgen as loadgen

    waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def work() -> None:
        for values in cycle(inputs):
            if (sample := waiting.get()) is None:
                return
            session.run(None, values)
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(sample, 0, 0)])

    settings, logs = loadgen.TestSettings(), loadgen.LogSettings()
    settings.scenario, settings.mode = loadgen.TestScenario.Server, loadgen.TestMode.PerformanceOnly
    settings.server_target_qps, settings.min_query_count, settings.min_duration_ms = rate, queries, 0
    worker = threading.Thread(target=work)
    worker.start()
    system = loadgen.ConstructSUT(lambda samples: [waiting.put(each.id) for each in samples], lambda: None)
    library = loadgen.ConstructQSL(len(inputs), len(inputs), lambda _: None, lambda _: None)
    with tempfile.TemporaryDirectory() as folder:
        logs.log_output.outdir, logs.enable_trace = folder, False
        loadgen.StartTestWithLogSettings(system, library, settings, logs)
        lines = Path(folder, "mlperf_log_detail.txt").read_text().splitlines()
    waiting.put(None)
    worker.join()
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(system)
    entries = (json.loads(line.partition(" ")[2]) for line in lines if "result_99.00_percentile" in line)
    return float(next(entries)["value"]) / 1e6


def serve(source: str, options: argparse.Namespace) -> None:
    with warm_probe(build(source)) as probe:
        median_ms = median(probe.time(20))
    ready, began, rates = build(source, serve={"within_ms": 5 * median_ms}), time.monotonic(), []
    for _ in range(options.pairs):
        with warm_probe(ready) as probe:
            rates.append(reading(ready, "serve", probe)[0].value)
    our_seconds, began = time.monotonic() - began, time.monotonic()
    session, inputs = (
        session_of(ready.prepared.model.path),
        list(map(read_values, ready.prepared.timed_inputs)),
    )
    session.run(None, inputs[0])
    low, high = 0.2e3 / median_ms, 1e3 / median_ms
    for _ in range(options.halvings):
        middle = (low + high) / 2
        within = loadgen_p99_ms(session, inputs, middle, options.queries) <= 5 * median_ms
        low, high = (middle, high) if within else (low, middle)
    print(
        f"{source}, p99 within {5 * median_ms:.1f} ms: {median(rates):.1f} calls a second "
        f"in {our_seconds:.0f} s; "
        f"LoadGen {low:.1f} to {high:.1f} in {time.monotonic() - began:.0f} s; "
        f"{median(rates) * 2 / (low + high):.3f}x"
    )


def plant_leak(model: Model, kb: float) -> None:
    """In the probe."""
    run, kept = model.adapter.run, []

    def leaking(inputs: Any) -> Any:
        kept.append(os.urandom(int(kb * 1024)))
        return run(inputs)

    vars(model.adapter)["run"] = leaking


def soak(source: str, options: argparse.Namespace) -> None:
    ready = build(source, soak={"calls": options.calls})
    for kb in dict.fromkeys((0, options.leak_kb)):
        found, raised = [], 0
        for _ in range(options.repeats):
            with warm_probe(ready) as probe:
                if kb:
                    probe.call(plant_leak, kb=kb)
                growth, warnings = reading(ready, "soak", probe)
            found.append(growth.value)
            raised += bool(warnings)
        print(
            f"{source}, keeping {kb:g} kB a call: sized {min(found):.3f} to {max(found):.3f}; "
            f"warned {raised} times in {options.repeats}"
        )


def main() -> None:
    os.environ.update(TELEMETRY_OFF)
    parts = {each.__name__: each for each in (tokens, decode, serve, soak)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--transformers", help="a Python that has transformers and torch")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--pairs", type=int, default=3, help="fresh processes of nightlap's")
    parser.add_argument("--rounds", type=int, default=2, help="of four generations, in each pair")
    parser.add_argument("--queries", type=int, default=2000, help="in each of LoadGen's trials")
    parser.add_argument("--halvings", type=int, default=5)
    parser.add_argument("--calls", type=int, default=1000, help="in each soak")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--leak-kb", type=float, default=2)
    options = parser.parse_args()
    for source in options.models:
        parts[options.part](source, options)


if __name__ == "__main__":
    main()
