"""Simulated probes on a simulated clock, so that races can be tested with no fine timing."""

from dataclasses import dataclass, field

import numpy as np

from nightlap.engine.core.records.timing import OperatorTime
from nightlap.engine.measure.races import pair, race
from nightlap.engine.models.prepare import prepare
from nightlap.engine.models.prepared import ReadyBuild
from nightlap.engine.runtimes.environment import Environment
from nightlap.engine.runtimes.probes import Loaded
from nightlap.engine.suite.target import Target
from nightlap.engine.suite.workload import Workload


def environment(version):
    return Environment("python", "3.11.7", version, {"onnxruntime": version}, (f"onnxruntime=={version}",))


def ready(model, version="1.0", workload=None, **target):
    prepared = prepare(Workload(**{"name": "encoder", "model": str(model)} | (workload or {})))
    return ReadyBuild(prepared, Target(**{"name": "ort"} | target), environment(version))


@dataclass
class Track:
    """`costs(model, version, target)` gives each operator type's milliseconds, or raises as a load would."""

    costs: object = lambda model, version, target: {"MatMul": 2.0}
    process_noise: float = 0.002
    run_noise: float = 0.01
    slowness: object = lambda seconds: 1.0
    """How slow the whole machine is at that moment."""
    wait: object = lambda turn_ms: 0
    """How long other work keeps a turn of this length from its core."""
    load_ms: object = None
    """`load_ms(model, version)`; by default ten runs' time."""
    asleep: object = lambda version: 0
    """The share of a run in which the runtime sleeps."""
    start_seconds: float = 0.15
    import_seconds: float = 0
    """How long a new process imports its runtime, which goes on while others run."""
    seconds: float = 0
    probes: list = field(default_factory=list)
    running: list = field(default_factory=list)
    turns: list = field(default_factory=list)
    random: object = field(default_factory=lambda: np.random.default_rng(0))

    @classmethod
    def install(cls, monkeypatch):
        track = cls()
        monkeypatch.setattr(pair, "Probe", lambda environment, _: SimulatedProbe(track, environment))
        for module in (pair, race):
            monkeypatch.setattr(module, "monotonic", lambda: track.seconds)
        return track


class SimulatedProbe:
    def __init__(self, track, environment):
        self.track, self.version = track, environment.runtime_version
        self.luck = np.exp(track.random.normal(0, track.process_noise))
        self.cores, self.closed, self.runs = None, False, 0
        self.cpu_ms = self.waited_ms = 0
        self.costs = self.elapsed_ms = None
        self.imported_at = track.seconds + track.import_seconds
        track.probes.append(self)

    @property
    def is_importing(self):
        return self.track.seconds < self.imported_at

    def close(self):
        self.closed = True

    def start(self, runtime):
        self.track.seconds = max(self.track.seconds, self.imported_at) + self.track.start_seconds

    def pin(self, cores):
        self.cores = cores

    def load(self, model, target, *, racing, profiling):
        self.costs, self.profiling = self.track.costs(model, self.version, target), profiling
        self.cpu_ms = (
            self.track.load_ms(model, self.version) if self.track.load_ms else 10 * sum(self.costs.values())
        )
        self.waited_ms = self.track.wait(self.cpu_ms)
        return Loaded(self.cpu_ms + self.waited_ms, None, None)

    def feed(self, inputs, chunk_rows):
        self.inputs, self.position = inputs, 0

    def time(self, runs):
        track = self.track
        run_ms = sum(self.costs.values()) * self.luck * track.slowness(track.seconds)
        samples_ms = run_ms * np.exp(track.random.normal(0, track.run_noise, runs))
        self.cpu_ms = samples_ms.sum() * (1 - track.asleep(self.version))
        self.waited_ms = track.wait(self.cpu_ms)
        samples_ms[track.random.integers(runs)] += self.waited_ms
        track.seconds += samples_ms.sum() / 1e3
        track.turns.append((self, runs))
        self.runs += runs
        self.position += runs
        return samples_ms.tolist()

    def begin_timing(self, runs):
        """Runs that go on at once all start in the same state of the machine, and wait for each other."""
        track, began = self.track, self.track.seconds
        (elapsed_ms,) = self.time(runs)
        self.elapsed_ms, track.seconds = elapsed_ms, began
        for other in track.running:
            shared_ms = min(self.cpu_ms, other.cpu_ms)
            for probe in (self, other):
                probe.elapsed_ms += shared_ms
                probe.waited_ms += shared_ms
        track.running.append(self)

    def await_timing(self):
        if self.track.running:
            self.track.seconds += max(probe.elapsed_ms for probe in self.track.running) / 1e3
            self.track.running.clear()
        return [self.elapsed_ms]

    def operator_times(self, skipped_runs):
        overhead = self.track.random.uniform(1.09, 1.34)
        return [
            OperatorTime(name=op.lower(), op_type=op, time_ms=ms * overhead) for op, ms in self.costs.items()
        ]

    def peak_memory_mb(self):
        return 80.0
